package recipes

import (
	"context"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/holdfast/holdfast/lock"
)

// CronLocker is for gocron.WithDistributedLocker. Each job is locked by its name.
//
// gocron has no way to stop a job whose lock is lost. For a job that must stop,
// set no locker, and have the job call TryDo itself.
type CronLocker struct {
	Client *lock.Client
	// Skew is above the difference between the hosts' clocks, and below the
	// shortest period.
	Skew time.Duration
}

// Lock fails if another host has the job.
func (l CronLocker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	h, err := l.Client.Mutex("cron:"+job, lock.MinHold(l.Skew)).TryLock(ctx)
	if err != nil {
		return nil, err // gocron skips this run
	}
	return cronLock{h}, nil
}

type cronLock struct{ held *lock.Held }

func (l cronLock) Unlock(context.Context) error { return l.held.Unlock() }
