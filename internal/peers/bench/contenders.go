package main

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/holdfast/holdfast/lock"
)

// defaultLease is holdfast's, and is given to every peer.
const defaultLease = 30 * time.Second

// A contender is a library with one choice of settings.
type contender struct {
	name     string
	peer     bool
	capacity int // how many may hold one name
	dial     func(s site, lease time.Duration) (client, error)
}

// A client is what one process would have of a library.
type client struct {
	mutex    func(name string) mutex
	close    func()
	holdfast *lock.Client // nil for a peer
}

// A mutex takes one name, waiting until ctx ends, and serves one goroutine.
// The holds are all pointer-shaped, so no adapter allocates.
type mutex func(ctx context.Context) (held, error)

type held interface{ Unlock() error }

// An extender is a hold whose library leaves renewal to the user.
type extender interface {
	extend(ctx context.Context, lease time.Duration) error
}

func (c contender) called(name string) contender {
	c.name = name
	return c
}

func (c contender) admitting(holders int) contender {
	c.capacity = holders
	return c
}

// holdfast takes one kind of lock, with the default settings.
func holdfast(name string, k kind) contender {
	return holdfastBy(name, func(c *lock.Client, name string) mutex { return locking(k(c, name)) })
}

func holdfastBy(name string, mutexOf func(c *lock.Client, name string) mutex) contender {
	return contender{name: name, capacity: 1, dial: func(s site, lease time.Duration) (client, error) {
		config := s.config()
		config.Defaults = []lock.Option{lock.Lease(lease)}
		c, err := config.Dial(context.Background(), s.addr)
		if err != nil {
			return client{}, err
		}
		return client{mutex: func(name string) mutex { return mutexOf(c, name) }, close: func() { c.Close() }, holdfast: c}, nil
	}}
}

func locking(m *lock.Mutex) mutex {
	return func(ctx context.Context) (held, error) { return m.Lock(ctx) }
}

// The settings of go-redis's AutoPipeline that did best with one goroutine,
// and with many.
var (
	fullDuplex = &redis.AutoPipelineOptions{FullDuplex: true}
	batched    = &redis.AutoPipelineOptions{MaxBatchSize: 64, MaxConcurrentBatches: 4, Unordered: true}
)

// goRedis returns a go-redis client, behind AutoPipeline unless that is nil.
func goRedis(s site, pipeline *redis.AutoPipelineOptions) (redis.UniversalClient, func(), error) {
	c := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: []string{s.addr}, IsClusterMode: s.cluster, TLSConfig: s.tls, PoolSize: manyGoroutines})
	closeAll := func() { c.Close() }
	if pipeline == nil {
		return c, closeAll, nil
	}
	pipelined, err := c.AutoPipelineWithOptions(pipeline)
	return pipelined, closeAll, err
}

func redsyncPeer(name string, pipeline *redis.AutoPipelineOptions, options ...redsync.Option) contender {
	return contender{name: name, peer: true, capacity: 1, dial: func(s site, lease time.Duration) (client, error) {
		c, closeAll, err := goRedis(s, pipeline)
		if err != nil {
			return client{}, err
		}
		locks := redsync.New(goredis.NewPool(c))
		options := append([]redsync.Option{redsync.WithExpiry(lease), redsync.WithTries(math.MaxInt)}, options...)
		return client{close: closeAll, mutex: func(name string) mutex {
			m := locks.NewMutex(name, options...)
			return func(ctx context.Context) (held, error) { return redsyncHeld{m}, m.LockContext(ctx) }
		}}, nil
	}}
}

type redsyncHeld struct{ m *redsync.Mutex }

func (h redsyncHeld) Unlock() error {
	ok, err := h.m.Unlock()
	if err == nil && !ok {
		return errors.New("the lock was no longer held")
	}
	return err
}

func (h redsyncHeld) extend(ctx context.Context, _ time.Duration) error {
	_, err := h.m.ExtendContext(ctx)
	return err
}

// redislockPeer needs a retry interval, since by default redislock does not wait.
func redislockPeer(name string, pipeline *redis.AutoPipelineOptions, retry time.Duration) contender {
	return contender{name: name, peer: true, capacity: 1, dial: func(s site, lease time.Duration) (client, error) {
		c, closeAll, err := goRedis(s, pipeline)
		if err != nil {
			return client{}, err
		}
		locks := redislock.New(c)
		options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(retry)}
		return client{close: closeAll, mutex: func(name string) mutex {
			return func(ctx context.Context) (held, error) {
				l, err := locks.Obtain(ctx, name, lease, options)
				return redislockHeld{l}, err
			}
		}}, nil
	}}
}

type redislockHeld struct{ l *redislock.Lock }

func (h redislockHeld) Unlock() error { return h.l.Release(context.Background()) }

func (h redislockHeld) extend(ctx context.Context, lease time.Duration) error {
	return h.l.Refresh(ctx, lease, nil)
}

// rueidisPeer takes one key a lock, as the others do, where the default is three.
func rueidisPeer(name string, noLoop bool, flushDelay time.Duration) contender {
	return contender{name: name, peer: true, capacity: 1, dial: func(s site, lease time.Duration) (client, error) {
		locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption:   rueidis.ClientOption{InitAddress: []string{s.addr}, TLSConfig: s.tls, MaxFlushDelay: flushDelay},
			KeyMajority:    1,
			KeyValidity:    lease,
			ExtendInterval: lease / 3,
			TryNextAfter:   5 * time.Second, // the default of 20 ms times out under load
			NoLoopTracking: noLoop,
		})
		if err != nil {
			return client{}, err
		}
		return client{close: locks.Close, mutex: func(name string) mutex {
			return func(ctx context.Context) (held, error) {
				_, cancel, err := locks.WithContext(ctx, name)
				return rueidisHeld(cancel), err
			}
		}}, nil
	}}
}

type rueidisHeld context.CancelFunc

func (cancel rueidisHeld) Unlock() error {
	cancel()
	return nil
}
