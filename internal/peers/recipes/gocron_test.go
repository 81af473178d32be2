package recipes

import (
	"testing"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/google/uuid"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestGocronRunsAJobOnOneScheduler(t *testing.T) {
	s := harness.Alone(t, 1)
	outcomes := make(chan error, 3)
	var schedulers []gocron.Scheduler
	for range cap(outcomes) {
		scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(CronLocker{s.Party().Client, time.Hour}))
		s.Must(err)
		_, err = scheduler.NewJob(gocron.DurationJob(2*time.Hour), gocron.NewTask(func() { outcomes <- nil }),
			gocron.WithName("report"), gocron.WithStartAt(gocron.WithStartImmediately()),
			gocron.WithEventListeners(gocron.AfterLockError(func(_ uuid.UUID, _ string, err error) { outcomes <- err })))
		s.Must(err)
		schedulers = append(schedulers, scheduler)
	}
	runs := 0
	for _, scheduler := range schedulers {
		scheduler.Start()
	}
	for range schedulers {
		if err := redistest.Receive(s, "a run or a skip", outcomes); err == nil {
			runs++
		} else {
			harness.WantErr(s, err, lock.ErrBusy)
		}
	}
	for _, scheduler := range schedulers {
		s.Must(scheduler.Shutdown())
	}
	harness.Equal(s, "runs", 1, runs)
	m := s.Party().Mutex("cron:report")
	redistest.Eventually(s, "gocron to unlock", func() bool { return s.Status(m).Holders[0].Finished })
}
