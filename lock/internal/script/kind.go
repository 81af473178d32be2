package script

import (
	"strings"
	"sync/atomic"
	"time"
)

// Mode says how a name is held.
type Mode string

// The modes.
const (
	ModeMutex     Mode = "mutex"
	ModeRead      Mode = "read"
	ModeWrite     Mode = "write"
	ModeSemaphore Mode = "semaphore"
)

// Kind is a kind of lock: its scripts, and what other packages may assume of them.
type Kind struct {
	Mode Mode
	// Shared means that a grant may leave room for more holders.
	Shared bool
	// Registers means that a refused waiter leaves a trace, which a release removes.
	Registers bool
	// Ordered means that each waiter has its own place in Redis and its own channel.
	Ordered bool
	// Listed means that clients wait for it in the lock's wait list. If it is also
	// Ordered, only its first waiter does, and under its own ID.
	Listed bool
	// Bare means that the lock is free whenever its key is absent, and that any
	// waiter may have it. So a waiter need only watch the key, and a lease may
	// pass to one in the same client.
	Bare bool
	// Poll is the longest that a waiter goes without asking, unless the server
	// reports changes: a lock that is deleted or runs out announces nothing.
	Poll time.Duration
	// Trust, if set, is the TTL to which others may cut a longer lease at any time.
	Trust time.Duration

	channel  string // how its name begins
	suffix   string // of a holder's field
	files    files
	programs [operations][variants]atomic.Pointer[program] // linked at first need
}

// files names the Lua of the operations that differ between kinds.
type files struct{ acquire, listed, resume, renew, count, check, release, revoke, sweep string }

// The kinds.
var (
	Mutex = &Kind{
		Mode: ModeMutex, Bare: true, Poll: time.Second, Listed: true, channel: mutexChannel,
		files: files{
			acquire: "mutex/acquire", listed: "list/acquire", resume: "mutex/resume", renew: "any/renew",
			count: "any/count", check: "any/check", release: "mutex/release", revoke: "any/revoke",
		},
	}
	// Each poll renews a fair waiter's place, which lasts for 5 s.
	Fair = &Kind{
		Mode: ModeMutex, Listed: true, Registers: true, Ordered: true, Poll: 1500 * time.Millisecond, channel: mutexChannel,
		files: files{
			acquire: "fair/acquire", listed: "fair/listed", resume: "fair/resume", renew: "any/renew",
			count: "any/count", check: "any/check", release: "fair/release", revoke: "any/revoke",
		},
	}
	// Redisson's readers may set every reader's TTL to their own lease.
	Read = &Kind{
		Mode: ModeRead, Shared: true, Registers: true, Poll: time.Second, Trust: 30 * time.Second, channel: rwChannel,
		files: files{
			acquire: "read/acquire", renew: "read/renew", count: "any/count", check: "read/check",
			release: "read/release", revoke: "read/revoke", sweep: "read/sweep",
		},
	}
	Write = &Kind{
		Mode: ModeWrite, Registers: true, Poll: time.Second, Listed: true, channel: rwChannel, suffix: writerSuffix,
		files: files{
			acquire: "write/acquire", listed: "list/acquire", renew: "any/renew", count: "any/count",
			check: "any/check", release: "write/release", revoke: "any/revoke", sweep: "read/sweep",
		},
	}
	Semaphore = &Kind{
		Mode: ModeSemaphore, Shared: true, Poll: time.Second, Listed: true, channel: mutexChannel,
		files: files{
			acquire: "semaphore/acquire", listed: "list/acquire", renew: "semaphore/renew", count: "semaphore/count",
			check: "semaphore/check", release: "semaphore/release", revoke: "semaphore/revoke", sweep: "semaphore/sweep",
		},
	}
)

// MaxWeight bounds [Request.Weight]. Each permit is a field, and Redis does nothing
// else while a script goes through them.
const MaxWeight = 10_000

// Detachable reports whether a hold can move to another process.
func (k *Kind) Detachable() bool { return k.Mode == ModeMutex }

// Votes reports whether holds on most of several servers make a hold. Permits
// do not: each server could give its own to different holders.
func (k *Kind) Votes() bool { return k.Mode != ModeSemaphore }

// Nesting is what becomes of an acquire by a caller that holds the same name.
type Nesting uint8

// The ways of nesting.
const (
	Deadlocks Nesting = iota // it would wait for its own hold
	Competes                 // it is like any other caller's
	Joins                    // it enters at once, if [Request.Other] names the outer hold
)

// Inside says how an acquire of kind k goes inside a hold of kind outer. Only
// the owner of a write hold may read inside it.
func (k *Kind) Inside(outer *Kind, sameOwner bool, permits int) Nesting {
	switch {
	case k == Read && (outer == Read || outer == Write && sameOwner):
		return Joins
	case k == Semaphore && outer == Semaphore && permits > 1:
		return Competes
	}
	return Deadlocks
}

type operation uint8

const (
	acquire operation = iota
	listedAcquire
	leave
	resume
	replace
	renew
	detach
	count
	check
	release
	revoke
	sweep
	status
	force
	untrack
	purge
	operations
)

// variant is a set of additions to an operation.
type variant uint8

const (
	noted variant = 1 << iota
	recorded
	fenced
	variants
)

// recipe is an operation's name, and its Lua files with each addition.
type recipe struct{ name, base, noted, recorded, fenced string }

func (r recipe) files(v variant) []string {
	names := strings.Fields(r.base)
	for i, file := range []string{r.noted, r.recorded, r.fenced} {
		if file != "" && v&(1<<i) != 0 {
			names = append(names, file)
		}
	}
	return names
}

func (k *Kind) recipe(op operation) recipe {
	switch op {
	case acquire:
		return recipe{"acquire", k.files.acquire, "note/acquire", "record/acquire", "any/fenced"}
	case listedAcquire:
		return recipe{"acquire", k.files.acquire + " " + k.files.listed, "note/acquire", "record/acquire", "any/fenced"}
	case leave:
		return recipe{name: "leave", base: "list/leave"}
	case purge:
		return recipe{name: "purge", base: "record/purge"}
	case resume:
		return recipe{"resume", k.files.resume, "note/acquire", "record/hold", "any/fenced"}
	case replace:
		return recipe{"replace", "mutex/replace", "", "record/hold", "any/fenced"}
	case renew:
		return recipe{"renew", k.files.renew, "note/renew", "record/hold", ""}
	case detach:
		return recipe{"detach", "mutex/detach", "note/renew", "record/hold", ""}
	case count:
		return recipe{name: "count", base: k.files.count}
	case check:
		return recipe{name: "check", base: k.files.check}
	case release:
		return recipe{"release", k.files.release, "note/release", "record/release", ""}
	case revoke:
		return recipe{name: "revoke", base: k.files.revoke}
	case sweep:
		return recipe{name: "sweep", base: k.files.sweep, recorded: "record/entries"}
	case status:
		return recipe{name: "status", base: "any/status", recorded: "record/status"}
	case untrack:
		return recipe{name: "untrack", base: "any/untrack"}
	default:
		return recipe{name: "force", base: "any/force", recorded: "record/force"}
	}
}

func (k *Kind) program(op operation, v variant) *program {
	if p := k.programs[op][v].Load(); p != nil {
		return p
	}
	r := k.recipe(op)
	p := link(r.files(v))
	if p.operation = r.name; r.name == "acquire" && v&fenced != 0 {
		p.operation = "fenced"
	}
	k.programs[op][v].Store(p)
	return p
}
