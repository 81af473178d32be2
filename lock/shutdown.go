package lock

import (
	"context"
)

// Shutdown fails all waiters, goes on renewing until every holder has unlocked,
// and then closes the client. If ctx ends first, it ends every hold as Close
// does, and returns ctx's error at once.
func (c *Client) Shutdown(ctx context.Context) error {
	if !c.dialled() {
		return errZeroClient
	}
	err := c.core.Drain(ctx)
	select {
	case <-c.core.Close():
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close fails all waiters and ends every hold's context, with [ErrClosed]. It
// gives releases that are under way one timeout to finish. Locks still held are
// left to run out, since their code may still be running. For a client from
// Dial, it returns nil.
func (c *Client) Close() error {
	if !c.dialled() {
		return errZeroClient
	}
	<-c.core.Close()
	return nil
}
