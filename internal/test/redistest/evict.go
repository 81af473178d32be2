package redistest

import (
	"regexp"
	"strconv"
)

// memoryLimit is far above what a test's locks and connections take.
const memoryLimit = 32 << 20

// Evicting returns the lines of configuration for a cache with this policy.
func Evicting(policy string) []string {
	return []string{"maxmemory " + strconv.Itoa(memoryLimit), "maxmemory-policy " + policy}
}

// Evict has an [Evicting] server evict every key that its policy allows, and
// leaves it with room again. It fails t unless some key was evicted.
func (s *Server) Evict(t T) {
	t.Helper()
	before := s.evicted(t)
	// At this tenacity, a server evicts what it can find before each command.
	// Redis 8 may not find the last few keys at once.
	Eventually(t, "every key that can be evicted to go", func() bool {
		info, err := s.Session(
			[]string{"CONFIG", "SET", "maxmemory-eviction-tenacity", "100"},
			[]string{"CONFIG", "SET", "maxmemory", "1"},
			[]string{"INFO"})
		if err != nil {
			t.Fatalf("evicting on %s: %v", s.Addr, err)
		}
		return !volatileLeft.MatchString(info.Str) && !anyLeft.MatchString(info.Str)
	})
	s.Must(t, "CONFIG", "SET", "maxmemory", strconv.Itoa(memoryLimit))
	if s.evicted(t) == before {
		t.Fatalf("%s evicted nothing", s.Addr)
	}
}

// What INFO says while the policy has a key left to evict.
var (
	volatileLeft = regexp.MustCompile(`(?s)maxmemory_policy:volatile.*,expires=[1-9]`)
	anyLeft      = regexp.MustCompile(`(?s)maxmemory_policy:allkeys.*:keys=[1-9]`)
)

func (s *Server) evicted(t T) string {
	t.Helper()
	info, err := s.Info("stats")
	if err != nil {
		t.Fatalf("INFO on %s: %v", s.Addr, err)
	}
	return info["evicted_keys"]
}
