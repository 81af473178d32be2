package redistest

import (
	"slices"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"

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

// StartNonEvictingMini is StartMini for a Mini that states the policy noeviction. A plain
// one states none, so clients take it to evict.
func StartNonEvictingMini(t T) *Mini {
	t.Helper()
	return forTest(t, func() (*Mini, error) { return launchMini(stateNoEviction) })
}

func stateNoEviction(peer *server.Peer, command string, args ...string) bool {
	asked := command == "INFO" && slices.Equal(args, []string{"memory"})
	if asked {
		peer.WriteBulk("maxmemory_policy:noeviction\r\n")
	}
	return asked
}

// LaunchMini runs a Mini. The caller must Close it.
func LaunchMini() (*Mini, error) { return launchMini(nil) }

func launchMini(hook server.Hook) (*Mini, error) {
	redis, err := mini.Run(hook)
	if err != nil {
		return nil, err
	}
	return &Mini{Endpoint{Addr: redis.Addr()}, redis}, nil
}

// Close stops the server.
func (m *Mini) Close() { m.Redis.Close() }
