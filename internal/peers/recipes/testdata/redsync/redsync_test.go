package page

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	pool "github.com/go-redsync/redsync/v4/redis"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func goRedis(s *harness.Scene, server redistest.Endpoint) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	s.Cleanup(func() { s.Must(client.Close()) })
	return client
}

// besideRedsync runs a test on one server, and on three as a Redlock and a Quorum.
func besideRedsync(t *testing.T, test func(s *harness.Scene, p *harness.Party, old func() *redsync.Mutex, m *lock.Mutex)) {
	t.Parallel()
	for _, servers := range []int{1, 3} {
		t.Run(fmt.Sprint(servers, " servers"), func(t *testing.T) {
			s := harness.Alone(t, servers)
			p := s.Party()
			var pools []pool.Pool
			var members []*lock.Mutex
			for i, server := range s.Primaries {
				pools, members = append(pools, goredis.NewPool(goRedis(s, server))), append(members, p.Clients[i].Mutex(s.Key))
			}
			m := members[0]
			if servers > 1 {
				m = lock.Quorum(members...)
			}
			test(s, p, func() *redsync.Mutex {
				return redsync.New(pools...).NewMutex(s.Key, redsync.WithExpiry(time.Minute), redsync.WithTries(1000))
			}, m)
		})
	}
}

func TestRedsyncAndHoldfastExcludeEachOther(t *testing.T) {
	besideRedsync(t, func(s *harness.Scene, p *harness.Party, old func() *redsync.Mutex, m *lock.Mutex) {
		first := old()
		s.Must(first.Lock())
		granted := make(chan *lock.Held, 1)
		go func() {
			h, _ := lockBesideRedsync(s.Context(), m)
			granted <- h
		}()
		redistest.Eventually(s, "holdfast to be refused twice", func() bool { return p.Stats().Failed.Other > 1 })
		_, err := m.TryLock(s.Context())
		harness.WantErr(s, err, lock.ErrNotLock)
		ctx, cancel := context.WithTimeout(s.Context(), 100*time.Millisecond)
		defer cancel()
		_, err = lockBesideRedsync(ctx, m)
		harness.WantErr(s, err, context.DeadlineExceeded)
		_, err = first.Extend()
		s.Must(err)
		_, err = first.Unlock()
		s.Must(err)

		h := redistest.Receive(s, "holdfast's turn", granted)
		s.Must(h.Err())
		err = old().TryLock()
		harness.Equal(s, fmt.Sprintf("redsync's %q says taken", err), true, errors.As(err, new(*redsync.ErrTaken)))
		extended, _ := first.Extend()
		unlocked, _ := first.Unlock()
		harness.Equal(s, "a late Extend or Unlock worked", false, extended || unlocked)
		s.Unlock(h)
		s.Must(old().Lock())
	})
}

func TestARollingDeployFromRedsync(t *testing.T) {
	besideRedsync(t, func(s *harness.Scene, _ *harness.Party, old func() *redsync.Mutex, m *lock.Mutex) {
		var inside atomic.Int32
		work := func() {
			if inside.Add(1) > 1 {
				s.Error("two holders")
			}
			time.Sleep(5 * time.Millisecond)
			inside.Add(-1)
		}
		harness.InParallel(s, 6, func(process int) error {
			for range 10 {
				if process%2 == 0 {
					h, err := lockBesideRedsync(s.Context(), m)
					if err != nil {
						return err
					}
					work()
					if err := h.Unlock(); err != nil {
						return err
					}
				} else {
					mutex := old()
					if err := mutex.Lock(); err != nil {
						return err
					}
					work()
					if ok, err := mutex.Unlock(); !ok {
						return fmt.Errorf("redsync lost its lock: %w", err)
					}
				}
			}
			return nil
		})
	})
}

func TestRedislockAndHoldfastExcludeEachOther(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	old, m := redislock.New(goRedis(s, s.Redis)), s.A.Mutex(s.Key)
	first, err := old.Obtain(s.Context(), s.Key, time.Minute, nil)
	s.Must(err)
	_, err = m.TryLock(s.Context())
	harness.WantErr(s, err, lock.ErrNotLock)
	s.Must(first.Release(s.Context()))

	h, err := lockBesideRedsync(s.Context(), m)
	s.Must(err)
	_, err = old.Obtain(s.Context(), s.Key, time.Minute, &redislock.Options{RetryStrategy: redislock.LinearBackoff(time.Millisecond)})
	harness.WantFailure(s, err, "WRONGTYPE")
	s.Unlock(h)
}
