package redistest

import (
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// Mini is an embedded miniredis whose keys expire in real time. Left alone,
// miniredis never counts a TTL down.
type Mini struct {
	Endpoint
	Redis *miniredis.Miniredis

	mu    sync.Mutex
	clock time.Time // how far the TTLs have been counted down
}

// StartMini runs a Mini for the length of a test.
func StartMini(t T) *Mini {
	t.Helper()
	return forTest(t, LaunchMini)
}

// LaunchMini runs a Mini. The caller must Close it.
func LaunchMini() (*Mini, error) {
	redis, err := miniredis.Run()
	if err != nil {
		return nil, err
	}
	m := &Mini{Endpoint: Endpoint{Addr: redis.Addr()}, Redis: redis, clock: time.Now()}
	// The clock moves before each command. A ticker would charge a new key for
	// the time since its last tick, and so end leases early.
	redis.Server().SetPreHook(func(*server.Peer, string, ...string) bool {
		m.catchUp()
		return false
	})
	return m, nil
}

func (m *Mini) catchUp() {
	// Commands inside a script come here too, with the server locked. Time
	// stands still for them, as in Redis.
	if !m.Redis.TryLock() {
		return
	}
	m.Redis.Unlock()

	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	m.Redis.FastForward(now.Sub(m.clock))
	m.clock = now
}

// Close stops the server.
func (m *Mini) Close() { m.Redis.Close() }
