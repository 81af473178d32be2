package lock

import (
	"errors"

	"github.com/holdfast/holdfast/lock/internal/group"
	"github.com/holdfast/holdfast/lock/internal/wait"
)

// All returns a lock that takes every member or none. The members may be of any
// kind, on any clients, and in any order; one that is repeated counts once. If
// one is lost, the whole hold is. Each keeps its own options, and the shortest
// [MaxWait] bounds the whole wait. It sorts them, so its first member is the first by name.
//
// A member that is an [Any] takes a name that no other member has, so All(b, Any(a, b))
// holds a and b. If there is no such name, the error is [ErrDeadlock]. It is also an error
// to repeat a name with other options, or to repeat a semaphore: for that, use [Weight].
func All(members ...*Mutex) *Mutex { return newGroup(group.All, members) }

// Any returns a lock that takes exactly one free member, chosen at random, such
// as a partition, a worker number or a device. [Held.Name] says which. If all are
// busy, it waits for whichever is freed first. Among many waiters in one
// client, a caller may overlook a free member for up to 0.1 s. An owner that has a
// member enters that one again. The shortest [MaxWait] bounds the whole wait.
func Any(members ...*Mutex) *Mutex { return newGroup(group.Any, members) }

// Quorum returns a lock that asks all its members at once, and is held while
// most of them are. Each must be on an independent server, and none may be a
// semaphore or a group. It has no fencing token. One waiter in each client polls
// for it, and the others queue behind that one.
func Quorum(members ...*Mutex) *Mutex { return newGroup(group.Quorum, members) }

func newGroup(combine func([]group.Member) (*group.Group, error), mutexes []*Mutex) *Mutex {
	if len(mutexes) == 0 {
		return &Mutex{err: errors.New("holdfast: a group of locks needs a member")}
	}
	members, maxWait := make([]group.Member, len(mutexes)), wait.Forever
	for i, m := range mutexes {
		if m == nil {
			return &Mutex{err: errors.New("holdfast: a member of a group of locks is nil")}
		}
		if err := m.unusable(); err != nil {
			return &Mutex{err: err}
		}
		members[i], maxWait = m.member(), min(maxWait, m.maxWait)
	}
	g, err := combine(members)
	if err != nil {
		return &Mutex{err: err}
	}
	first := *g.Members[0].Lock
	m := &Mutex{options: options{lock: first, maxWait: maxWait}, group: g}
	for _, member := range mutexes {
		if m.client == nil || member.lock.Client == first.Client {
			m.client = member.client
		}
	}
	return m
}
