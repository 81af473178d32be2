package topology

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// world is a deployment whose primary p, with a minority of the members, is
// split from the rest. They then promote a replica. Before that, replicas may
// have stopped replicating.
type world struct {
	rand     *rand.Rand
	mode     Mode
	members  []string // in a cluster, the first is p
	minority int      // how many of them stay with p
	stops    map[string]time.Time
	tool     bool // a follower that cannot be promoted stays with p
	denied   bool // p refuses WAIT
	split    time.Time
	promoted time.Time
}

func newWorld(seed uint64) *world {
	r := rand.New(rand.NewPCG(seed, 0))
	w := &world{rand: r, mode: []Mode{Sentinel, Cluster}[r.IntN(2)], tool: r.IntN(3) == 0, denied: r.IntN(5) == 0, stops: map[string]time.Time{}}
	for i := range 3 + 2*r.IntN(2) {
		w.members = append(w.members, fmt.Sprint("m", i))
	}
	if w.minority = 1 + r.IntN(len(w.members)/2); w.mode == Cluster {
		w.members[0] = "p"
	}
	w.split = start.Add(w.upTo(15 * time.Second))
	w.promoted = w.split.Add(w.upTo(5 * time.Second))
	for i := range 1 + r.IntN(2) {
		w.stops[fmt.Sprint("r", i)] = earlier(w.split, start.Add(w.upTo(25*time.Second)))
	}
	return w
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.rand.Int64N(int64(d))) }

// followers returns those that acknowledge a write to p at t.
func (w *world) followers(t time.Time) (addrs []string) {
	for addr, stop := range w.stops {
		if t.Before(stop) {
			addrs = append(addrs, addr)
		}
	}
	if w.tool {
		addrs = append(addrs, "tool")
	}
	slices.Sort(addrs)
	return addrs
}

// report returns what a member on p's side, or p itself, says at t.
func (w *world) report(name string, t time.Time) Probe {
	r := Probe{Addr: name, At: t, Dialled: w.rand.IntN(2) == 0}
	if name == "p" {
		s := server("p", w.followers(t)...)
		if r.Server = &s; w.mode == Sentinel {
			return r
		}
	} else if w.rand.IntN(3) == 0 {
		r.Addr = fmt.Sprint("alias", w.rand.IntN(5))
	}
	s := Shard{Addr: "p", ID: "p", Epoch: 1, Healthy: true}
	for i := range len(w.stops) {
		addr, state := fmt.Sprint("r", i), Following
		if !t.Before(w.stops[addr]) {
			state = ReplicaState(w.rand.IntN(3)) // members are slow to notice
		}
		s.Replicas = append(s.Replicas, Replica{addr, addr, addr, state})
	}
	if w.mode == Cluster {
		s = owning(s, Slot("a"), Slot("a"))
	}
	r.Opinion = &Opinion{Author: name, Votes: true, Electorate: len(w.members), Known: w.members, Peers: w.members, Shards: []Shard{s}}
	return r
}

// stranger returns what a member of another deployment says. It names p's
// address as a sound primary with no replicas, or another with a higher epoch.
func (w *world) stranger(t time.Time) Probe {
	s := Shard{Addr: []string{"p", "elsewhere"}[w.rand.IntN(2)], ID: "theirs", Epoch: 99, Healthy: true}
	if w.mode == Cluster {
		s = owning(s, Slot("a"), Slot("a"))
	}
	author := fmt.Sprint("stranger", w.rand.IntN(5))
	return Probe{Addr: w.members[len(w.members)-1], At: t, Opinion: &Opinion{Author: author, Votes: true, Electorate: 1, Known: []string{"theirs"}, Shards: []Shard{s}}}
}

// delivery is a report on its way.
type delivery struct {
	Probe
	due time.Time
}

// However reports are duplicated, delayed, lost or mixed with a stranger's, the
// losing side counts no write that the winning side lacks, unless the quarantine
// that it would then keep covers that write.
func TestLosingSideOfASplitCountsNoWrite(t *testing.T) {
	var confirmed, vouched, refused int
	for seed := range uint64(200) {
		w := newWorld(seed)
		first := w.report(w.members[0], start.Add(w.upTo(20*time.Second))) // so some dial after the split
		c := newClient(t, w.mode, first.Addr)
		c.now = first.At
		c.take(first, Answered{})

		var queue []delivery
		var lastLost time.Time // the last write that counted, though a replica lacked it
		for ; c.now.Before(w.promoted.Add(15 * time.Second)); c.sleep(w.upTo(time.Second)) {
			reachable := w.members
			if !c.now.Before(w.split) {
				reachable = w.members[:w.minority]
			}
			for _, name := range append([]string{"p"}, reachable...) {
				r := w.report(name, c.now)
				for range w.rand.IntN(3) {
					queue = append(queue, delivery{r, c.now.Add(w.upTo(8*time.Second) * time.Duration(w.rand.IntN(4)/3))})
				}
			}
			queue = append(queue, delivery{w.stranger(c.now), c.now})
			w.rand.Shuffle(len(queue), func(i, j int) { queue[i], queue[j] = queue[j], queue[i] })
			queue = slices.DeleteFunc(queue, func(d delivery) bool {
				if !d.due.After(c.now) {
					c.probe(d.Probe, nil)
				}
				return !d.due.After(c.now)
			})
			c.take(Answered{})

			p := c.primary()
			if p.ID != "p" {
				t.Fatalf("seed %d: moved to a stranger to which the URL does not lead", seed)
			}
			if p.Seen.IsZero() {
				continue // there is no connection to write on
			}
			if w.denied {
				c.take(Wait{p.Generation, true})
				p = c.primary()
			}
			acks := w.followers(c.now)
			switch everyReplica := len(slices.DeleteFunc(slices.Clone(acks), func(a string) bool { return a == "tool" })) == len(w.stops); {
			case !w.denied && len(acks) < p.Confirm || !p.Counts(c.now):
				refused++
			case everyReplica:
				confirmed++
			case c.now.Sub(w.split) >= VouchFor:
				t.Fatalf("seed %d: a write counts %v after the split: %+v", seed, c.now.Sub(w.split), p)
			default:
				vouched, lastLost = vouched+1, c.now
			}
		}
		if lastLost.IsZero() {
			continue
		}

		// The split heals.
		heir := w.report(w.members[1], c.now)
		heir.Opinion.Author = "r0"
		heir.Opinion.Shards[0].Addr, heir.Opinion.Shards[0].ID, heir.Opinion.Shards[0].Epoch = "r0", "r0", 2
		c.take(heir)
		s := promoted("r0", server("p"))
		heir.Addr, heir.Server = "r0", &s
		if !c.probe(heir, nil) {
			t.Fatalf("seed %d: the new primary is not admitted", seed)
		}
		if _, until := c.view.Pause(c.primary(), lease, c.now); until.Before(c.now.Add(lease)) {
			t.Fatalf("seed %d: a write was lost, and there is no quarantine", seed)
		}
	}
	if min(confirmed, vouched, refused) < 100 {
		t.Errorf("%d writes were confirmed, %d vouched for and %d refused; want many of each", confirmed, vouched, refused)
	}
}
