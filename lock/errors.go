package lock

import (
	"errors"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock/internal/fault"
)

// Errors, for errors.Is.
var (
	// ErrBusy means that Redis said that another owner has the lock. An outage
	// that the client has noticed is never ErrBusy.
	ErrBusy = fault.ErrBusy

	// ErrUnavailable means that Redis is unreachable, that its replicas do not confirm,
	// or that it is in quarantine. Trying again may help. No error matches both
	// this and ErrBusy.
	ErrUnavailable = fault.ErrUnavailable

	// ErrLost means that the lock can no longer be trusted. The error also
	// matches the watchdog.Cause of that.
	ErrLost = fault.ErrLost

	// ErrRevoked is a loss by [Mutex.Revoke]. Its cause is watchdog.Deleted.
	ErrRevoked = fault.ErrRevoked

	// ErrNotHeld means that the hold was already unlocked or detached, or that
	// the holder given to [OnlyHolder] does not have the lock.
	ErrNotHeld = fault.ErrNotHeld

	// ErrTicket means that a ticket is used, expired, garbled or for another lock.
	ErrTicket = fault.ErrTicket

	// ErrDeadlock means that the caller would wait for a hold of its own.
	ErrDeadlock = fault.ErrDeadlock

	// ErrNotLock means that the name holds other data, which is left as it is,
	// or a semaphore with another number of permits.
	ErrNotLock = fault.ErrNotLock

	// ErrUnconfirmed means that replicas did not confirm a grant, so it was
	// undone. The error also matches ErrUnavailable.
	ErrUnconfirmed = conn.ErrUnconfirmed

	// ErrClosed means that the client was closed, or is shutting down.
	ErrClosed = conn.ErrClosed
)

// QuarantineError is inside an [ErrUnavailable] while grants are paused because
// Redis may have lost writes. It says why, and until when. See [Config.Quarantine].
type QuarantineError = conn.QuarantineError

var (
	errZeroClient = errors.New("holdfast: the Client is nil or zero; get one from Dial")
	errZeroMutex  = errors.New("holdfast: the Mutex is nil or zero; get one from a Client")
	errZeroHeld   = errors.New("holdfast: the Held is nil or zero; get one from Lock")
)
