package conn

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

var (
	errUnvouched = errors.New("a replica that can be promoted is missing, and nobody confirms that this server is still the primary")
	errRivalled  = errors.New("the primary has just been replaced, and the old one may still grant locks")
)

// askConfirmation ends b with WAIT, which covers the writes of its own connection.
// It gives up early, so that a slow replica is not taken for a dead primary.
//
// WAIT counts any follower, even one that has attached since the last refresh. So
// the server then lists them.
func (c *Client) askConfirmation(b *batch) {
	limit := max(1, (min(c.config.Timeout, DefaultTimeout) / 6).Milliseconds())
	b.out = resp.AppendCommand(b.out, "WAIT", strconv.Itoa(b.replicas), strconv.FormatInt(limit, 10))
	switch b.listing = b.primary.Server.ListedBy; b.listing {
	case topology.ByInfo:
		b.out = resp.AppendCommand(b.out, "INFO", "replication")
	case topology.ByRole:
		b.out = resp.AppendCommand(b.out, "ROLE")
	}
}

// confirm returns nil if the writes of b, which was sent at that time, count.
func (c *Client) confirm(b *batch, sent time.Time) error {
	p, err := b.primary, b.acks.Err()
	if b.replicas > 0 {
		// A count that the user asked for is never given up.
		denied := c.config.Replicas == 0 && isDenial(b.acks)
		if denied != (p.Confirmation == Denied) {
			now := c.apply(topology.Wait{Generation: p.Generation, Denied: denied}).At(p.Addr)
			if now == nil || now.Generation != p.Generation {
				return fmt.Errorf("%w: the primary has been replaced", ErrUnconfirmed)
			}
			p = now
			c.requestRefresh() // which leaves notices with the replicas
		}
		if denied {
			c.warnOnce("WAIT is denied, so a failover can lose a lock", err)
			err = nil
		} else if err == nil {
			err = b.shortfall()
		}
	}
	if err == nil && !p.Counts(sent) {
		err = errUnvouched
	}
	if err == nil && p.IsRivalled(sent) {
		err = errRivalled
	}
	if err != nil {
		c.requestRefresh()
		return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
	}
	return nil
}

// shortfall returns nil if b's WAIT has counted enough of the replicas that it was for.
func (b *batch) shortfall() error {
	needed := b.replicas + b.primary.Unexpected(topology.ParseFollowers(b.followers))
	if b.acks.Int < int64(needed) {
		return fmt.Errorf("%d of %d answered in time", b.acks.Int, needed)
	}
	if err := b.followers.Err(); Transient(err) {
		return err
	}
	return nil
}

// isDenial reports whether a reply to WAIT says that it is not to be had here.
// A server that has just been demoted refuses it too, but that is a failure.
func isDenial(acks resp.Value) bool {
	return acks.Kind == resp.Failure && !Transient(acks.Err()) && proxyFailure(acks) == nil && !strings.Contains(acks.Str, "replica instances")
}
