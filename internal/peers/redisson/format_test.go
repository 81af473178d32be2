package redisson_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// testFormat checks what holdfast and its docs assume about Redisson alone, so
// that a release which changes it is named as the cause.
func (w *world) testFormat(t *testing.T) {
	parallel(t, "fenced", func(t *testing.T) {
		java := w.inJava(t, fenced, nameFor(t))
		if first, second := java.token(t, "lockAndGetToken"), java.token(t, "lockAndGetToken"); first != 1 || second != 2 {
			t.Errorf("a hold and its re-entry had the tokens %d and %d, want 1 and 2", first, second)
		}
		w.wantStored(t, java.name, map[string]string{java.id(t): "2"}, "N", "redisson_lock_token:{N}")
	})
	parallel(t, "read under write", func(t *testing.T) {
		java := w.inJava(t, write, nameFor(t))
		must(t, java.lock())
		must(t, java.as(read).lease())
		must(t, java.as(read).lease())
		id := java.id(t)
		w.wantStored(t, java.name, map[string]string{"mode": "write", id + ":write": "1", id: "2"},
			"N", "{N}:"+id+":rwlock_timeout:1", "{N}:"+id+":rwlock_timeout:2")
	})
	parallel(t, "fair", func(t *testing.T) {
		name := nameFor(t)
		holder, waiter := w.inJava(t, fair, name), w.inJava(t, fair, name)
		must(t, holder.lock())
		id := waiter.id(t)
		entered := background(waiter.lock)
		w.awaitSleeper(t, "redisson_lock__channel:{"+name+"}:"+id)
		w.wantStored(t, name, map[string]string{holder.id(t): "1"},
			"N", "redisson_lock_queue:{N}", "redisson_lock_timeout:{N}")
		must(t, holder.unlock())
		must(t, redistest.Receive(t, "the waiter", entered))
	})
	parallel(t, "a read-write lock enters a held Lock", func(t *testing.T) {
		must(t, w.inJava(t, plain, nameFor(t)).lock())
		wantTry(t, w.inJava(t, write, nameFor(t)), true)
	})
}

// wantStored compares a lock's Hash, and its keys with N written for its name.
func (w *world) wantStored(t *testing.T, name string, hash map[string]string, keys ...string) {
	t.Helper()
	server := w.server(t, name)
	if diff := cmp.Diff(hash, server.Hash(t, name)); diff != "" {
		t.Errorf("Hash (-want +got):\n%s", diff)
	}
	var got []string
	for _, key := range server.Strings(t, "KEYS", "*"+name+"*") {
		got = append(got, strings.ReplaceAll(key, name, "N"))
	}
	slices.Sort(got)
	if diff := cmp.Diff(keys, got); diff != "" {
		t.Errorf("keys (-want +got):\n%s", diff)
	}
}
