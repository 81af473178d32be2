// Package mini runs an embedded miniredis whose keys expire in real time. Left
// alone, miniredis never counts a TTL down.
package mini

import (
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// Run starts a server on a loopback port. The caller must Close it. hook, unless
// it is nil, sees each command first, those inside scripts too.
func Run(hook server.Hook) (*miniredis.Miniredis, error) {
	redis, err := miniredis.Run()
	if err != nil {
		return nil, err
	}
	keepTime(redis, hook)
	return redis, nil
}

// RunInMemory is Run with no port, so that it works under testing/synctest too.
// [Dial] connects to it.
func RunInMemory(hook server.Hook) (*miniredis.Miniredis, error) {
	redis := miniredis.NewMiniRedis()
	first, err := redis.Dial() // which is what starts a server with no port
	if err != nil {
		return nil, err
	}
	keepTime(redis, hook)
	return redis, first.Close()
}

// keepTime moves the server's clock before each command. A ticker would charge a
// new key for the time since its last tick, and so end leases early.
func keepTime(redis *miniredis.Miniredis, hook server.Hook) {
	c := &clock{redis: redis, now: time.Now()}
	redis.Server().SetPreHook(func(peer *server.Peer, command string, args ...string) bool {
		c.catchUp()
		return hook != nil && hook(peer, command, args...)
	})
}

type clock struct {
	redis *miniredis.Miniredis

	mu  sync.Mutex
	now time.Time // how far the TTLs have been counted down
}

func (c *clock) catchUp() {
	// Commands inside a script come here too, with the server locked. Time
	// stands still for them, as in Redis.
	if !c.redis.TryLock() {
		return
	}
	c.redis.Unlock()

	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	c.redis.FastForward(now.Sub(c.now))
	c.now = now
}
