package inspect

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
	"github.com/holdfast/holdfast/lock/internal/retry"
	"github.com/holdfast/holdfast/lock/internal/script"
	"github.com/holdfast/holdfast/lock/internal/single"
)

const (
	// How long a look lasts if nothing is reported: where Redis reports every change,
	// where it may miss some, and where it reports none.
	trackedPoll   = 30 * time.Second
	poll          = time.Second
	untrackedPoll = 80 * time.Millisecond
	// After lookBurst looks in quick succession, each waits for lookPause, so that many
	// changes to a busy lock share one.
	lookPause = 10 * time.Millisecond
	lookBurst = 5
)

// pacer spaces looks out. It is the time of the last, were they evenly spaced.
type pacer struct{ last time.Time }

// next returns when the next look may begin.
func (p *pacer) next() time.Time {
	if earliest := time.Now().Add(-lookBurst * lookPause); p.last.Before(earliest) {
		p.last = earliest
	}
	p.last = p.last.Add(lookPause)
	return p.last
}

// lookout looks at one lock for all of a client's callers who observe it. It reads on
// goroutines of its own, so no caller's context or code can hold up the others.
type lookout struct {
	lock *single.Lock
	ctx  context.Context // ends when the last caller has left

	mu      sync.Mutex               // guards the following fields
	callers map[chan<- struct{}]bool // each is told of changes
	pace    pacer
	latest  *look // nil unless it began after the last change, and after every caller came
}

// look is one reading of a lock.
type look struct {
	lock     *single.Lock
	hasBegun bool                  // lookout.mu guards it
	outage   atomic.Pointer[error] // the last failure that was retried
	view     outcome[view]
	// status is read when it is first wanted. Most changes to a key are renewals, for which
	// no note is worth reading.
	status     outcome[Status]
	statusOnce sync.Once
}

// view is what the lock's own key shows.
type view struct {
	script.Snapshot
	summary Status
	until   time.Time // when to look again if nothing is reported
}

// outcome is the result of a read, once done is closed.
type outcome[V any] struct {
	done  chan struct{}
	value V
	err   error
}

// wait returns the outcome of one of k's reads, unless ctx ends first or the server is known
// to be away. The read itself goes on.
func (o *outcome[V]) wait(ctx context.Context, k *look) (none V, _ error) {
	for {
		select {
		case <-o.done:
			return o.value, o.err
		case <-ctx.Done():
		case <-time.After(poll):
		}
		isAway := k.lock.Client.Conn.Unreachable(k.lock.Key) > 0
		var outage error
		if retried := k.outage.Load(); retried != nil {
			outage = *retried
		} else if isAway {
			outage = conn.ErrNoAnswer
		}
		if isAway || ctx.Err() != nil {
			return none, fault.Interrupted(ctx, outage)
		}
	}
}

// reading returns the context for k's reads.
func (k *look) reading(ctx context.Context) context.Context {
	return retry.WithListener(ctx, func(err error) { k.outage.Store(&err) })
}

// joinLookout returns l's lookout, which signals changed until leave is called.
func joinLookout(l *single.Lock, changed chan<- struct{}) (_ *lookout, leave func()) {
	type name struct {
		key   string
		lease time.Duration // which a quarantine's end depends on
	}
	o, unshare := single.Share(l.Client, name{l.Key, l.Length}, func() (*lookout, func()) {
		ctx, cancel := context.WithCancel(context.Background())
		o := &lookout{lock: l, ctx: ctx, callers: map[chan<- struct{}]bool{}}
		l.Client.Awaited.Add(l.Key, o)
		return o, func() {
			cancel()
			l.Client.Awaited.Remove(l.Key, o)
		}
	})
	o.mu.Lock()
	defer o.mu.Unlock()
	o.callers[changed] = true
	o.forgetLocked()
	return o, func() {
		defer unshare()
		o.mu.Lock()
		defer o.mu.Unlock()
		delete(o.callers, changed)
	}
}

// forgetLocked keeps what has been read so far from being used again.
func (o *lookout) forgetLocked() {
	if o.latest != nil && o.latest.hasBegun {
		o.latest = nil
	}
}

// KeyChanged implements track.Observer.
func (o *lookout) KeyChanged() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.forgetLocked()
	for changed := range o.callers {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
}

// look returns the latest look, and starts one if that is out of date.
func (o *lookout) look() *look {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.latest == nil || o.latest.isOver() {
		k := &look{lock: o.lock}
		k.view.done, k.status.done = make(chan struct{}), make(chan struct{})
		o.latest = k
		time.AfterFunc(time.Until(o.pace.next()), func() {
			o.mu.Lock()
			k.hasBegun = true
			o.mu.Unlock()
			k.view.value, k.view.err = o.readView(k.reading(o.ctx))
			close(k.view.done)
		})
	}
	return o.latest
}

func (k *look) isOver() bool {
	select {
	case <-k.view.done:
		return !time.Now().Before(k.view.value.until)
	default:
		return false
	}
}

// readView reads the lock's key. Redis may be slow to report that a key ran out, and
// reports nothing when one of several holders does.
func (o *lookout) readView(ctx context.Context) (view, error) {
	l := o.lock
	// The probe goes first, so that any change after the read is reported.
	tracking := make(chan bool, 1)
	l.Client.Awaited.Probe(l.Key, func(call *conn.Call) { tracking <- call.Err == nil && call.Tracking })
	isTracked := <-tracking
	s, err := readKey(ctx, l)
	lasts := trackedPoll
	switch {
	case err != nil:
		lasts = poll
	case !isTracked:
		lasts = untrackedPoll
	case s.Shared() || s.Evicted:
		lasts = poll
	}
	if s.Mode != "" && s.TTL >= 0 {
		lasts = min(lasts, s.TTL+time.Millisecond)
	}
	if kind := s.Sweeper(); err == nil && kind != nil {
		terms := l.Terms
		terms.Kind = kind
		l.Client.Monitor.Sweep(&terms)
	}
	return view{s, summarize(&s), time.Now().Add(lasts)}, err
}

// status returns the lock's whole status, as of the latest look or later.
func (o *lookout) status(ctx context.Context) (Status, error) {
	k := o.look()
	k.statusOnce.Do(func() {
		go func() {
			defer close(k.status.done)
			<-k.view.done
			if _, k.status.value, k.status.err = read(k.reading(o.ctx), o.lock); k.status.err != nil {
				o.mu.Lock()
				defer o.mu.Unlock()
				o.forgetLocked() // so that the next caller tries again
			}
		}()
	})
	return k.status.wait(ctx, k)
}
