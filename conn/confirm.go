package conn

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

var errUnvouched = errors.New("a replica that can be promoted is missing, and nobody confirms that this server is still the primary")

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
		} else if err == nil && b.acks.Int < int64(b.replicas) {
			err = fmt.Errorf("%d of %d answered in time", b.acks.Int, b.replicas)
		}
	}
	if err == nil && !p.Counts(sent) {
		err = errUnvouched
	}
	if err != nil {
		c.requestRefresh()
		return fmt.Errorf("%w: %w", ErrUnconfirmed, err)
	}
	return nil
}

// isDenial reports whether a reply to WAIT says that it is not to be had here.
// A server that has just been demoted refuses it too, but that is a failure.
func isDenial(acks resp.Value) bool {
	return acks.Kind == resp.Failure && !Transient(acks.Err()) && proxyFailure(acks) == nil && !strings.Contains(acks.Str, "replica instances")
}
