package network

import (
	"strconv"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestLossOfALargeSetDelaysNoOtherLoss(t *testing.T) {
	redis := redistest.Start(t)
	a, b := harness.Dial(t, redis.URL()), harness.Dial(t, redis.URL())
	lease := lock.FixedLease(4 * time.Second)
	var members []*lock.Mutex
	for i := range 2000 {
		members = append(members, a.Mutex(strconv.Itoa(i), lease))
	}
	set := harness.Take(t.Context(), t, lock.All(members...)).Context()
	bystander := harness.Take(t.Context(), t, a.Mutex("bystander", lease)).Context()
	harness.Wait(t.Context(), b.Mutex("bystander")).Held(t)
	if bystander.Err() == nil {
		t.Error("the rival got in before the holder was told")
	}
	redistest.Receive(t, "the set's loss", set.Done())
}

func TestMaxWaitEndsAmidAStreamOfWakeups(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	p := proxy.Start(t, redis.Addr)
	harness.Take(t.Context(), t, harness.Dial(t, redis.URL()).Mutex("hot"))
	// Each try is held up until it has been overtaken by a message.
	tries := p.On(proxy.Request(acquire), func(pk *proxy.Packet) {
		_, _ = redis.Do("PUBLISH", harness.Channel("hot"), "0")
		proxy.Delay(20 * time.Millisecond)(pk)
	})
	waiter := harness.Wait(t.Context(), harness.Dial(t, p.URL()).Mutex("hot", lock.MaxWait(500*time.Millisecond)))
	harness.WantErr(t, waiter.Err(t), lock.ErrBusy)
	if tries.Hits() < 2 {
		t.Error("no try was overtaken, so nothing was tested")
	}
}

// A client that has just released lets another go first. If that one is done
// while the client's own try is still out, the client must not sleep a second.
func TestReleaseDuringATryIsNotMissedByAClientThatYields(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	p := proxy.Start(t, redis.Addr)
	a, b := harness.Dial(t, p.URL()), harness.Dial(t, redis.URL())
	for i := range 15 {
		name := strconv.Itoa(i)
		first := harness.Take(t.Context(), t, a.Mutex(name))
		local := harness.Wait(t.Context(), a.Mutex(name, lock.Lease(time.Minute))) // other terms, so the lease cannot pass to it
		remote := harness.Wait(t.Context(), b.Mutex(name))
		redistest.Eventually(t, "both clients subscribe", func() bool {
			return redis.Must(t, "PUBSUB", "NUMSUB", harness.Channel(name)).At(1).Int == 2
		})
		held := p.On(proxy.Request(proxy.Word("acquire")), proxy.Hold)
		harness.Release(t, first)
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
		harness.WantWithin(t, "the wait for a free lock", local.GrantedAt(t).Sub(released), 0, 800*time.Millisecond)
	}
}
