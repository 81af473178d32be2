package contract

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestShutdownFailsWaitersAndLetsHoldersFinish(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := harness.Take(lock.WithOwner(s.Context()), s, s.A.Mutex(name, lock.Lease(lease)))
		w := s.A.Queue(s.Context())
		done := make(chan error, 1)
		go func() { done <- s.A.Shutdown(s.Context()) }()

		harness.WantErr(s, w.Err(s), lock.ErrClosed)
		_, err := s.A.Mutex("another name").Lock(s.Context())
		harness.WantErr(s, err, lock.ErrClosed)

		s.Unlock(harness.Take(h.Context(), s, s.A.Mutex(name))) // re-entry is not new work
		harness.WantHeldFor(s, lease+lease/3, h)
		if len(done) > 0 {
			s.Fatal("Shutdown returned under a holder")
		}
		s.Unlock(h)
		s.Must(redistest.Receive(s, "Shutdown to return", done))
		s.WantKeys()
	})
}

func TestShutdownNeverOvertakesTheLastUnlock(t *testing.T) {
	s := harness.Servers(t, 1).Scene(t)
	for range 150 {
		c := harness.DialWith(s, lock.Config{Quarantine: -1}, s.Redis.URL()) // or each Dial waits, as the server is new
		var holders sync.WaitGroup
		finish := make(chan struct{})
		for i := range 16 {
			h := s.Take(c.Mutex(strconv.Itoa(i)))
			holders.Go(func() {
				<-finish
				if err := h.Unlock(); err != nil {
					s.Error(err)
				}
			})
		}
		close(finish)
		err := c.Shutdown(s.Context())
		holders.Wait()
		s.Must(err)
		s.WantKeys()
	}
}

func TestShutdownClosesWhenItsContextEnds(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := s.A.Take()
		ctx, cancel := context.WithTimeout(s.Context(), 50*time.Millisecond)
		defer cancel()
		harness.WantErr(s, s.A.Shutdown(ctx), context.DeadlineExceeded)
		harness.WantErr(s, context.Cause(h.Context()), lock.ErrClosed)
		s.WantCount(h, 1)
	})
}

func TestCloseEndsEverythingButReleasesNothing(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		h := s.A.Take()
		w := s.A.Queue(s.Context())
		s.Must(s.A.Close())
		s.Must(s.A.Close())

		m := s.A.Mutex("another name")
		_, lockErr := m.Lock(s.Context())
		_, statusErr := m.Status(s.Context())
		for _, err := range []error{context.Cause(h.Context()), h.Err(), w.Err(s), lockErr, statusErr} {
			harness.WantErr(s, err, lock.ErrClosed)
		}
		s.WantCount(h, 1) // its holder may still be winding down
	})
}
