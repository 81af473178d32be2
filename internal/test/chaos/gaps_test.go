package chaos

// This file sees whether the conditions of an exception have arisen.

import (
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// boot starts a server that was killed. If that looks new, it notes a gap, and
// watches for a worker to put the server in quarantine.
func (r *run) boot(s *redistest.Server) error {
	hasEpoch := r.hasEpoch != nil && r.hasEpoch()
	start := time.Now()
	if err := s.Restart(); err != nil {
		return err
	}
	gap := Gap{Exception: FirstBoot, Span: Span{start, time.Now()}}
	if hasEpoch || !looksNew(s) {
		return nil
	}
	r.boots.Go(func() {
		for ; gap.Marked.IsZero() && time.Since(start) < longLease; time.Sleep(2 * tick) {
			if state, _ := marker(s); state == "paused" {
				gap.Marked = time.Now()
			}
		}
		r.noteGap(gap)
	})
	return nil
}

// looksNew reports whether s is a primary that shows neither data nor a
// predecessor. Redis 6.2 does not say what it has loaded.
func looksNew(s *redistest.Server) bool {
	info, _ := s.Info("default") // nothing else can stop it just now
	loaded, _ := strconv.Atoi(info["rdb_last_load_keys_loaded"])
	return info["role"] == "master" && loaded == 0 && strings.Trim(info["master_replid2"], "0") == ""
}

// isOpen reports whether s is known to grant even the long lease.
func isOpen(s *redistest.Server) bool {
	state, since := marker(s)
	return state != "" && (state != "paused" || time.Since(since) > PermitLife+longLease)
}

// marker returns what the workers have noted of s's present term. The state is
// empty if they have noted nothing, or if s does not answer.
func marker(s *redistest.Server) (state string, since time.Time) {
	info, _ := s.Info("default")
	keys, _ := s.Do("KEYS", conn.MarkerKey+"*")
	for _, key := range keys.Elems {
		hash, _ := s.Do("HGETALL", key.Str)
		term := strings.Fields(hash.Field("term").Str)
		if len(term) > 2 && term[0] == info["run_id"] && term[2] == info["second_repl_offset"] {
			millis, _ := strconv.ParseInt(hash.Field("since").Str, 10, 64)
			return hash.Field("state").Str, time.UnixMilli(millis)
		}
	}
	return "", time.Time{}
}
