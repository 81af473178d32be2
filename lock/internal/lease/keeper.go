package lease

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/lock/internal/wheel"
)

const (
	// maxSleep bounds how long a step of the wall clock goes unseen.
	maxSleep = 250 * time.Millisecond
	// minStep is the least step of the wall clock that is acted on.
	minStep = 10 * time.Millisecond
)

// Keeper owns all the leases of one client, and the one timer that drives them.
type Keeper struct {
	conn    *conn.Client
	retry   *retry.Policy
	id      string // how each of its fields begins
	clock   clock
	serials serials

	recordsAgainAt atomic.Int64 // see record.go

	mu sync.Mutex // guards the following fields, and those of each Lease
	// wheel has every lease that has started and not ended, set for its deadline or
	// earlier. alarm is set for the wheel's first timer or earlier.
	wheel    wheel.Wheel[*Lease]
	alarm    *time.Timer
	alarmAt  time.Duration
	wallLead time.Duration  // how far the wall clock was ahead of the monotonic one
	releases int            // that have begun and are not over
	strays   map[string]int // how many of those are of strays, by key
	closed   bool
	journal  journal
}

// NewKeeper returns a Keeper whose fields in Redis begin with id, which must be
// unique among all clients.
func NewKeeper(policy *retry.Policy, id string, observer Observer) *Keeper {
	k := &Keeper{conn: policy.Conn, retry: policy, id: id, alarmAt: never, strays: map[string]int{}}
	k.clock = clock{time.Now(), time.Time.UnixNano}
	k.serials.seed = maphash.MakeSeed()
	k.journal.events.Receive, k.journal.routine = observer.Observe, observer.Routine
	k.alarm = time.AfterFunc(never, k.turn)
	return k
}

// scheduleLocked has turn visit l at that time.
func (k *Keeper) scheduleLocked(l *Lease, at, now time.Duration) {
	k.wakeByLocked(k.wheel.Set(&l.timer, at, now), now)
}

func (k *Keeper) wakeByLocked(at, now time.Duration) {
	if at = min(at, now+maxSleep); at < k.alarmAt {
		k.alarmAt = at
		k.alarm.Reset(at - now)
	}
}

// chores is what one turn of the wheel must do after it has unlocked.
type chores struct{ tell, renew, release []*Lease }

// turn visits the leases that are due. Each turn has a goroutine of its own, and sets
// the alarm for the next before it sends anything. So no request can delay a loss.
func (k *Keeper) turn() {
	var todo chores
	k.mu.Lock()
	now := k.clock.now()
	if lead := now.wall - now.mono; (lead - k.wallLead).Abs() > minStep {
		// The machine slept, or its clock was set, so the wheel's times are out of date.
		k.wallLead = lead
		k.hurryLocked(now, func(string) bool { return true })
	}
	for _, l := range k.wheel.Due(now.mono) {
		l.visitLocked(now, &todo)
	}
	k.alarmAt = never
	if k.wheel.Len() > 0 {
		k.wakeByLocked(k.wheel.Next(now.mono+maxSleep), now.mono)
	}
	k.mu.Unlock()
	todo.do()
}

func (todo *chores) do() {
	for _, l := range todo.tell {
		_ = l.err() // which ends its Hold
	}
	for _, l := range todo.renew {
		l.renew()
	}
	for _, l := range todo.release {
		l.sendRelease()
	}
}

// Hurry renews now the leases whose keys are affected by a broken connection.
func (k *Keeper) Hurry(affected func(key string) bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.hurryLocked(k.clock.now(), affected)
}

func (k *Keeper) hurryLocked(now moment, affected func(key string) bool) {
	for _, l := range slices.Collect(k.wheel.All) {
		if l.ended != nil || !affected(l.terms.Key) {
			continue
		}
		if l.renewAt != never {
			l.renewAt, l.renewing = now.mono, false
		}
		l.scheduleLocked(now)
	}
}

// Close ends every Hold, and no lease starts afterwards. It releases no lease that is
// held, because its holder may still be running. Releases that are waiting to be
// retried get one last try.
func (k *Keeper) Close() {
	var todo chores
	k.mu.Lock()
	k.closed = true
	now := k.clock.now()
	for _, l := range slices.Collect(k.wheel.All) {
		if l.ended == nil {
			l.ended = conn.ErrClosed
			k.journal.closed(l)
			todo.tell = append(todo.tell, l)
		}
		l.visitLocked(now, &todo)
	}
	k.alarm.Stop()
	k.alarmAt = never
	k.mu.Unlock()
	todo.do()
}

// Holding reports whether a holder may still be at work under a name that Redis
// keeps for it.
func (k *Keeper) Holding() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	for l := range k.wheel.All {
		if !l.release.hasBegun() {
			return true
		}
	}
	return false
}

// Busy reports whether a release is under way, or an event is yet to be delivered.
func (k *Keeper) Busy() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.releases > 0 || k.journal.events.Busy()
}
