package lock

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/resp"
)

// answer is the outcome of a request.
type answer struct {
	resp.Value
	sent     time.Time
	repeated bool // an earlier try may have run too
}

// ask sends a request until it is answered, or the retries are spent.
func (c *Client) ask(ctx context.Context, request func() *conn.Call) (answer, error) {
	return c.insist(ctx, c.mayRetry, func() *conn.Call {
		call := request()
		c.conn.Start(ctx, call)
		return call
	})
}

func (c *Client) mayRetry(failures int) bool { return failures <= c.retries }

// insist calls start again after each outage, for as long as again allows.
// Close cuts its pause short for one last try.
func (c *Client) insist(ctx context.Context, again func(failures int) bool, start func() *conn.Call) (a answer, err error) {
	for failures := 1; ctx.Err() == nil; failures++ {
		closed := c.open.Err() != nil
		call := start()
		if !call.Wait(ctx) {
			break
		}
		a.Value, a.sent, err = call.Reply, call.Sent, call.Err
		call.Free()
		if err == nil || !conn.Transient(err) {
			return a, err
		}
		a.repeated = a.repeated || !a.sent.IsZero() && conn.Code(err) == "" || conn.Code(err) == conn.Interrupted
		if closed || !again(failures) {
			return a, err
		}
		select {
		case <-time.After(retryPause(failures, a.sent)):
		case <-c.open.Done():
		case <-ctx.Done():
		}
	}
	return a, ctx.Err()
}

// retryPause spaces tries about 0.1, 0.4 and then 1.5 s apart. The time that
// the last one took counts, if it was sent.
func retryPause(failures int, sent time.Time) time.Duration {
	pause := jitter(min(100*time.Millisecond<<(2*min(failures-1, 2)), 1500*time.Millisecond))
	if !sent.IsZero() {
		pause -= time.Since(sent)
	}
	return pause
}

// jitter takes up to an eighth off d, so that clients fall out of step.
func jitter(d time.Duration) time.Duration { return d - rand.N(d/8+1) }
