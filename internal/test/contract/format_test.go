package contract

import (
	"net"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/resp"
)

// The tests in this file pin version 1 of the stored format, which
// docs/format.md describes. Other releases and Redisson share locks through it,
// so a change that fails here breaks running systems.

// record is what one key holds. Only the field for its type is set.
type record struct {
	Hash    map[string]string
	String  string
	Members []string // of a list or a sorted set
	Expires bool
}

// dump returns the scene's keys, with N written for its name.
func dump(s *harness.Scene) map[string]record {
	redis, stored := s.Redis, map[string]record{}
	for _, key := range s.Keys() {
		r := record{Expires: redis.TTL(s, key) > 0}
		switch redis.Must(s, "TYPE", key).Str {
		case "hash":
			r.Hash = redis.Hash(s, key)
		case "string":
			r.String = redis.Must(s, "GET", key).Str
		case "list":
			r.Members = redis.Strings(s, "LRANGE", key, "0", "-1")
		case "zset":
			r.Members = redis.Strings(s, "ZRANGE", key, "0", "-1")
		}
		stored[strings.ReplaceAll(key, s.Key, "N")] = r
	}
	return stored
}

func hash(pairs ...string) record {
	r := record{Hash: map[string]string{}, Expires: true}
	for i := 0; i < len(pairs); i += 2 {
		r.Hash[pairs[i]] = pairs[i+1]
	}
	return r
}

// until returns the time left to a deadline in epoch milliseconds. The servers
// run on this machine's clock.
func until(s *harness.Scene, deadline string) time.Duration {
	s.Helper()
	ms, err := strconv.ParseInt(deadline, 10, 64)
	s.Must(err)
	return time.Until(time.UnixMilli(ms))
}

func deadlineIn(d time.Duration) string { return strconv.FormatInt(time.Now().Add(d).UnixMilli(), 10) }

func TestFormatWritten(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 1)
	site.Run(t, "mutex", func(s *harness.Scene) {
		m, owner := mutex(s.Party(), s.Key), lock.WithOwner(s.Context())
		id := harness.Take(owner, s, m).ID()
		if !regexp.MustCompile(`^[^/]+/[0-9]+/[0-9a-f]{16}:[0-9]+$`).MatchString(id) {
			s.Errorf("the ID %q is not host/pid/random:n", id)
		}
		harness.Equal(s, "stored", map[string]record{"N": hash(id, "1")}, dump(s))
		harness.Take(owner, s, m)
		harness.Equal(s, "stored after re-entry", map[string]record{"N": hash(id, "2")}, dump(s))
	})
	site.Run(t, "fenced", func(s *harness.Scene) {
		before := time.Now()
		h := s.Take(mutex(s.Party(), s.Key, lock.Fenced()))
		token := harness.Token(s, h)
		harness.WantWithin(s, "the token, as microseconds", time.UnixMicro(token).Sub(before), -time.Millisecond, time.Since(before))
		harness.Equal(s, "stored", map[string]record{
			"N":                       hash(h.ID(), "1"),
			"redisson_lock_token:{N}": {String: strconv.FormatInt(token, 10)},
		}, dump(s))
	})
	site.Run(t, "fair", func(s *harness.Scene) {
		h := s.Take(fair(s.Party(), s.Key))
		waiter := s.Wait(fair(s.Party(), s.Key))
		redistest.Eventually(s, "both subscriptions", func() bool { return len(s.Channels()) == 2 })
		stored, channels := dump(s), s.Channels()
		s.Unlock(h)
		id := waiter.Held(s).ID()
		harness.Equal(s, "stored", map[string]record{
			"N":                         hash(h.ID(), "1"),
			"redisson_lock_queue:{N}":   {Members: []string{id}, Expires: true},
			"redisson_lock_timeout:{N}": {Members: []string{id}, Expires: true},
		}, stored)
		harness.Equal(s, "channels", []string{"redisson_lock__channel:{" + s.Key + "}", "redisson_lock__channel:{" + s.Key + "}:" + id}, channels)
	})
	site.Run(t, "wait list", func(s *harness.Scene) {
		h := s.Take(mutex(s.Party(), s.Key))
		waiter := s.Wait(mutex(s.Party(), s.Key))
		redistest.Eventually(s, "it to join", func() bool { return len(s.Keys()) == 3 })
		stored, channels := dump(s), s.Redis.Strings(s, "PUBSUB", "CHANNELS", "holdfast_*"+s.Key+"*")
		id := s.HandOver(h, waiter).ID()
		client := id[:strings.LastIndex(id, ":")+1]
		harness.Equal(s, "stored", map[string]record{
			"N":                    hash(h.ID(), "1"),
			"holdfast_waiters:{N}": {Members: []string{client}, Expires: true},
			"holdfast_front:{N}":   hash("need", "1"),
		}, stored)
		harness.Equal(s, "its channel", []string{"holdfast_waiters:{" + s.Key + "}:" + client}, channels)
	})
	site.Run(t, "reader", func(s *harness.Scene) {
		m, owner := reader(s.Party(), s.Key), lock.WithOwner(s.Context())
		id := harness.Take(owner, s, m).ID()
		harness.Take(owner, s, m)
		harness.Equal(s, "stored", map[string]record{
			"N":                               hash("mode", "read", id, "2"),
			"{N}:" + id + ":rwlock_timeout:1": {String: "1", Expires: true},
		}, dump(s))
		s.Wait(writer(s.Party(), s.Key))
		harness.WantWithin(s, "the TTL of the writer's mark", s.Redis.TTL(s, writerKey(s)), time.Millisecond, waiterTimeout)
	})
	site.Run(t, "writer", func(s *harness.Scene) {
		p, owner := s.Party(), lock.WithOwner(s.Context())
		writing := harness.Take(owner, s, writer(p, s.Key))
		field := writing.ID()
		harness.Equal(s, "the field ends in :write", true, strings.HasSuffix(field, ":write"))
		harness.Equal(s, "stored", map[string]record{"N": hash("mode", "write", field, "1")}, dump(s))

		id := harness.Take(owner, s, reader(p, s.Key)).ID()
		want := map[string]record{
			"N":                               hash("mode", "write", field, "1", id, "1"),
			"{N}:" + id + ":rwlock_timeout:1": {String: "1", Expires: true},
		}
		harness.Equal(s, "stored with a read under the write", want, dump(s))
		s.Unlock(writing)
		want["N"] = hash("mode", "read", id, "1")
		harness.Equal(s, "stored after the downgrade", want, dump(s))
	})
	site.Run(t, "semaphore", func(s *harness.Scene) {
		m, owner := s.Party().Semaphore(s.Key, 3), lock.WithOwner(s.Context())
		id := harness.Take(owner, s, m).ID()
		harness.Take(owner, s, m)
		stored := dump(s)
		_, deadline, _ := strings.Cut(stored["N"].Hash[id], " ")
		harness.WantWithin(s, "time to the deadline", until(s, deadline), 20*time.Second, 30*time.Second)
		harness.Equal(s, "stored", map[string]record{"N": hash("mode", "semaphore:3", id, "2 "+deadline)}, stored)
	})
	site.Run(t, "waiting readers", func(s *harness.Scene) {
		h := s.Take(writer(s.Party(), s.Key))
		waiter := s.Wait(reader(s.Party(), s.Key))
		stored := dump(s)
		id := s.HandOver(h, waiter).ID()
		harness.Equal(s, "the mark", hash(id[:strings.LastIndex(id, ":")], "1"), stored["holdfast_rwlock_readers:{N}"])
	})
	site.Run(t, "note", func(s *harness.Scene) {
		before := time.Now()
		id := s.Take(mutex(s.Party(), s.Key, lock.Note("two words"))).ID()
		stored, key := dump(s), "{N}:"+id+":holdfast_note"
		since, _, _ := strings.Cut(stored[key].String, " ")
		harness.WantWithin(s, "the time of the grant", until(s, since), -time.Since(before)-time.Second, 0)
		harness.Equal(s, "stored", map[string]record{"N": hash(id, "1"), key: {String: since + " two words", Expires: true}}, stored)
	})
	site.Run(t, "finished", func(s *harness.Scene) {
		h := s.Take(mutex(s.Party(), s.Key, lock.MinHold(time.Minute)))
		s.Unlock(h)
		harness.Equal(s, "stored", map[string]record{"N": hash(harness.Signed(h.ID(), "+"), "1")}, dump(s))
	})
	site.Run(t, "revoked", func(s *harness.Scene) {
		m := reader(s.Party(), s.Key)
		h, revoked := s.Take(m), make(chan error, 1)
		go func() {
			_, err := m.Revoke(s.Context())
			revoked <- err
		}()
		harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrRevoked)
		id := harness.Signed(h.ID(), "-")
		harness.Equal(s, "stored", map[string]record{
			"N":                               hash("mode", "read", id, "1"),
			"{N}:" + id + ":rwlock_timeout:1": {String: "1", Expires: true},
		}, dump(s))
		harness.WantErr(s, h.Unlock(), lock.ErrLost)
		s.Must(redistest.Receive(s, "Revoke", revoked))
	})
	site.Run(t, "a name with a hash tag", func(s *harness.Scene) {
		s.Key = "{tag}" + s.Key
		h := s.Take(reader(s.Party(), s.Key, lock.Fenced()))
		s.Wait(writer(s.Party(), s.Key))
		redistest.Eventually(s, "the writer to join the wait list", func() bool { return len(s.Keys()) == 6 })
		harness.Equal(s, "keys", []string{
			"holdfast_front:" + s.Key,
			"holdfast_rwlock_writer:" + s.Key,
			"holdfast_waiters:" + s.Key,
			"redisson_lock_token:" + s.Key,
			s.Key,
			s.Key + ":" + h.ID() + ":rwlock_timeout:1",
		}, s.Keys())
		harness.Equal(s, "channels", []string{"redisson_rwlock:" + s.Key}, s.Channels())
	})
}

func TestFormatOfTheEvictionRecord(t *testing.T) {
	t.Parallel()
	const key = "holdfast_leases:{8021}" // 8021 is the least number in the slot of N
	redis := redistest.Start(t, redistest.Evicting("volatile-lru")...)
	c := harness.Dial(t, redis.URL())
	holders := func() map[string]string {
		entries := redis.Hash(t, key)
		for name, entry := range entries {
			deadline, holder, _ := strings.Cut(entry, " ")
			ms, _ := strconv.ParseInt(deadline, 10, 64)
			harness.WantWithin(t, "time to the deadline", time.Until(time.UnixMilli(ms)), 10*time.Second, 30*time.Second)
			entries[name] = holder
		}
		return entries
	}
	h := harness.Take(t.Context(), t, c.Mutex("N"))
	harness.Equal(t, "a mutex's entries", map[string]string{"N": h.ID()}, holders())
	harness.Equal(t, "the record's TTL", -time.Millisecond, redis.TTL(t, key))
	harness.Release(t, h)

	a, b := harness.Take(t.Context(), t, c.RWMutex("N").Reader()), harness.Take(t.Context(), t, c.RWMutex("N").Reader())
	harness.Equal(t, "two readers' entries", map[string]string{"N": "*", a.ID(): a.ID(), b.ID(): b.ID()}, holders())
	harness.Release(t, a)
	harness.Release(t, b)
	harness.Equal(t, "the record is left", false, redis.Exists(t, key))
}

func TestFormatPublished(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 1)
	for label, c := range map[string]struct {
		lock             maker
		channel, payload string
	}{
		"mutex":     {mutex, "redisson_lock__channel", "0"},
		"semaphore": {semaphore, "redisson_lock__channel", "0"},
		"reader":    {reader, "redisson_rwlock", "0"},
		"writer":    {writer, "redisson_rwlock", "1"},
	} {
		site.Run(t, label, func(s *harness.Scene) {
			next := listen(s)
			s.Unlock(s.Take(c.lock(s.Party(), s.Key)))
			harness.Equal(s, "the message", c.channel+":{N} "+c.payload, next())
		})
	}
	site.Run(t, "downgrade", func(s *harness.Scene) {
		p, owner, next := s.Party(), lock.WithOwner(s.Context()), listen(s)
		writing := harness.Take(owner, s, writer(p, s.Key))
		harness.Take(owner, s, reader(p, s.Key))
		s.Unlock(writing)
		harness.Equal(s, "the message", "redisson_rwlock:{N} 1", next())
	})
	site.Run(t, "within MinHold", func(s *harness.Scene) {
		next := listen(s)
		s.Unlock(s.Take(mutex(s.Party(), s.Key, lock.MinHold(time.Minute))))
		harness.Equal(s, "the message", "redisson_lock__channel:{N} 0", next())
	})
	site.Run(t, "fair wakes the first Java waiter too", func(s *harness.Scene) {
		h, next := s.Take(fair(s.Party(), s.Key)), listen(s)
		plantWaiter(s, "a/head:1", time.Minute)
		plantWaiter(s, "java:1", 5*time.Minute)
		s.Unlock(h)
		harness.Equal(s, "messages", []string{"redisson_lock__channel:{N}:a/head:1 0", "redisson_lock__channel:{N}:java:1 0"}, []string{next(), next()})
	})
	site.Run(t, "fair wakes only the head, and plain waiters", func(s *harness.Scene) {
		h, next := s.Take(fair(s.Party(), s.Key)), listen(s)
		plantWaiter(s, "a/head:1", time.Minute)
		plantWaiter(s, "a/second:1", time.Minute)
		s.Unlock(h)
		s.Redis.Must(s, "PUBLISH", s.Key, "end")
		want := []string{"redisson_lock__channel:{N}:a/head:1 0", "redisson_lock__channel:{N} 0", "N end"}
		harness.Equal(s, "messages", want, []string{next(), next(), next()})
	})
}

// listen subscribes to the scene's channels. The result returns the next
// message as its channel and payload, with N written for the name.
func listen(s *harness.Scene) (next func() string) {
	s.Helper()
	c, err := net.Dial("tcp", s.Redis.Addr)
	s.Must(err)
	s.Cleanup(func() { _ = c.Close() })
	s.Must(c.SetDeadline(time.Now().Add(redistest.Patience)))
	_, err = c.Write(resp.AppendCommand(nil, "PSUBSCRIBE", "*"+s.Key+"*"))
	s.Must(err)
	in := resp.NewReader(c)
	next = func() string {
		message, err := in.Read()
		s.Must(err)
		return strings.ReplaceAll(message.At(2).Str, s.Key, "N") + " " + message.At(3).Str
	}
	next() // the confirmation
	return next
}

// plant writes a lock as another client would have.
func plant(s *harness.Scene, ttl time.Duration, pairs ...string) {
	s.Redis.Must(s, append([]string{"HSET", s.Key}, pairs...)...)
	s.Redis.Must(s, "PEXPIRE", s.Key, strconv.FormatInt(ttl.Milliseconds(), 10))
}

func plantWaiter(s *harness.Scene, id string, left time.Duration) {
	s.Redis.Must(s, "ZADD", deadlinesKey(s), deadlineIn(left), id)
	s.Redis.Must(s, "RPUSH", queueKey(s), id)
}

func TestFormatHonoured(t *testing.T) {
	t.Parallel()
	const goID, javaID = "web-1/4242/0123456789abcdef:7", "8f14e45f-ceea-467f-a0e6-1c2b3d4e5f60:31"
	site := harness.Servers(t, 1)
	wantStatus := func(s *harness.Scene, m *lock.Mutex, want lock.Status) {
		s.Helper()
		got := s.Status(m)
		harness.WantWithin(s, "TTL", got.TTL, 30*time.Second, time.Minute)
		want.Name, want.TTL = s.Key, got.TTL
		harness.Equal(s, "Status", want, got)
	}
	site.Run(t, "mutex", func(s *harness.Scene) {
		plant(s, time.Minute, goID, "2")
		m := mutex(s.Party(), s.Key)
		harness.WantBusy(s, m)
		wantStatus(s, m, lock.Status{Kind: lock.KindMutex, Holders: []lock.Holder{{ID: goID, Count: 2, Host: "web-1", PID: 4242}}})
	})
	site.Run(t, "a counter ahead of the clock", func(s *harness.Scene) {
		s.Redis.Must(s, "SET", "redisson_lock_token:{"+s.Key+"}", "9007199254740994") // past 2^53
		token := harness.Token(s, s.Take(mutex(s.Party(), s.Key, lock.Fenced())))
		harness.Equal(s, "the token", 9007199254740995, token)
	})
	site.Run(t, "fair", func(s *harness.Scene) {
		plantWaiter(s, "dead:1", -time.Second)
		plantWaiter(s, javaID, time.Minute)
		harness.WantBusy(s, fair(s.Party(), s.Key))
		harness.Equal(s, "the queue", []string{javaID}, queueOf(s))
		s.Redis.Must(s, "ZADD", deadlinesKey(s), deadlineIn(-time.Second), javaID)
		s.Unlock(s.Take(fair(s.Party(), s.Key)))
		s.WantNothingLeft()
	})
	site.Run(t, "a Go waiter behind a Java one", func(s *harness.Scene) {
		plantWaiter(s, javaID, time.Minute)
		enqueue(s, s.Party())
		deadline := s.Redis.Must(s, "ZSCORE", deadlinesKey(s), queueOf(s)[1]).Str
		harness.WantWithin(s, "time to the deadline", until(s, deadline), 30*time.Second, time.Minute+waiterTimeout)
		waits := strings.Fields(s.Redis.Must(s, "GET", "holdfast_lock_waits:{"+s.Key+"}").Str)
		harness.Equal(s, "whose wait time is kept", javaID, waits[0])
		wait, err := time.ParseDuration(waits[1] + "ms")
		s.Must(err)
		harness.WantWithin(s, "the wait time", wait, 30*time.Second, time.Minute)
		harness.Equal(s, "the queue's TTL", -time.Millisecond, s.Redis.TTL(s, queueKey(s)))
	})
	site.Run(t, "a Java waiter behind a Go one", func(s *harness.Scene) {
		h := s.Take(fair(s.Party(), s.Key))
		waiter := enqueue(s, s.Party())
		plantWaiter(s, javaID, 5*time.Minute)
		s.HandOver(h, waiter)
		for _, key := range []string{queueKey(s), deadlinesKey(s)} { // Java never refreshes them
			harness.Equal(s, "the TTL of "+key, -time.Millisecond, s.Redis.TTL(s, key))
		}
	})
	site.Run(t, "readers", func(s *harness.Scene) {
		plant(s, time.Minute, "mode", "read", javaID, "2")
		s.Redis.Must(s, "SET", "{"+s.Key+"}:"+javaID+":rwlock_timeout:2", "1", "PX", "60000") // the first has run out
		p := s.Party()
		s.Unlock(s.Take(reader(p, s.Key)))
		harness.WantBusy(s, writer(p, s.Key))
		wantStatus(s, writer(p, s.Key), lock.Status{Kind: lock.KindRead, Holders: []lock.Holder{{ID: javaID, Count: 2}}})
	})
	site.Run(t, "a Java reader with no timeout key", func(s *harness.Scene) {
		plant(s, time.Minute, "mode", "read", javaID, "1", goID, "1")
		s.Unlock(s.Take(reader(s.Party(), s.Key)))
		redistest.Eventually(s, "the dead Go reader to go", func() bool { return s.Redis.Hash(s, s.Key)[goID] == "" })
		wantStatus(s, writer(s.Party(), s.Key), lock.Status{Kind: lock.KindRead, Holders: []lock.Holder{{ID: javaID, Count: 1}}})
	})
	site.Run(t, "a reader's TTLs are cut", func(s *harness.Scene) {
		h := s.Take(reader(s.Party(), s.Key))
		timeout := "{" + s.Key + "}:" + h.ID() + ":rwlock_timeout:1"
		for _, key := range []string{timeout, s.Key} {
			s.Redis.Must(s, "PEXPIRE", key, "5000") // to end before the next renewal
		}
		redistest.Eventually(s, "both TTLs to be restored", func() bool {
			return min(s.Redis.TTL(s, s.Key), s.Redis.TTL(s, timeout)) > 5*time.Second
		})
		s.Unlock(h)
	})
	site.Run(t, "more dead waiters than one run drops", func(s *harness.Scene) {
		scores, ids := []string{"ZADD", deadlinesKey(s)}, []string{"RPUSH", queueKey(s)}
		for i := range 2000 {
			scores, ids = append(scores, "1", goID+strconv.Itoa(i)), append(ids, goID+strconv.Itoa(i))
		}
		s.Redis.Must(s, scores...)
		s.Redis.Must(s, ids...)
		s.Unlock(s.Take(fair(s.Party(), s.Key)))
		s.WantNothingLeft()
	})
	site.Run(t, "a queue whose List was evicted", func(s *harness.Scene) {
		h, waiter := s.Take(fair(s.Party(), s.Key)), enqueue(s, s.Party())
		s.Redis.Must(s, "DEL", queueKey(s))
		redistest.Eventually(s, "the waiter to queue again", func() bool { return len(queueOf(s)) == 1 })
		s.Unlock(s.HandOver(h, waiter))
		s.WantNothingLeft()
	})
	site.Run(t, "a dead reader", func(s *harness.Scene) {
		plant(s, 20*time.Second, "mode", "read", goID, "1")
		s.Unlock(s.Take(reader(s.Party(), s.Key)))
		s.WantNothingLeft()
	})
	site.Run(t, "writer", func(s *harness.Scene) {
		plant(s, time.Minute, "mode", "write", javaID+":write", "3")
		p := s.Party()
		harness.WantBusy(s, reader(p, s.Key))
		harness.WantBusy(s, writer(p, s.Key))
		wantStatus(s, reader(p, s.Key), lock.Status{Kind: lock.KindWrite, Holders: []lock.Holder{{ID: javaID + ":write", Count: 3, Writer: true}}})
	})
	site.Run(t, "a waiting writer", func(s *harness.Scene) {
		s.Redis.Must(s, "SET", writerKey(s), goID, "PX", "60000")
		harness.WantBusy(s, reader(s.Party(), s.Key))
	})
	site.Run(t, "semaphore", func(s *harness.Scene) {
		plant(s, time.Minute, "mode", "semaphore:2", goID, "3 "+deadlineIn(time.Minute), "dead:1", "1 "+deadlineIn(-time.Second))
		m := s.Party().Semaphore(s.Key, 2)
		h := s.Take(m)
		harness.WantBusy(s, m)
		s.Unlock(h)
		wantStatus(s, m, lock.Status{
			Kind: lock.KindSemaphore, Permits: 2, Holders: []lock.Holder{{ID: goID, Count: 3, Weight: 1, Host: "web-1", PID: 4242}},
		})
	})
}
