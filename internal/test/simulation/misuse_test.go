package simulation

import (
	"context"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

// A pool of channels or timers that outlived a bubble would crash the next.
func TestLibraryWorksInOneBubbleAfterAnother(t *testing.T) {
	for range 3 {
		simulate(t, 1, func(w *world) {
			m := w.process().Mutex(name)
			harness.InParallel(w, 20, func(int) error {
				return m.Do(w.Context(), func(context.Context) error {
					time.Sleep(time.Second)
					return nil
				})
			})
		})
	}
}

func TestNilAndZeroValuesAreErrorsThatNameThem(t *testing.T) {
	simulate(t, 1, func(w *world) {
		p, ctx := w.process(), w.Context()
		for _, c := range []struct {
			word string
			m    *lock.Mutex
		}{
			{"Option", p.Mutex(name, nil)},
			{"Option", p.RWMutex(name, lock.Fenced(), nil).Writer()},
			{"nil", lock.All(p.Mutex(name), nil)},
			{"nil", lock.Quorum(nil)},
			{"Mutex", new(lock.Mutex)},
			{"Mutex", lock.All(new(lock.Mutex))},
			{"Client", new(lock.Client).Mutex(name)},
		} {
			_, lockErr := c.m.Lock(ctx)
			_, statusErr := c.m.Status(ctx)
			_, forceErr := c.m.ForceUnlock(ctx)
			for _, err := range []error{lockErr, statusErr, forceErr} {
				harness.WantFailure(w, err, c.word)
			}
		}
		var h lock.Held
		for _, err := range []error{h.Err(), h.Extend(ctx, time.Second), h.Unlock(), context.Cause(h.Context())} {
			harness.WantFailure(w, err, "Held")
		}
		harness.WantFailure(w, new(lock.Client).Close(), "Client")
		harness.Equal(w, "keys", nil, w.keys())
	})
}
