package faults

import (
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/proxy"
	"github.com/holdfast/holdfast/internal/redistest"
	"github.com/holdfast/holdfast/internal/redistest/locktest"
	"github.com/holdfast/holdfast/lock"
)

func TestLossOfALargeSetDelaysNoOtherLoss(t *testing.T) {
	redis := redistest.Start(t)
	a, b := locktest.Dial(t, redis.URL()), locktest.Dial(t, redis.URL())
	lease := lock.FixedLease(4 * time.Second)
	var members []*lock.Mutex
	for i := range 2000 {
		members = append(members, a.Mutex(strconv.Itoa(i), lease))
	}
	set := locktest.Take(t.Context(), t, lock.All(members...)).Context()
	bystander := locktest.Take(t.Context(), t, a.Mutex("bystander", lease)).Context()
	locktest.Wait(t.Context(), b.Mutex("bystander")).Held(t)
	if bystander.Err() == nil {
		t.Error("the rival got in before the holder was told")
	}
	redistest.Receive(t, "the set's loss", set.Done())
}

func TestMaxWaitEndsAmidAStreamOfWakeups(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	p := proxy.Start(t, redis.Addr)
	locktest.Take(t.Context(), t, locktest.Dial(t, redis.URL()).Mutex("hot"))
	// Each try is held up until it has been overtaken by a message.
	p.On(proxy.Request(proxy.Word("acquire")), func(pk *proxy.Packet) {
		_, _ = redis.Do("PUBLISH", locktest.Channel("hot"), "0")
		proxy.Delay(20 * time.Millisecond)(pk)
	})
	waiter := locktest.Wait(t.Context(), locktest.Dial(t, p.URL()).Mutex("hot", lock.MaxWait(500*time.Millisecond)))
	locktest.WantErr(t, waiter.Err(t), lock.ErrBusy)
}

// A client that has just released lets another go first. If that one is done
// while the client's own try is still out, the client must not sleep a second.
func TestReleaseDuringATryIsNotMissedByAClientThatYields(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	p := proxy.Start(t, redis.Addr)
	a, b := locktest.Dial(t, p.URL()), locktest.Dial(t, redis.URL())
	for i := range 15 {
		name := strconv.Itoa(i)
		first := locktest.Take(t.Context(), t, a.Mutex(name))
		local, remote := locktest.Wait(t.Context(), a.Mutex(name)), locktest.Wait(t.Context(), b.Mutex(name))
		redistest.Eventually(t, "both clients subscribe", func() bool {
			return redis.Must(t, "PUBSUB", "NUMSUB", locktest.Channel(name)).At(1).Int == 2
		})
		held := p.On(proxy.Request(proxy.Word("acquire")), proxy.Hold)
		locktest.Release(t, first)
		second := remote.Held(t)

		var released time.Time
		done := make(chan struct{})
		p.Once(proxy.ReplyTo(proxy.Word("acquire")), func(*proxy.Packet) {
			_ = second.Unlock()
			released = time.Now()
			close(done)
		})
		held.Remove()
		redistest.Receive(t, "the other client's release", done)
		locktest.WantWithin(t, "the wait for a free lock", local.GrantedAt(t).Sub(released), 0, 800*time.Millisecond)
	}
}
