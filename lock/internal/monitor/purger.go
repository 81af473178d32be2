package monitor

import (
	"context"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/script"
)

const (
	// A purge begins with sample records. Each entry that it removes pays for as many more,
	// so it goes through them all after a large crash, and stops at once otherwise. The entry
	// pays for the next purge too, since a crashed client's leases do not all end at once.
	sample = 16
	// purgeBatch is how many records it looks at in one round trip.
	purgeBatch = 256
	// maxPurgePages bounds one purge, whatever the server replies.
	maxPurgePages = 4 * script.Slots
	// The pause between purges doubles, from the least to the most, while they find nothing.
	minPurgePause, maxPurgePause = time.Second, time.Minute
)

// purger removes the entries that crashed holders have left in eviction records. Those have
// no TTL, and a grant cleans only the record of its own slot. It works only while the client
// takes locks, and has no timer.
type purger struct {
	conn  *conn.Client
	began time.Time

	dueAt   atomic.Int64 // as a time.Duration since began
	running atomic.Bool

	// Only the running purge uses these.
	pause       time.Duration
	lastRemoved int
}

func (p *purger) init(c *conn.Client) {
	p.conn, p.began, p.pause = c, time.Now(), minPurgePause
	p.dueAt.Store(int64(minPurgePause))
}

func (p *purger) granted(key string) {
	if !p.conn.Evicts(key) || time.Since(p.began) < time.Duration(p.dueAt.Load()) || p.running.Swap(true) {
		return
	}
	go func() {
		defer p.running.Store(false)
		p.lastRemoved = p.purge()
		if p.pause = min(2*p.pause, maxPurgePause); p.lastRemoved > 0 {
			p.pause = minPurgePause
		}
		p.dueAt.Store(int64(time.Since(p.began) + p.pause))
	}()
}

// page is a part of one slot's record.
type page struct {
	slot   int
	cursor string
}

// purge goes through the records from a random slot on, and returns how many entries went.
func (p *purger) purge() (removed int) {
	var pages []page
	first, slots, read := rand.N(script.Slots), 0, 0
	for read < maxPurgePages {
		for ; slots < min(sample*(1+p.lastRemoved+removed), script.Slots) && len(pages) < purgeBatch; slots++ {
			pages = append(pages, page{(first + slots) % script.Slots, script.FirstCursor})
		}
		if len(pages) == 0 {
			break
		}
		read += len(pages)
		var n int
		pages, n = p.purgePages(pages)
		removed += n
	}
	return removed
}

// purgePages purges some pages at once, and returns those that follow them. A page that
// fails is skipped, since a later purge does as well.
func (p *purger) purgePages(pages []page) (following []page, removed int) {
	calls := make([]*conn.Call, len(pages))
	for i, page := range pages {
		calls[i] = script.Purge(p.conn, page.slot, page.cursor)
		p.conn.Send(calls[i], nil)
	}
	for i, call := range calls {
		call.Wait(context.Background()) // a call always ends within the client's timeout
		cursor, n := script.ParsePurge(call)
		if removed += n; cursor != "" {
			following = append(following, page{pages[i].slot, cursor})
		}
		call.Free()
	}
	return following, removed
}
