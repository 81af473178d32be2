package harness

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/holdfast/holdfast/lock"
)

// Must fails t if err is not nil.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal fails t unless got is want. Nil and empty count as equal.
func Equal[V any](t testing.TB, what string, want, got V) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

// WantHeldFor fails unless the holds all last for d more.
func WantHeldFor(t testing.TB, d time.Duration, holds ...*lock.Held) {
	t.Helper()
	time.Sleep(d)
	for _, h := range holds {
		if err := errors.Join(h.Err(), context.Cause(h.Context())); err != nil {
			t.Fatalf("the hold did not last %v: %v", d, err)
		}
	}
}

// WantBusy fails unless a new owner is refused m.
func WantBusy(t testing.TB, m *lock.Mutex) {
	t.Helper()
	_, err := m.TryLock(t.Context())
	WantErr(t, err, lock.ErrBusy)
}

// WantErr fails unless err matches every target. A nil target wants no error.
func WantErr(t testing.TB, err, target error, more ...error) {
	t.Helper()
	for _, target := range append(more, target) {
		if !errors.Is(err, target) {
			t.Fatalf("got error %v, want %v", err, target)
		}
	}
}

// WantFailure fails unless err is an error other than ErrBusy whose text has
// all the given words.
func WantFailure(t testing.TB, err error, words ...string) {
	t.Helper()
	if err == nil || errors.Is(err, lock.ErrBusy) {
		t.Fatalf("got error %v, want a failure", err)
	}
	for _, word := range words {
		if !strings.Contains(err.Error(), word) {
			t.Errorf("error %q does not say %q", err, word)
		}
	}
}

// WantWithin fails unless low <= got <= high.
func WantWithin(t testing.TB, what string, got, low, high time.Duration) {
	t.Helper()
	if got < low || got > high {
		t.Errorf("%s: got %v, want %v to %v", what, got, low, high)
	}
}

// WantNoSooner fails if a time is before another. Redis counts in milliseconds,
// so it may be early by less than one.
func WantNoSooner(t testing.TB, what string, got, earliest time.Time) {
	t.Helper()
	if early := earliest.Sub(got); early > time.Millisecond {
		t.Errorf("%s came %v too soon", what, early)
	}
}

// WantWorking has one client hold [Name] through a re-entry and a renewal, and
// then hand it to the other.
func WantWorking(t testing.TB, holder, waiter *lock.Client) {
	t.Helper()
	m, owner := holder.Mutex(Name, lock.Lease(Lease)), lock.WithOwner(t.Context())
	h := Take(owner, t, m)
	Release(t, Take(owner, t, m))
	w := Wait(t.Context(), waiter.Mutex(Name))

	AwaitRenewal(t, h, Lease)
	unlocked := time.Now()
	Release(t, h)
	if w.GrantedAt(t).Before(unlocked) {
		t.Error("the waiter entered before the holder left")
	}
	Release(t, w.Held(t))
}
