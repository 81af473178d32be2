// Queuedjob keeps a lock from the moment an API accepts a job until a worker has
// finished it. The lock travels through the queue as a ticket.
//
// A ticket works once. If a worker dies and the queue delivers the job again,
// Resume gives lock.ErrTicket. To retry such a job, take the lock with Lock and
// check whether the work is still to do. A ticket is no secret, since anyone who
// can write to Redis can take the lock anyway.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/holdfast/holdfast/lock"
)

func main() {
	ctx := context.Background()
	c, err := lock.Dial(ctx, cmp.Or(os.Getenv("HOLDFAST_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	queue := make(chan string, 1)
	enqueue := func(_, ticket string) error {
		queue <- ticket
		return nil
	}
	if err := submit(ctx, c, "ann", enqueue); err != nil {
		log.Panic(err)
	}
	fmt.Println("a second request:", submit(ctx, c, "ann", enqueue))

	err = finish(ctx, c, "ann", <-queue, func(context.Context) error {
		fmt.Println("the worker exports")
		return nil
	})
	if err != nil {
		log.Panic(err)
	}
}

// submit refuses a second export of an account while one is queued or running.
// Detach leaves the name taken for one more lease, so this lease is the longest
// that a job may wait in the queue.
func submit(ctx context.Context, c *lock.Client, account string, enqueue func(account, ticket string) error) error {
	m := c.Mutex("export:"+account, lock.Lease(10*time.Minute), lock.Note("queued"))
	h, err := m.TryLock(ctx)
	if err != nil {
		return err // lock.ErrBusy: an export is under way
	}
	ticket, err := h.Detach(ctx)
	if err != nil {
		return err // the lock is released
	}
	if err = enqueue(account, ticket); err != nil {
		// Take the ticket back. If the job was queued after all, only one of us gets it.
		if h, resumeErr := m.Resume(context.WithoutCancel(ctx), ticket); resumeErr == nil {
			_ = h.Unlock()
		}
	}
	return err
}

// finish runs in the worker, whose own lease applies from Resume on.
func finish(ctx context.Context, c *lock.Client, account, ticket string, export func(context.Context) error) (err error) {
	h, err := c.Mutex("export:"+account, lock.Note("running")).Resume(ctx, ticket)
	if err != nil {
		return err // lock.ErrTicket: delivered twice, or queued for too long
	}
	defer func() { err = cmp.Or(err, h.Unlock()) }() // which reports a loss
	return export(h.Context())
}
