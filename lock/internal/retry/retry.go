// Package retry sends a request again during an outage. That is safe because every
// script can run twice: see package script.
package retry

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
)

// Policy says how one client retries.
type Policy struct {
	Conn    *conn.Client
	Retries int
	Closed  <-chan struct{} // once this is closed, a try that fails is the last
}

// Reply is the last try of a request.
type Reply struct {
	*conn.Call
	Repeated bool // an earlier try may have run too
}

type listenerKey struct{}

// WithListener returns a context under which Do tells listen of each failure that it will
// retry. It is for a request that others wait for, and may give up on before it ends.
func WithListener(ctx context.Context, listen func(error)) context.Context {
	return context.WithValue(ctx, listenerKey{}, listen)
}

// Do sends the calls that build makes until one is answered or the retries are
// spent, and returns the last. Its own error is not nil only if ctx ended first.
func (p *Policy) Do(ctx context.Context, build func() *conn.Call) (Reply, error) {
	var outage error
	for failures, repeated := 1, false; ctx.Err() == nil; failures++ {
		call := build()
		p.Conn.Start(ctx, call)
		if !call.Wait(ctx) {
			break
		}
		if !conn.Transient(call.Err) || failures > p.Retries || p.IsClosed() {
			return Reply{call, repeated}, nil
		}
		outage, repeated = call.Err, repeated || MayHaveRun(call)
		if listen, ok := ctx.Value(listenerKey{}).(func(error)); ok {
			listen(outage)
		}
		select {
		case <-time.After(Pause(failures, Took(call))):
		case <-p.Closed:
		case <-ctx.Done():
		}
	}
	return Reply{}, fault.Interrupted(ctx, outage)
}

// IsClosed reports whether Closed is.
func (p *Policy) IsClosed() bool {
	select {
	case <-p.Closed:
		return true
	default:
		return false
	}
}

// Grace is how long to wait for something that is usually quick, and that the
// caller can do without.
func (p *Policy) Grace() time.Duration { return min(p.Conn.Timeout(), conn.DefaultTimeout) / 10 }

// Pause returns how long to wait after so many failures in a row, so that tries
// begin about 0.1, 0.4 and then 1.5 s apart. The last one took that long.
func Pause(failures int, took time.Duration) time.Duration {
	pause := min(100*time.Millisecond<<(2*min(failures-1, 2)), 1500*time.Millisecond)
	return max(0, pause-rand.N(pause/8)-took) // the random part keeps clients out of step
}

// Took returns how long a call that has ended was in flight.
func Took(call *conn.Call) time.Duration {
	if call.Sent.IsZero() {
		return 0
	}
	return time.Since(call.Sent)
}

// MayHaveRun reports whether a call that failed may have changed something.
func MayHaveRun(call *conn.Call) bool {
	code := conn.Code(call.Err)
	return !call.Sent.IsZero() && code == "" || code == conn.Interrupted
}
