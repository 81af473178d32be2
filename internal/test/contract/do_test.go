package contract

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

func TestDoHoldsTheLockAroundTheFunction(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		failure := errors.New("out of stock")
		for _, result := range []error{nil, failure} {
			var inside context.Context
			err := s.A.Mutex(name).Do(s.Context(), func(ctx context.Context) error {
				inside = ctx
				harness.WantBusy(s, s.B.Mutex(name))
				return result
			})
			harness.WantErr(s, err, result)
			harness.WantErr(s, inside.Err(), context.Canceled)
			s.WantKeys()
		}
	})
}

func TestDoDoesNotRunWithoutTheLock(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		s.A.Take()
		err := s.B.Mutex(name, lock.MaxWait(0)).Do(s.Context(), func(context.Context) error {
			s.Error("the function ran")
			return nil
		})
		harness.WantErr(s, err, lock.ErrBusy)
	})
}

func TestDoPassesOnCancellationButHoldsUntilTheFunctionReturns(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		outer, cancel := context.WithCancel(s.Context())
		defer cancel()
		err := s.A.Mutex(name, lock.Lease(lease)).Do(outer, func(ctx context.Context) error {
			cancel()
			redistest.Receive(s, "the function's context to end", ctx.Done())
			time.Sleep(lease + lease/3) // slow to wind down
			harness.WantBusy(s, s.B.Mutex(name))
			return ctx.Err()
		})
		harness.WantErr(s, err, context.Canceled)
		s.WantKeys()
	})
}

func TestDoReportsALossThatTheFunctionIgnored(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		err := s.A.Mutex(name, lock.Lease(lease)).Do(s.Context(), func(ctx context.Context) error {
			s.Redis.Must(s, "DEL", name)
			redistest.Receive(s, "the function's context to end", ctx.Done())
			harness.WantErr(s, context.Cause(ctx), lock.ErrLost, watchdog.Deleted)
			return nil
		})
		harness.WantErr(s, err, lock.ErrLost, watchdog.Deleted)
	})
}

func TestDoReportsBothALossAndTheFunctionsError(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		failure := errors.New("out of stock")
		err := s.A.Mutex(name).Do(s.Context(), func(context.Context) error {
			s.Redis.Must(s, "DEL", name)
			return failure
		})
		harness.WantErr(s, err, lock.ErrLost, failure)
	})
}

func TestDoReleasesAndLetsAPanicGoOn(t *testing.T) {
	harness.OnBothServers(t, func(s *harness.Scene) {
		defer func() {
			if got := recover(); got != "boom" {
				s.Errorf("recovered %v, want the function's panic", got)
			}
			s.WantKeys()
		}()
		_ = s.A.Mutex(name).Do(s.Context(), func(context.Context) error { panic("boom") })
	})
}
