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
func (s *scene) dump() map[string]record {
	redis, stored := s.redis(), map[string]record{}
	for _, key := range s.keys() {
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
		stored[strings.ReplaceAll(key, s.name, "N")] = r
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
func (s *scene) until(deadline string) time.Duration {
	s.Helper()
	ms, err := strconv.ParseInt(deadline, 10, 64)
	s.must(err)
	return time.Until(time.UnixMilli(ms))
}

func deadlineIn(d time.Duration) string { return strconv.FormatInt(time.Now().Add(d).UnixMilli(), 10) }

func TestFormatWritten(t *testing.T) {
	t.Parallel()
	site := servers(t, 1)
	site.run(t, "mutex", func(s *scene) {
		m, owner := mutex(s.party(), s.name), lock.WithOwner(s.Context())
		id := harness.Take(owner, s, m).ID()
		if !regexp.MustCompile(`^[^/]+/[0-9]+/[0-9a-f]{16}:[0-9]+$`).MatchString(id) {
			s.Errorf("the ID %q is not host/pid/random:n", id)
		}
		equal(s, "stored", map[string]record{"N": hash(id, "1")}, s.dump())
		harness.Take(owner, s, m)
		equal(s, "stored after re-entry", map[string]record{"N": hash(id, "2")}, s.dump())
	})
	site.run(t, "fenced", func(s *scene) {
		before := time.Now()
		h := s.take(mutex(s.party(), s.name, lock.Fenced()))
		token := harness.Token(s, h)
		harness.WantWithin(s, "the token, as microseconds", time.UnixMicro(token).Sub(before), -time.Millisecond, time.Since(before))
		equal(s, "stored", map[string]record{
			"N":                       hash(h.ID(), "1"),
			"redisson_lock_token:{N}": {String: strconv.FormatInt(token, 10)},
		}, s.dump())
	})
	site.run(t, "fair", func(s *scene) {
		h := s.take(fair(s.party(), s.name))
		waiter := s.wait(fair(s.party(), s.name))
		stored, channels := s.dump(), s.channels()
		s.unlock(h)
		id := waiter.Held(s).ID()
		equal(s, "stored", map[string]record{
			"N":                         hash(h.ID(), "1"),
			"redisson_lock_queue:{N}":   {Members: []string{id}, Expires: true},
			"redisson_lock_timeout:{N}": {Members: []string{id}, Expires: true},
		}, stored)
		equal(s, "channels", []string{"redisson_lock__channel:{" + s.name + "}:" + id}, channels)
	})
	site.run(t, "reader", func(s *scene) {
		m, owner := reader(s.party(), s.name), lock.WithOwner(s.Context())
		id := harness.Take(owner, s, m).ID()
		harness.Take(owner, s, m)
		equal(s, "stored", map[string]record{
			"N":                               hash("mode", "read", id, "2"),
			"{N}:" + id + ":rwlock_timeout:1": {String: "1", Expires: true},
		}, s.dump())
		s.wait(writer(s.party(), s.name))
		harness.WantWithin(s, "the TTL of the writer's mark", s.redis().TTL(s, s.writerKey()), time.Millisecond, waiterTimeout)
	})
	site.run(t, "writer", func(s *scene) {
		p, owner := s.party(), lock.WithOwner(s.Context())
		writing := harness.Take(owner, s, writer(p, s.name))
		field := writing.ID()
		equal(s, "the field ends in :write", true, strings.HasSuffix(field, ":write"))
		equal(s, "stored", map[string]record{"N": hash("mode", "write", field, "1")}, s.dump())

		id := harness.Take(owner, s, reader(p, s.name)).ID()
		want := map[string]record{
			"N":                               hash("mode", "write", field, "1", id, "1"),
			"{N}:" + id + ":rwlock_timeout:1": {String: "1", Expires: true},
		}
		equal(s, "stored with a read under the write", want, s.dump())
		s.unlock(writing)
		want["N"] = hash("mode", "read", id, "1")
		equal(s, "stored after the downgrade", want, s.dump())
	})
	site.run(t, "semaphore", func(s *scene) {
		m, owner := s.party().Semaphore(s.name, 3), lock.WithOwner(s.Context())
		id := harness.Take(owner, s, m).ID()
		harness.Take(owner, s, m)
		stored := s.dump()
		_, deadline, _ := strings.Cut(stored["N"].Hash[id], " ")
		harness.WantWithin(s, "time to the deadline", s.until(deadline), 20*time.Second, 30*time.Second)
		equal(s, "stored", map[string]record{"N": hash("mode", "semaphore:3", id, "2 "+deadline)}, stored)
	})
	site.run(t, "a name with a hash tag", func(s *scene) {
		s.name = "{tag}" + s.name
		h := s.take(reader(s.party(), s.name, lock.Fenced()))
		s.wait(writer(s.party(), s.name))
		equal(s, "keys", []string{
			"holdfast_rwlock_writer:" + s.name,
			"redisson_lock_token:" + s.name,
			s.name,
			s.name + ":" + h.ID() + ":rwlock_timeout:1",
		}, s.keys())
		equal(s, "channels", []string{"redisson_rwlock:" + s.name}, s.channels())
	})
}

func TestFormatPublished(t *testing.T) {
	t.Parallel()
	site := servers(t, 1)
	for label, c := range map[string]struct {
		lock             maker
		channel, payload string
	}{
		"mutex":     {mutex, "redisson_lock__channel", "0"},
		"semaphore": {semaphore, "redisson_lock__channel", "0"},
		"reader":    {reader, "redisson_rwlock", "0"},
		"writer":    {writer, "redisson_rwlock", "1"},
	} {
		site.run(t, label, func(s *scene) {
			next := s.listen()
			s.unlock(s.take(c.lock(s.party(), s.name)))
			equal(s, "the message", c.channel+":{N} "+c.payload, next())
		})
	}
	site.run(t, "downgrade", func(s *scene) {
		p, owner, next := s.party(), lock.WithOwner(s.Context()), s.listen()
		writing := harness.Take(owner, s, writer(p, s.name))
		harness.Take(owner, s, reader(p, s.name))
		s.unlock(writing)
		equal(s, "the message", "redisson_rwlock:{N} 1", next())
	})
	site.run(t, "fair wakes only the head", func(s *scene) {
		h, next := s.take(fair(s.party(), s.name)), s.listen()
		s.plantWaiter("head:1", time.Minute)
		s.plantWaiter("second:1", time.Minute)
		s.unlock(h)
		s.redis().Must(s, "PUBLISH", s.name, "end")
		equal(s, "messages", []string{"redisson_lock__channel:{N}:head:1 0", "N end"}, []string{next(), next()})
	})
}

// listen subscribes to the scene's channels. The result returns the next
// message as its channel and payload, with N written for the name.
func (s *scene) listen() (next func() string) {
	s.Helper()
	c, err := net.Dial("tcp", s.redis().Addr)
	s.must(err)
	s.Cleanup(func() { _ = c.Close() })
	s.must(c.SetDeadline(time.Now().Add(redistest.Patience)))
	_, err = c.Write(resp.AppendCommand(nil, "PSUBSCRIBE", "*"+s.name+"*"))
	s.must(err)
	in := resp.NewReader(c)
	next = func() string {
		message, err := in.Read()
		s.must(err)
		return strings.ReplaceAll(message.At(2).Str, s.name, "N") + " " + message.At(3).Str
	}
	next() // the confirmation
	return next
}

// plant writes a lock as another client would have.
func (s *scene) plant(ttl time.Duration, pairs ...string) {
	s.redis().Must(s, append([]string{"HSET", s.name}, pairs...)...)
	s.redis().Must(s, "PEXPIRE", s.name, strconv.FormatInt(ttl.Milliseconds(), 10))
}

func (s *scene) plantWaiter(id string, left time.Duration) {
	s.redis().Must(s, "ZADD", s.deadlinesKey(), deadlineIn(left), id)
	s.redis().Must(s, "RPUSH", s.queueKey(), id)
}

func TestFormatHonoured(t *testing.T) {
	t.Parallel()
	const goID, javaID = "web-1/4242/0123456789abcdef:7", "8f14e45f-ceea-467f-a0e6-1c2b3d4e5f60:31"
	site := servers(t, 1)
	wantStatus := func(s *scene, m *lock.Mutex, want lock.Status) {
		s.Helper()
		got := s.status(m)
		harness.WantWithin(s, "TTL", got.TTL, 30*time.Second, time.Minute)
		want.Name, want.TTL = s.name, got.TTL
		equal(s, "Status", want, got)
	}
	site.run(t, "mutex", func(s *scene) {
		s.plant(time.Minute, goID, "2")
		m := mutex(s.party(), s.name)
		harness.WantBusy(s, m)
		wantStatus(s, m, lock.Status{Kind: lock.KindMutex, Holders: []lock.Holder{{ID: goID, Count: 2, Host: "web-1", PID: 4242}}})
	})
	site.run(t, "a counter ahead of the clock", func(s *scene) {
		s.redis().Must(s, "SET", "redisson_lock_token:{"+s.name+"}", "9007199254740994") // past 2^53
		token := harness.Token(s, s.take(mutex(s.party(), s.name, lock.Fenced())))
		equal(s, "the token", 9007199254740995, token)
	})
	site.run(t, "fair", func(s *scene) {
		s.plantWaiter("dead:1", -time.Second)
		s.plantWaiter(javaID, time.Minute)
		harness.WantBusy(s, fair(s.party(), s.name))
		equal(s, "the queue", []string{javaID}, s.queue())
		s.redis().Must(s, "ZADD", s.deadlinesKey(), deadlineIn(-time.Second), javaID)
		s.unlock(s.take(fair(s.party(), s.name)))
		s.wantNothingLeft()
	})
	site.run(t, "a Go waiter behind a Java one", func(s *scene) {
		s.plantWaiter(javaID, time.Minute)
		s.enqueue(s.party())
		deadline := s.redis().Must(s, "ZSCORE", s.deadlinesKey(), s.queue()[1]).Str
		harness.WantWithin(s, "time to the deadline", s.until(deadline), 5*time.Minute, 5*time.Minute+waiterTimeout)
		equal(s, "the queue's TTL", -time.Millisecond, s.redis().TTL(s, s.queueKey()))
	})
	site.run(t, "a Java waiter behind a Go one", func(s *scene) {
		h := s.take(fair(s.party(), s.name))
		waiter := s.enqueue(s.party())
		s.plantWaiter(javaID, 5*time.Minute)
		s.handOver(h, waiter)
		for _, key := range []string{s.queueKey(), s.deadlinesKey()} { // Java never refreshes them
			equal(s, "the TTL of "+key, -time.Millisecond, s.redis().TTL(s, key))
		}
	})
	site.run(t, "readers", func(s *scene) {
		s.plant(time.Minute, "mode", "read", javaID, "2")
		s.redis().Must(s, "SET", "{"+s.name+"}:"+javaID+":rwlock_timeout:2", "1", "PX", "60000") // the first has run out
		p := s.party()
		s.unlock(s.take(reader(p, s.name)))
		harness.WantBusy(s, writer(p, s.name))
		wantStatus(s, writer(p, s.name), lock.Status{Kind: lock.KindRead, Holders: []lock.Holder{{ID: javaID, Count: 2}}})
	})
	site.run(t, "a dead reader", func(s *scene) {
		s.plant(20*time.Second, "mode", "read", goID, "1")
		s.unlock(s.take(reader(s.party(), s.name)))
		s.wantNothingLeft()
	})
	site.run(t, "writer", func(s *scene) {
		s.plant(time.Minute, "mode", "write", javaID+":write", "3")
		p := s.party()
		harness.WantBusy(s, reader(p, s.name))
		harness.WantBusy(s, writer(p, s.name))
		wantStatus(s, reader(p, s.name), lock.Status{Kind: lock.KindWrite, Holders: []lock.Holder{{ID: javaID + ":write", Count: 3, Writer: true}}})
	})
	site.run(t, "a waiting writer", func(s *scene) {
		s.redis().Must(s, "SET", s.writerKey(), goID, "PX", "60000")
		harness.WantBusy(s, reader(s.party(), s.name))
	})
	site.run(t, "semaphore", func(s *scene) {
		s.plant(time.Minute, "mode", "semaphore:2", goID, "3 "+deadlineIn(time.Minute), "dead:1", "1 "+deadlineIn(-time.Second))
		m := s.party().Semaphore(s.name, 2)
		h := s.take(m)
		harness.WantBusy(s, m)
		s.unlock(h)
		wantStatus(s, m, lock.Status{
			Kind: lock.KindSemaphore, Permits: 2, Holders: []lock.Holder{{ID: goID, Count: 3, Host: "web-1", PID: 4242}},
		})
	})
}
