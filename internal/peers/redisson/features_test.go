package redisson_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// The tests in this file put what Redisson lacks beside it.

// wantHeldForJava checks that Java sees a lock of kind held, and is kept out.
// A Java reader comes and goes first, since its unlock drops readers that look dead.
func (w *world) wantHeldForJava(t *testing.T, held, wanted kind, name string) {
	t.Helper()
	if held == read {
		visitor := w.inJava(t, read, name)
		must(t, visitor.lease())
		must(t, visitor.unlock())
	}
	if locked, err := w.inJava(t, held, name).ask("isLocked"); !locked || err != nil {
		t.Errorf("Java's isLocked = %v, %v", locked, err)
	}
	wantTry(t, w.inJava(t, wanted, name), false)
}

func (w *world) testRevoke(t *testing.T) {
	for _, k := range kinds {
		parallel(t, "a Java holder,"+string(k), func(t *testing.T) {
			java := w.inJava(t, k, nameFor(t))
			must(t, java.lease())
			before := w.server(t, java.name).Hash(t, java.name)
			_, err := k.mutex(w.dial(t), java.name).Revoke(t.Context())
			harness.WantErr(t, err, errors.ErrUnsupported)
			harness.Equal(t, "the Hash", before, w.server(t, java.name).Hash(t, java.name))
			must(t, java.unlock())
		})
	}
	for _, c := range conflicts {
		parallel(t, fmt.Sprint("a Go holder,", c.held, "-", c.wanted), func(t *testing.T) {
			name := nameFor(t)
			golang, operator := w.inGo(t, c.held, name), c.held.mutex(w.dial(t), name)
			must(t, golang.lock())
			revoked := background(func() error {
				_, err := operator.Revoke(t.Context())
				return err
			})
			harness.WantErr(t, harness.AwaitEnd(t, golang.held), lock.ErrRevoked)
			w.wantHeldForJava(t, c.held, c.wanted, name)

			java := w.inJava(t, c.wanted, name)
			entered := background(java.lock)
			w.awaitSleeper(t, name)
			harness.WantErr(t, golang.unlock(), lock.ErrLost)
			must(t, redistest.Receive(t, "the Java waiter", entered))
			must(t, redistest.Receive(t, "Revoke", revoked))
			must(t, java.unlock())
		})
	}
}

func (w *world) testDetach(t *testing.T) {
	for _, k := range []kind{plain, fenced, fair} {
		parallel(t, string(k), func(t *testing.T) {
			name := nameFor(t)
			golang := w.inGo(t, k, name)
			must(t, golang.lock())
			ticket, err := golang.held.Detach(t.Context())
			must(t, err)
			w.wantHeldForJava(t, k, k, name)
			resumed, err := k.mutex(w.dial(t), name).Resume(t.Context(), ticket)
			must(t, err)
			w.wantHeldForJava(t, k, k, name)
			harness.Release(t, resumed)
			takeTurns(t, w.inJava(t, k, name), golang)
		})
	}
}

func (w *world) testFinished(t *testing.T) {
	for _, c := range conflicts {
		parallel(t, fmt.Sprint(c.held, "-", c.wanted), func(t *testing.T) {
			golang := w.inGo(t, c.held, nameFor(t), lock.MinHold(time.Minute))
			must(t, golang.lock())
			must(t, golang.unlock())
			w.wantHeldForJava(t, c.held, c.wanted, nameFor(t))
		})
	}
}

func (w *world) testNotes(t *testing.T) {
	for _, c := range conflicts {
		parallel(t, fmt.Sprint(c.held, "-", c.wanted), func(t *testing.T) {
			name := nameFor(t)
			golang := w.inGo(t, c.held, name, lock.Note("10.0.0.7:8080"))
			must(t, golang.lock())
			w.wantHeldForJava(t, c.held, c.wanted, name)
			harness.Equal(t, "the note", "10.0.0.7:8080", w.status(t, name).Holders[0].Note)
			must(t, golang.unlock())
			takeTurns(t, w.inJava(t, c.wanted, name), golang)
		})
	}
}

// Java neither reads nor removes the record that Go keeps against eviction, so
// none may outlast the Go holders and keep Go from a lock that Java has freed.
func (w *world) testRecords(t *testing.T) {
	for _, node := range w.nodes {
		node.Must(t, "CONFIG", "SET", "maxmemory", "1gb")
		node.Must(t, "CONFIG", "SET", "maxmemory-policy", "volatile-lru")
		t.Cleanup(func() { node.Must(t, "CONFIG", "SET", "maxmemory", "0") })
	}
	recorded := func(t *testing.T, name string) bool {
		server := w.server(t, name)
		return slices.ContainsFunc(server.Strings(t, "KEYS", "holdfast_leases:*"), func(key string) bool {
			return server.Must(t, "HEXISTS", key, name).Int == 1
		})
	}
	for _, c := range conflicts {
		parallel(t, fmt.Sprint(c.held, "-", c.wanted), func(t *testing.T) {
			name := nameFor(t)
			client := w.dial(t)
			must(t, client.Ping(t.Context())) // so that it knows every primary's policy
			golang, java := &goOwner{ctx: t.Context(), mutex: c.held.mutex(client, name)}, w.inJava(t, c.wanted, name)
			must(t, golang.lock())
			harness.Equal(t, "recorded while held", true, recorded(t, name))
			w.wantHeldForJava(t, c.held, c.wanted, name)
			must(t, golang.unlock())
			takeTurns(t, java, golang)
			harness.Equal(t, "recorded when free", false, recorded(t, name))
		})
	}
	for _, readers := range []int{1, 50} {
		parallel(t, fmt.Sprint(readers, " Java readers leave last"), func(t *testing.T) {
			name := nameFor(t)
			golang := w.inGo(t, read, name)
			must(t, golang.lock())
			var javas []javaOwner
			for i := range readers {
				javas = append(javas, w.inJava(t, read, name))
				must(t, javas[i].lease())
			}
			must(t, golang.unlock())
			for _, java := range javas {
				must(t, java.unlock())
			}
			wantTry(t, w.inGo(t, write, name), true)
		})
	}
}
