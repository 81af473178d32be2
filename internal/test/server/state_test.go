package server

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

func TestScriptCacheIsFlushedBeforeEveryStep(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	flush := s.A.Net.On(proxy.Request("EVALSHA"), func(*proxy.Packet) {
		if _, err := s.Redis.Do("SCRIPT", "FLUSH"); err != nil {
			s.Error(err)
		}
	})
	harness.WantWorking(s, s.A.Client, s.B.Client)
	s.Await(flush)
	if retried := s.A.Stats().Retried; retried > 0 {
		s.Errorf("%d renewals failed", retried)
	}
}

func TestEmptyRestartTellsTheHolderAndAdmitsTheWaiter(t *testing.T) {
	s := harness.Pair(t, lock.Config{Quarantine: lease})
	// Past its first check, nothing is due for this hold for twenty minutes.
	checked := s.A.Net.On(proxy.ReplyTo(proxy.Word("HEXISTS")), proxy.Pass)
	h := s.A.Take(lock.Fenced(), lock.Lease(time.Hour))
	s.Await(checked)
	b := harness.DialWith(s, lock.Config{Quarantine: lease}, s.Server.URL())
	w := harness.Wait(t.Context(), b.Mutex(harness.Name, lock.Fenced()))
	harness.AwaitWaiter(s, s.Server.Endpoint, harness.Name)
	s.Must(s.Server.Restart())

	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrLost, watchdog.Deleted)
	next := w.Held(s)
	if before, after := harness.Token(s, h), harness.Token(s, next); after <= before {
		s.Errorf("token %d came after %d", after, before)
	}
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	s.Unlock(next)
	harness.Release(s, harness.TakeEventually(t, s.A.Mutex(harness.Name))) // its quarantine is its own
	harness.WantWorking(s, s.A.Client, b)
}

func TestHoldSurvivesARestartThatKeepsItsKey(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	h := s.A.Take(lock.Lease(restartLease))
	s.Redis.Must(s, "SAVE")
	s.Must(s.Server.Restart())

	harness.AwaitRenewal(s, h, restartLease)
	s.Unlock(h)
	s.WantKeys()
}

func TestStoppedServerIsAnErrorAndNotBusy(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	s.Server.Kill()
	_, dialErr := lock.Dial(s.Context(), s.Redis.URL())
	harness.WantFailure(s, dialErr, s.Redis.Addr, "refused")

	w := s.Start(s.B.Mutex("waited for"))
	_, tryErr := s.B.Mutex(name).TryLock(s.Context())
	harness.WantFailure(s, tryErr, name, "refused")
	harness.WantFailure(s, w.Err(s), "waited for", "refused")
}

func TestLazyClientWorksOnceTheServerIsUp(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	s.A.Net.Refuse()
	lazy := harness.DialWith(s, lock.Config{Lazy: true}, s.A.Net.URL())
	s.A.Heal()
	harness.WantWorking(s, lazy, s.B.Client)
}

func TestOtherPeoplesDataIsNeverTouched(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	for _, create := range [][]string{
		{"SET", "string", "precious"},
		{"RPUSH", "list", "precious"},
		{"HSET", "profile", "name", "Ada", "visits", "3"},
		{"HSET", "stock", "apples", "3"},
	} {
		key, m := create[1], s.A.Mutex(create[1])
		s.Redis.Must(s, create...)
		before := s.Redis.Must(s, "DUMP", key).Str

		_, statusErr := m.Status(s.Context())
		_, forceErr := m.ForceUnlock(s.Context())
		errs := []error{statusErr, forceErr}
		if _, err := m.TryLock(s.Context()); create[0] != "HSET" {
			errs = append(errs, err)
		} else if err == nil { // any Hash may count as busy, as it does in Redisson
			s.Errorf("%s was locked", key)
		}
		for _, err := range errs {
			harness.WantErr(s, err, lock.ErrNotLock)
			harness.WantFailure(s, err, key)
		}
		if s.Redis.Must(s, "DUMP", key).Str != before || s.Redis.TTL(s, key) >= 0 {
			s.Errorf("%s was changed", key)
		}
	}
}

func TestOverwrittenLockFailsAloneInItsBatch(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	before := s.Take(s.A.Mutex("before", lock.Lease(lease)))
	h := s.A.Take(lock.Lease(lease))
	after := s.Take(s.A.Mutex("after", lock.Lease(lease)))
	s.Redis.Must(s, "SET", name, "precious")

	harness.WantErr(s, harness.AwaitEnd(s, h), lock.ErrLost)
	harness.WantHeldFor(s, lease, before, after)
	harness.WantErr(s, h.Unlock(), lock.ErrLost)
	if s.Redis.Must(s, "GET", name).Str != "precious" || s.Redis.TTL(s, name) >= 0 {
		s.Error("the String was changed")
	}
}
