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
