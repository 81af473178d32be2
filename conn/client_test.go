package conn_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

func TestMain(m *testing.M) { redistest.Main(m) }

// echo gives each call its argument, and the size of the run that it was in.
var echo = conn.NewScript(`
local replies = {}
for i = 1, #KEYS do
  replies[i] = ARGV[i + 1] == 'fail' and {err = 'BAD call'} or {ARGV[i + 1], #KEYS}
end
return replies`)

func echoCall(c *conn.Client, text string) *conn.Call {
	call := c.NewCall(conn.Plain, echo, "key")
	call.Shared("echo")
	call.Arg(text)
	return call
}

func dial(t *testing.T) *conn.Client {
	t.Helper()
	return dialWith(t, conn.Config{}, redistest.StartMini(t).URL())
}

func dialWith(t *testing.T, config conn.Config, url string) *conn.Client {
	t.Helper()
	c, err := config.Dial(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestCallsShareARunAndFailAlone(t *testing.T) {
	c := dial(t)
	// The Tracked class has one connection, so calls sent from a receiver all
	// wait for the next batch.
	var calls []*conn.Call
	queued := make(chan struct{})
	c.Send(c.NewCommand(conn.Tracked, "key", "PING"), func(*conn.Call) {
		for _, text := range []string{"a", "fail", "unlike", "b"} {
			call := c.NewCall(conn.Tracked, echo, "key")
			call.Shared(strconv.FormatBool(text == "unlike"))
			call.Arg(text)
			c.Send(call, nil)
			calls = append(calls, call)
		}
		close(queued)
	})
	<-queued
	for _, call := range calls {
		call.Wait(t.Context())
	}
	a, bad, unlike, b := calls[0], calls[1], calls[2], calls[3]
	if a.Reply.At(0).Str != "a" || b.Reply.At(0).Str != "b" || b.Reply.At(1).Int != 3 || conn.Code(bad.Err) != "BAD" || unlike.Reply.At(1).Int != 1 {
		t.Errorf("got %v, %v, %v and %v", a.Reply, bad.Err, unlike.Reply, b.Reply)
	}
}

func TestAReplyReachesOnlyItsCaller(t *testing.T) {
	c := dial(t)
	var wg sync.WaitGroup
	for g := range 3 {
		wg.Go(func() {
			for i := range 300 {
				want := strconv.Itoa(1000*g + i)
				call := echoCall(c, want)
				ctx, cancel := context.WithTimeout(t.Context(), time.Duration(i)*2*time.Microsecond)
				c.Start(ctx, call)
				if !call.Wait(ctx) && i%2 == 0 {
					call.Wait(t.Context()) // the others are abandoned
				} else if ctx.Err() != nil {
					cancel()
					continue
				}
				cancel()
				if got := call.Reply.At(0).Str; call.Err == nil && got != want || call.Err != nil && !conn.Transient(call.Err) {
					t.Errorf("asked for %s, got %q, %v", want, got, call.Err)
				}
			}
		})
	}
	wg.Wait()
}
