package redistest

import (
	"github.com/alicebob/miniredis/v2"

	"github.com/holdfast/holdfast/internal/mini"
)

// Mini is an embedded miniredis whose keys expire in real time.
type Mini struct {
	Endpoint
	Redis *miniredis.Miniredis
}

// StartMini runs a Mini for the length of a test.
func StartMini(t T) *Mini {
	t.Helper()
	return forTest(t, LaunchMini)
}

// LaunchMini runs a Mini. The caller must Close it.
func LaunchMini() (*Mini, error) {
	redis, err := mini.Run(nil)
	if err != nil {
		return nil, err
	}
	return &Mini{Endpoint{Addr: redis.Addr()}, redis}, nil
}

// Close stops the server.
func (m *Mini) Close() { m.Redis.Close() }
