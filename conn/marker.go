package conn

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

// MarkerKey is the key in which clients note since when they have known a
// primary. In a cluster, each primary's key starts with it.
const MarkerKey = "holdfast_leases:term"

// swapMarker sets the marker's fields to ARGV[4..6] if they are still ARGV[1..3].
//
// When memory is full, Redis rejects a script's HSET unless the script has already
// written. The HDEL deletes nothing, but counts as that first write.
const swapMarker = `
for i, field in ipairs({'term', 'since', 'state'}) do
  if (redis.call('HGET', KEYS[1], field) or '') ~= ARGV[i] then return 0 end
end
redis.call('HDEL', KEYS[1], '')
return redis.call('HSET', KEYS[1], 'term', ARGV[4], 'since', ARGV[5], 'state', ARGV[6])`

var stateNames = [...]string{term.Paused: "paused", term.Lifted: "lifted", term.Assumed: "assumed"}

// markerKey returns the key of the ith primary's marker, or "" if it has no slot
// to keep one in.
//
// A marker that has to change slots is lost, which can cost a pause. So its slot
// is the primary's first in a scattered order, which resharding seldom changes. It
// has the node's ID, so that it means nothing to a node to which its slot moves.
func (v *view) markerKey(i int) string {
	p := &v.Primaries[i]
	if v.Mode != Cluster {
		return MarkerKey
	}
	const tagsForAllSlots = 110_000
	for n := 0; n < tagsForAllSlots && v.Serves(p); n++ {
		if tag := strconv.Itoa(n); v.Owner(tag) == i && !slices.Contains(p.Leaving, Slot(tag)) {
			return MarkerKey + ":" + p.ID + ":{" + tag + "}"
		}
	}
	return ""
}

// storedMarker is a marker as a server has it.
type storedMarker struct {
	term, since, state string // all empty if there is none
	now                int64  // the server's clock just afterwards, in Unix milliseconds
}

func readMarker(key string) []command { return []command{{"HGETALL", key}, {"TIME"}} }

// parseMarker reads the replies to readMarker's commands.
func parseMarker(replies []resp.Value) (storedMarker, error) {
	hash, clock := replies[0], replies[1]
	if err := cmp.Or(hash.Err(), clock.Err()); err != nil {
		return storedMarker{}, err
	}
	seconds, err1 := strconv.ParseInt(clock.At(0).Str, 10, 64)
	micros, err2 := strconv.ParseInt(clock.At(1).Str, 10, 64)
	return storedMarker{hash.Field("term").Str, hash.Field("since").Str, hash.Field("state").Str, seconds*1000 + micros/1000}, errors.Join(err1, err2)
}

// decode returns the marker. One that cannot be read is taken for another term's.
func (m storedMarker) decode() term.Marker {
	if m.term+m.since+m.state == "" {
		return term.Marker{}
	}
	words, state := strings.Fields(m.term), slices.Index(stateNames[:], m.state)
	if len(words) != 4 || state <= 0 {
		return term.Marker{State: term.Paused}
	}
	offset, err1 := strconv.ParseInt(words[2], 10, 64)
	epoch, err2 := strconv.ParseInt(words[3], 10, 64)
	since, err3 := strconv.ParseInt(m.since, 10, 64)
	if errors.Join(err1, err2, err3) != nil {
		return term.Marker{State: term.Paused}
	}
	t := term.Term{RunID: words[0], PrevReplID: words[1], PrevOffset: offset, Epoch: epoch}
	if t.PrevReplID == "-" {
		t.PrevReplID = ""
	}
	return term.Marker{Term: t, Age: time.Duration(m.now-since) * time.Millisecond, State: term.State(state)}
}

// replace returns the commands that put next in m's place unless another client
// has been quicker, and then read the marker again. It is dated by m's reading of
// the clock, which came after the authority's answer.
func (m storedMarker) replace(key string, next term.Marker) []command {
	t := next.Term
	name := fmt.Sprintf("%s %s %d %d", t.RunID, cmp.Or(t.PrevReplID, "-"), t.PrevOffset, t.Epoch)
	since := strconv.FormatInt(m.now-next.Age.Milliseconds(), 10)
	swap := command{"EVAL", swapMarker, "1", key, m.term, m.since, m.state, name, since, stateNames[next.State]}
	return append([]command{swap}, readMarker(key)...)
}

// info returns a reply to INFO, which is empty if that was refused.
func info(reply resp.Value) topology.Info {
	if reply.Kind == resp.Failure {
		return ""
	}
	return topology.Info(reply.Str)
}
