package script

import (
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
)

// How the names of a lock's other keys and its channels begin, or end.
const (
	mutexChannel   = "redisson_lock__channel:"
	rwChannel      = "redisson_rwlock:"
	counterKey     = "redisson_lock_token:"
	queueKey       = "redisson_lock_queue:"
	deadlinesKey   = "redisson_lock_timeout:"
	javaWaitsKey   = "holdfast_lock_waits:"
	writerMarkKey  = "holdfast_rwlock_writer:"
	readersMarkKey = "holdfast_rwlock_readers:"
	sweepMarkKey   = "holdfast_sweep:"
	waitListKey    = "holdfast_waiters:"
	frontStateKey  = "holdfast_front:"
	recordKey      = "holdfast_leases:"

	timeoutSuffix = ":rwlock_timeout:1"
	noteSuffix    = ":holdfast_note"
	writerSuffix  = ":write"
)

// The signs that mark a holder's serial number. See lua/lib/marks.lua.
const (
	revokedSign  = "-"
	finishedSign = "+"
)

// braces returns what goes around key to put another name in its slot.
func braces(key string) (left, right string) {
	if strings.Contains(key, "{") {
		return "", ""
	}
	return "{", "}"
}

// related returns the name of a key or channel that belongs with the lock at key.
func related(prefix, key string) string {
	left, right := braces(key)
	return prefix + left + key + right
}

// Slots is how many slots a cluster has, and so how many eviction records there can be.
const Slots = 16384

// slotTags has, for each slot, the least number whose digits hash to it.
var slotTags = sync.OnceValue(func() *[Slots]int32 {
	var tags [Slots]int32
	for n, missing := int32(1), len(tags); missing > 0; n++ {
		if slot := conn.Slot(strconv.Itoa(int(n))); tags[slot] == 0 {
			tags[slot] = n
			missing--
		}
	}
	return &tags
})

// ID names one hold: "host/pid/random:" and a serial number, or Redisson's
// "uuid:" and a thread.
type ID struct {
	Client string
	Serial uint64
}

func (id ID) String() string { return id.Client + strconv.FormatUint(id.Serial, 10) }

// Field returns the field of id's hold in a lock's Hash.
func (k *Kind) Field(id ID) string { return id.String() + k.suffix }

// LockChannel returns where releases of the lock at key are announced.
func (k *Kind) LockChannel(key string) string { return related(k.channel, key) }

// PlaceChannel returns where a client hears from the wait list of the lock at key.
// place is its [Request.Place].
func PlaceChannel(key, place string) string { return related(waitListKey, key) + ":" + place }

// The messages on a [PlaceChannel].
const (
	CallAsk   = "ask"   // the client may ask, and the lock may be free
	CallFront = "front" // the client may ask, but the lock has just been taken
	CallNext  = "next"  // the client is just behind those who may ask, or nearer
)

// ListTTL is how long a wait list lasts after the last try that used it.
const ListTTL = 5 * time.Minute

// recordOf returns the key of the eviction record of a cluster slot.
func recordOf(slot int) string { return recordKey + "{" + strconv.Itoa(int(slotTags()[slot])) + "}" }

// FairChannel returns where the fair waiter id hears that it may have the lock at key.
func FairChannel(key string, id ID) string { return related(mutexChannel, key) + ":" + id.String() }
