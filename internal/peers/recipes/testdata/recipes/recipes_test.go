package page

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestCronRunsOnceAcrossHosts(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	var runs atomic.Int32
	job := func(context.Context) error {
		runs.Add(1)
		return nil
	}
	hosts := []*harness.Party{s.A, s.B, s.Party()}
	harness.InParallel(s, len(hosts), func(i int) error { return nightly(s.Context(), hosts[i].Client, job) })
	s.Must(nightly(s.Context(), s.Party().Client, job)) // its clock is behind
	harness.Equal(s, "runs", 1, runs.Load())
}

func TestCronReportsTheJobsOwnErrors(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	for _, own := range []error{lock.ErrBusy, lock.ErrUnavailable} {
		harness.WantErr(s, nightly(s.Context(), s.A.Client, func(context.Context) error { return own }), own)
		s.Redis.Must(s, "DEL", "cron:nightly")
	}
}

func TestCronOutlastsAnOutage(t *testing.T) {
	s := harness.Pair(t, lock.Config{Retries: -1})
	s.A.Die()
	result, ran := make(chan error, 1), errors.New("the job ran")
	go func() { result <- nightly(s.Context(), s.A.Client, func(context.Context) error { return ran }) }()
	redistest.Eventually(s, "a try to fail", func() bool { return s.A.Stats().Failed.Unavailable > 0 })
	s.A.Heal()
	harness.WantErr(s, redistest.Receive(s, "the job", result), ran)
}
func TestTransfersInEveryDirection(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	accounts, parties := []string{"ann", "bob"}, []*harness.Party{s.A, s.B}
	harness.InParallel(s, 24, func(i int) error {
		from, to := accounts[i%2], accounts[i/2%2]
		return transfer(s.Context(), parties[i/4%2].Client, from, to, func(context.Context) error {
			for _, account := range []string{from, to} {
				if reply, err := s.Redis.Do("HLEN", "account:"+account); reply.Int != 1 {
					s.Errorf("%s has %d holders (%v)", account, reply.Int, err)
				}
			}
			return nil
		})
	})
	s.WantKeys()
}
