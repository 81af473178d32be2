package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// refusals are errors that a server can give for a moment. The library reads the first two
// as a refusal of the eviction record, and the last two as an outage.
var refusals = []string{
	"NOPERM this user has no permissions to access one of the keys used as arguments",
	"ERR the proxy could not reach its backend",
	"OOM command not allowed when used memory > maxmemory",
	"MISCONF Redis is unable to persist to disk",
	"BUSY Redis is busy running a script",
	"READONLY You cannot write against a read only replica",
}

// refuseRequests answers with an error so many requests about locks, after skip others.
// It returns a function that reports whether it has refused any.
func refuseRequests(l *link, text string, skip, count int) (hasStruck func() bool) {
	seen := 0
	l.on(toServer, "", func(_ *connection, _ direction, p *packet) bool {
		isAboutALock := func(args []string) bool {
			return strings.HasPrefix(args[0], "EVAL") || args[0] == "PTTL" || args[0] == "HEXISTS"
		}
		if !slices.ContainsFunc(p.commands, isAboutALock) {
			return true
		}
		if seen++; seen > skip && seen <= skip+count {
			for i, args := range p.commands {
				if isAboutALock(args) {
					p.commands[i] = []string{"EVAL", fmt.Sprintf("return {err = %q}", text), "0"}
				}
			}
		}
		return true
	})
	return func() (struck bool) {
		l.server.world.locked(func() { struck = seen > skip })
		return struck
	}
}

func TestHoldOutlastsABriefRefusalOfAnyRequest(t *testing.T) {
	for _, k := range kinds {
		for _, evicts := range []bool{false, true} {
			t.Run(fmt.Sprint(k.label, "/evicts=", evicts), func(t *testing.T) {
				t.Parallel()
				servers := 1
				if k.label == "quorum" {
					servers = 3
				}
				for skip, struck := 0, true; struck && !t.Failed(); skip++ {
					// Each request meets both errors that may concern the record, and one of the others.
					for i, text := range []string{refusals[0], refusals[1], refusals[2+skip%4]} {
						count := 1 + (skip+i)%3
						simulate(t, servers, func(w *world) {
							defer func() {
								if w.Failed() {
									w.Logf("%d requests, after %d others, got %s", count, skip, text)
								}
							}()
							struck = holdThroughRefusal(w, k, evicts, func(l *link) func() bool { return refuseRequests(l, text, skip, count) })
						})
					}
				}
			})
		}
	}
}

// holdThroughRefusal reports whether the refusal came before the end of the hold.
func holdThroughRefusal(w *world, k kind, evicts bool, refuse func(*link) (hasStruck func() bool)) (struck bool) {
	for _, s := range w.servers {
		w.locked(func() { s.Evicts = evicts })
	}
	p, rival := w.process(), k.openRival(w.process())
	m, owner := k.open(p, lock.Lease(lease), lock.Note("note")), lock.WithOwner(w.Context())
	h := harness.Take(owner, w, m)
	time.Sleep(moment) // for a quorum's last vote
	var hasStruck func() bool
	for _, l := range p.links {
		hasStruck = refuse(l)
	}

	if inner, err := m.TryLock(owner); err == nil {
		if err := inner.Unlock(); errors.Is(err, lock.ErrLost) {
			w.Errorf("the inner Unlock: %v", err)
		}
	} else if errors.Is(err, lock.ErrBusy) || errors.Is(err, lock.ErrLost) {
		w.Errorf("entering again: %v", err)
	}
	harness.WantHeldFor(w, lease/2, h)
	if struck = hasStruck(); struck {
		harness.WantHeldFor(w, 2*lease, h) // by when what is no longer renewed has run out
	}

	for _, s := range w.servers {
		w.locked(func() {
			for _, key := range s.Keys() {
				s.Evict(key)
			}
		})
	}
	if evicts {
		harness.WantBusy(w, rival)
	}
	if struck {
		w.wantTook("the news of the loss", 0, lease/16+moment, func() { harness.WantErr(w, harness.AwaitEnd(w, h), watchdog.Deleted) })
	}
	_ = h.Unlock() // it is lost
	w.wantNoKeysAfter(3 * longestRetry)
	return struck
}

func TestReleaseOutlastsABriefRefusal(t *testing.T) {
	for _, text := range refusals {
		for _, evicts := range []bool{false, true} {
			t.Run(fmt.Sprint(strings.Fields(text)[0], "/evicts=", evicts), func(t *testing.T) {
				simulate(t, 1, func(w *world) {
					w.locked(func() { w.servers[0].Evicts = evicts })
					p, rival := w.process(), w.process().Mutex(name)
					h := w.take(p.Mutex(name))
					refuseRequests(p.link, text, 0, 2)
					if err := h.Unlock(); err == nil {
						harness.Release(w, w.take(rival))
					} else if errors.Is(err, lock.ErrLost) {
						w.Errorf("Unlock: %v", err)
					}
					w.wantNoKeysAfter(2 * longestRetry)
				})
			})
		}
	}
}
