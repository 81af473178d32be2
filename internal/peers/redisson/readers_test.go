package redisson_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/peers/redisson"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func timeoutKey(name, id string) string { return "{" + name + "}:" + id + ":rwlock_timeout:1" }

// Each library drops the readers that it takes for dead when one of its own
// leaves. Redisson 3.52 renews only one read lock properly, so there is only one.
func (w *world) testReaders(t *testing.T) {
	name := nameFor(t)
	golang, java := w.inGo(t, read, name, lock.Lease(watchdog)), w.inJava(t, read, name)
	wantTry(t, golang, true)
	wantTry(t, java, true)
	time.Sleep(watchdog + time.Second)
	for _, visitor := range []owner{w.inGo(t, read, name), w.inJava(t, read, name)} {
		wantTry(t, visitor, true)
		must(t, visitor.unlock())
		if holders := w.status(t, name).Holders; len(holders) != 2 {
			t.Fatalf("after a %T left, the holders are %+v, want the two readers", visitor, holders)
		}
	}
	must(t, java.unlock())
	wantTry(t, w.inJava(t, write, name), false)
	must(t, golang.unlock())
	if status := w.status(t, name); status.Locked() {
		t.Errorf("after both left, Status = %+v", status)
	}
}

// A live Java reader may have no timeout key, and then only the TTL of the lock,
// which it still renews, says that it lives.
func (w *world) testLapsedTimeoutKeys(t *testing.T) {
	all := cases{}
	for label, opts := range map[string][]lock.Option{
		"a longer lease":  nil,
		"an equal lease":  {lock.Lease(watchdog)},
		"a shorter lease": {lock.FixedLease(watchdog / 2)},
		"within MinHold":  {lock.MinHold(200 * time.Millisecond)},
	} {
		all[label] = func(t *testing.T) {
			java := w.lapsedReader(t)
			golang := w.inGo(t, read, java.name, opts...)
			wantTry(t, golang, true)
			must(t, golang.unlock())
			w.wantNoWriter(t, java.name, watchdog+time.Second)
			must(t, java.unlock())
			// Up to 4.3, Java may have renewed the timeout key that MinHold left.
			must(t, redistest.Receive(t, "a writer", background(w.inGo(t, write, java.name).lock)))
		}
	}
	all["a dead one goes with the TTL"] = func(t *testing.T) {
		java := w.inJava(t, read, nameFor(t))
		golang := w.inGo(t, read, java.name, lock.Lease(watchdog))
		wantTry(t, golang, true)
		_, err := java.call("lease", "100")
		must(t, err)
		harness.AwaitGone(t, w.server(t, java.name).Endpoint, timeoutKey(java.name, java.id(t)))
		must(t, golang.unlock())
		must(t, redistest.Receive(t, "a writer", background(w.inJava(t, write, java.name).lock)))
	}
	all.run(t)
}

// lapsedReader returns a Java reader that is renewed, but has no timeout key.
// That happens by itself in Redisson 3.52, to all but one of the read locks
// that it renews together.
func (w *world) lapsedReader(t *testing.T) javaOwner {
	t.Helper()
	server := w.server(t, t.Name())
	var readers []javaOwner
	for i := range 2 {
		readers = append(readers, w.inJava(t, read, fmt.Sprintf("{%s}%d", t.Name(), i)))
		must(t, readers[i].lock())
	}
	key := func(o javaOwner) string { return o.name + ":" + o.id(t) + ":rwlock_timeout:1" }
	if w.version != redisson.V3 && server.Must(t, "DEL", key(readers[0])).Int != 1 {
		t.Fatal("the reader had no timeout key to delete")
	}
	var lapsed int
	redistest.Eventually(t, "a timeout key to lapse", func() bool {
		lapsed = slices.IndexFunc(readers, func(o javaOwner) bool { return !server.Exists(t, key(o)) })
		return lapsed >= 0
	})
	t.Cleanup(func() {
		other := readers[1-lapsed]
		other.ctx = context.WithoutCancel(other.ctx)
		must(t, other.unlock())
	})
	return readers[lapsed]
}

// wantNoWriter has writers in both languages try for d.
func (w *world) wantNoWriter(t *testing.T, name string, d time.Duration) {
	t.Helper()
	writers := []owner{w.inGo(t, write, name), w.inJava(t, write, name)}
	for end := time.Now().Add(d); time.Now().Before(end); time.Sleep(250 * time.Millisecond) {
		for _, writer := range writers {
			wantTry(t, writer, false)
		}
	}
}

// awaitCut waits for a Java reader's renewal to cut the lock's TTL to Java's
// lease, and returns when the lock would then run out at the latest.
func (w *world) awaitCut(t *testing.T, name string, lease time.Duration) time.Time {
	t.Helper()
	server := w.server(t, name)
	var ttl time.Duration
	redistest.Eventually(t, "Java's renewal to cut the TTL", func() bool {
		time.Sleep(250 * time.Millisecond)
		ttl = server.TTL(t, name)
		return ttl <= lease
	})
	return time.Now().Add(ttl)
}

// awaitRenewal waits for a Java reader to renew its timeout key.
func (w *world) awaitRenewal(t *testing.T, java javaOwner) {
	t.Helper()
	server, key := w.server(t, java.name), timeoutKey(java.name, java.id(t))
	last := server.TTL(t, key)
	redistest.Eventually(t, "Java to renew", func() bool {
		before := last
		last = server.TTL(t, key)
		return last > before
	})
}

// A Java reader's renewal sets TTLs to Java's lease, even if that shortens them.
// Here that is a tenth of Go's, and runs out long before Go's next renewal.
func (w *world) testShorterWatchdog(t *testing.T) {
	name := nameFor(t)
	golang, java := w.inGo(t, read, name), w.inJava(t, read, name)
	wantTry(t, golang, true)
	wantTry(t, java, true)
	w.awaitRenewal(t, java)
	w.awaitRenewal(t, java)
	must(t, java.unlock())
	w.wantNoWriter(t, name, watchdog+time.Second)
	must(t, golang.unlock())
}

// longReaders has Go readers with leases far longer than Java's default.
func (w *world) longReaders(all cases) {
	const javaLease = 30 * time.Second
	for label, lease := range map[string]lock.Option{
		"fixed":   lock.FixedLease(5 * time.Minute),
		"renewed": lock.Lease(5 * time.Minute),
	} {
		all["a long read lease is restored,"+label] = func(t *testing.T) {
			name := nameFor(t)
			golang, java := w.inGo(t, read, name, lease), w.inJava(t, read, name)
			wantTry(t, golang, true)
			wantTry(t, java, true)
			time.Sleep(javaLease/3 + time.Second) // Java renews
			must(t, java.unlock())
			w.wantNoWriter(t, name, javaLease+time.Second)
			must(t, golang.held.Err())
		}
		all["a long read lease ends in time if cut off,"+label] = func(t *testing.T) {
			name := nameFor(t)
			client, kill := w.dialMortal(t)
			held := harness.Take(t.Context(), t, read.mutex(client, name, lease))
			kill()
			wantTry(t, w.inJava(t, read, name), true)
			select {
			case <-held.Context().Done():
			case <-time.After(time.Until(w.awaitCut(t, name, javaLease))):
				t.Fatal("the hold outlasts what Java left of the lock's TTL")
			}
		}
	}
}
