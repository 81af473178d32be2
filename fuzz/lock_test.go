package fuzz

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

var quiet = lock.Config{Logger: slog.New(slog.DiscardHandler)}

// FuzzResume replaces part of a live ticket. Only case and surrounding white
// space may change without its being refused.
func FuzzResume(f *testing.F) {
	f.Add(uint8(0), uint8(0), " \r\n")
	f.Add(uint8(0), uint8(4), "HF1-")
	f.Add(uint8(0), uint8(255), "")
	f.Add(uint8(4), uint8(16), "0000000000000000")
	f.Add(uint8(20), uint8(255), "")
	f.Add(uint8(255), uint8(0), "30")
	f.Add(uint8(30), uint8(1), "\x00\xff")
	m := harness.DialWith(f, quiet, redistest.StartMini(f).URL()).Mutex("x", lock.Lease(24*time.Hour))
	ticket, err := harness.Take(f.Context(), f, m).Detach(f.Context())
	harness.Must(f, err)

	f.Fuzz(func(t *testing.T, at, length uint8, text string) {
		start := min(int(at), len(ticket))
		changed := ticket[:start] + text + ticket[min(start+int(length), len(ticket)):]
		h, err := m.Resume(t.Context(), changed)
		if strings.ToLower(strings.TrimSpace(changed)) != ticket {
			harness.WantErr(t, err, lock.ErrTicket)
			return
		}
		harness.Must(t, err)
		ticket, err = h.Detach(t.Context())
		harness.Must(t, err)
	})
}

// FuzzStoredHash puts any field, value and mode under a lock's name. Either it is
// no lock, and is left alone, or its holder can be singled out by the ID shown.
func FuzzStoredHash(f *testing.F) {
	const ours, java = "host/7/0123456789abcdef:", "8743c9c0-0795-4907-87fd-6c719a6b4586:"
	for _, field := range []string{"", "mode", "name", ours, ours + "1", ours + "-1", ours + "+1", ours + "-+1", ours + "01", java + "1"} {
		for _, mode := range []string{"", "read", "write", "semaphore:3", "other"} {
			for _, value := range []string{"2", "-1", "1 1", "1 99999999999999"} {
				f.Add(field, value, mode)
				f.Add(field+":write", value, mode)
			}
		}
	}
	server := redistest.Start(f)
	c := harness.DialWith(f, quiet, server.URL())
	raw, err := conn.Config{}.Dial(f.Context(), server.URL())
	harness.Must(f, err)
	f.Cleanup(raw.Close)

	f.Fuzz(func(t *testing.T, field, value, mode string) {
		command := func(args ...string) int64 {
			reply, err := raw.Command(t.Context(), server.Addr, args...)
			harness.Must(t, err)
			return reply.Int
		}
		command("DEL", "x")
		fields := command("HSET", "x", field, value)
		if mode != "" {
			fields += command("HSET", "x", "mode", mode)
		}
		status, err := c.Mutex("x").Status(t.Context())
		if errors.Is(err, lock.ErrNotLock) {
			_, err = c.Mutex("x").ForceUnlock(t.Context())
			harness.WantErr(t, err, lock.ErrNotLock)
			harness.Equal(t, "fields", fields, command("HLEN", "x"))
			return
		}
		harness.Must(t, err)
		harness.Equal(t, "locked", len(status.Holders) > 0, status.Locked())
		for _, holder := range status.Holders {
			_, err = c.Mutex("x", lock.OnlyHolder(holder.ID)).ForceUnlock(t.Context())
			harness.Must(t, err)
			harness.Equal(t, "the field is left", 0, command("HEXISTS", "x", field))
		}
	})
}
