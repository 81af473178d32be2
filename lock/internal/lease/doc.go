// Package lease is the safety kernel: the only package that can make a [Hold].
//
// A lease is one field in a lock's Hash, with the time until which it may be relied
// on. A Hold is one caller's use of a lease. The package keeps four rules:
//
//  1. A lease starts only from a grant that counts, and is timed from the moment
//     that the request was sent. See claim.try and Lease.start.
//  2. Its deadline moves only on a renewal that counts, and never once it has
//     passed. See Lease.confirm and Lease.update.
//  3. It has at most one live Hold, which ends by the deadline. See Lease.pass,
//     Lease.update and Keeper.turn.
//  4. A Hold ends before its lease is released or handed on. Both need the [Baton],
//     which only Hold.finish makes, and which works once.
//
// A request counts if package conn ends its call with no error. Redis then keeps the
// field until after the deadline, or else nobody is granted the lock before then. So
// two Holds of a mutex are never live at once.
//
// A [Waiter] chooses when to ask, and an observer hears what happened. Neither ever
// sees a Hold, and the timer waits for neither. If they are wrong, Lock can be slow
// or stuck, or a hold can end early, but no rule breaks.
//
// Everything here is safe for concurrent use. One mutex, Keeper.mu, guards all of a
// client's leases. It is never held during I/O or a call to another layer.
package lease
