package topology

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

const lease = 10 * time.Second

// client feeds reports to a view, as package conn does.
type client struct {
	*testing.T
	view *View
	now  time.Time
}

func newClient(t *testing.T, mode Mode, seeds ...string) *client {
	if mode != Sentinel {
		mode = ""
	}
	return &client{t, &View{Mode: mode, Settings: Settings{Seeds: seeds, Quarantine: 30 * time.Second}}, start}
}

func (c *client) take(reports ...Report) { c.view = Next(c.view, c.now, reports...) }
func (c *client) sleep(d time.Duration)  { c.now = c.now.Add(d) }
func (c *client) primary() *Primary      { return &c.view.Primaries[c.view.Owner("a")] }

// dial reports a new connection to s, and the exchange of notices with its
// script cache, which may be nil. It reports whether the connection is admitted.
func (c *client) dial(addr string, s Server, cache map[string]bool) bool {
	return c.probe(Probe{Addr: addr, At: c.now, Dialled: true, Server: &s}, cache)
}

func (c *client) lookUp(p *Primary, cache map[string]bool) Lookup {
	found := slices.DeleteFunc(c.view.Sought(p, c.now), func(n Notice) bool { return !cache[n.Script] })
	return Lookup{Generation: p.Generation, At: c.now, Found: found}
}

func (c *client) probe(r Probe, cache map[string]bool) bool {
	c.take(r)
	p := c.view.Admit(r)
	if p == nil {
		return false
	}
	c.take(c.lookUp(p, cache))
	for _, n := range c.view.Owed(c.view.At(r.Addr)) {
		if cache != nil {
			cache[n.Script] = true
		}
	}
	return true
}

func (c *client) wantPause(want time.Duration) {
	c.Helper()
	var got time.Duration
	reason, until := c.view.Pause(c.primary(), lease, c.now)
	if reason != "" {
		got = until.Sub(c.now)
	}
	if got != want {
		c.Errorf("grants pause for %v (%s), want %v", got, reason, want)
	}
}

func (c *client) wantCount(confirm int, weak, counts bool) {
	c.Helper()
	if p := c.primary(); p.Confirm != confirm || p.Weak != weak || p.Counts(c.now) != counts {
		c.Errorf("%d must confirm, weak is %t, writes count is %t; want %d, %t, %t", p.Confirm, p.Weak, p.Counts(c.now), confirm, weak, counts)
	}
}

// server has been up for a day, with these followers.
func server(id string, followers ...string) Server {
	s := Server{ID: id, ReplID: "history of " + id, Counted: true, HadFollowers: len(followers) > 0}
	for _, addr := range followers {
		s.Followers = append(s.Followers, Follower{addr, true})
	}
	return booted(s, start.Add(-24*time.Hour))
}

func promoted(id string, from Server) Server {
	s := server(id)
	s.PrevReplID, s.PrevOffset, s.HasFollowed = from.ReplID, 100, true
	return s
}

func booted(s Server, at time.Time) Server {
	s.Boot, s.Clock = at, at
	return s
}

func TestWhatANewServerAtTheSameAddressCosts(t *testing.T) {
	alone, replicated := server("old"), server("old", "replica")
	next := start.Add(5 * time.Second)
	fromSnapshot := booted(promoted("new", replicated), start) // within the second in which it was last seen
	fromSnapshot.HasFollowed, fromSnapshot.HadFollowers = false, true
	unsynced := booted(promoted("new", replicated), next)
	unsynced.HasFollowed = false
	weak := alone
	weak.HadFollowers = true
	returned := promoted("old", server("between"))
	returned.ReplID = "a later history"
	attached, viaProxy := alone, alone
	attached.ReplID, viaProxy.ID = "since the first replica", "proxy"

	for name, test := range map[string]struct {
		old, new Server
		pause    time.Duration
	}{
		"the same server":             {alone, alone, 0},
		"its first replica attached":  {alone, attached, 0},
		"a proxy with its own run ID": {alone, viaProxy, 0},
		"a proxy with no identity":    {alone, Server{ID: "proxy"}, 0},
		"a restart":                   {alone, booted(server("new"), next), lease},
		"a restart 3 s ago":           {alone, booted(server("new"), next.Add(-4*time.Second)), lease - 3*time.Second},
		"a restart from a snapshot":   {replicated, fromSnapshot, lease - 4*time.Second},
		"a confirming replica":        {replicated, promoted("new", replicated), 0},
		"a replica that was unknown":  {alone, promoted("new", alone), lease + VouchFor},
		"another's replica":           {replicated, promoted("new", server("other")), lease + VouchFor},
		"itself, two failovers later": {replicated, returned, lease + VouchFor},
		"a stranger":                  {replicated, server("new"), lease + VouchFor},

		// These have just started, yet the old primary may live on.
		"a replica that restarted, and did not sync": {replicated, unsynced, lease + VouchFor},
		"what may be a weak primary's replica":       {weak, booted(server("new", "replica"), next), lease + VouchFor},
	} {
		t.Run(name, func(t *testing.T) {
			c := newClient(t, Single, "name")
			c.dial("name", test.old, nil)
			c.wantPause(0)
			c.now = next
			if !c.dial("name", test.new, nil) {
				t.Fatal("the connection is not admitted")
			}
			c.wantPause(test.pause)
			c.sleep(test.pause)
			c.wantPause(0)
		})
	}
}

func TestSettingsBoundTheQuarantine(t *testing.T) {
	for limit, want := range map[time.Duration]time.Duration{-1: 0, time.Second: time.Second, time.Hour: lease + VouchFor} {
		c := newClient(t, Single, "name")
		c.view.Quarantine = limit
		c.dial("name", server("old"), nil)
		c.sleep(time.Second)
		c.dial("name", server("new"), nil)
		c.wantPause(want)
	}
}

func TestConnectionsThatDoNotLeadToThePrimaryChangeNothing(t *testing.T) {
	old := server("old", "replica")
	current, replica := promoted("new", old), server("replica")
	replica.Replica = true
	c := newClient(t, Single, "name")
	c.dial("name", old, nil)
	c.sleep(time.Second)
	c.dial("name", current, nil)
	generation := c.primary().Generation

	stranger := server("stranger")
	for name, r := range map[string]Probe{
		"a replica":           {At: c.now, Dialled: true, Server: &replica},
		"the deposed primary": {At: c.now, Dialled: true, Server: &old},
		"an old connection":   {At: c.now, Server: &stranger},
		"an earlier dial":     {At: start, Dialled: true, Server: &stranger},
	} {
		if r.Addr = "name"; c.probe(r, nil) || c.primary().Generation != generation {
			t.Errorf("%s was taken for the primary", name)
		}
	}
	c.wantPause(0)
}

func TestFleetOfProxiesEndsItsQuarantine(t *testing.T) {
	c := newClient(t, Single, "name")
	for i := range 20 {
		c.sleep(time.Millisecond)
		if !c.dial("name", server(fmt.Sprint("proxy", i)), nil) {
			t.Fatalf("proxy %d is not admitted", i)
		}
		if i >= fleetSwaps {
			c.wantPause(0)
		}
	}
}

func TestMovesOfANameEachBringAQuarantine(t *testing.T) {
	c := newClient(t, Single, "name")
	c.dial("name", server("first"), nil)
	for i := range 2 * fleetSwaps {
		c.sleep(time.Second)
		c.dial("name", server(fmt.Sprint(i)), nil)
		c.wantPause(lease + VouchFor)
	}
}

func TestRestartsInARowEachBringAQuarantine(t *testing.T) {
	c := newClient(t, Single, "name")
	c.dial("name", server("first"), nil)
	for i := range 2 * fleetSwaps {
		c.sleep(300 * time.Millisecond)
		c.dial("name", booted(server(fmt.Sprint(i)), c.now.Add(-900*time.Millisecond)), nil)
		c.wantPause(lease)
	}
}

func TestWithoutInfoARestartShowsInConnectionIDs(t *testing.T) {
	c := newClient(t, Single, "name")
	connect := func(id, breaks int64) {
		c.sleep(time.Second)
		c.probe(Probe{Addr: "name", At: c.now, Dialled: true, Breaks: breaks, Server: &Server{ClientID: id}}, nil)
	}
	connect(50, 0)
	connect(7, 0) // another proxy: nothing broke
	connect(60, 1)
	c.wantPause(0)
	connect(3, 2)
	c.wantPause(lease)
}

func TestWithoutInfoARestartShowsInALostMark(t *testing.T) {
	c, cache := newClient(t, Single, "name"), map[string]bool{}
	s := Server{Clock: time.Unix(0, 0), Unmarked: true}
	c.dial("name", s, cache)
	c.dial("name", s, cache) // it was dialled before the mark was in place
	c.wantPause(WitnessWait)
	c.sleep(time.Second)
	c.dial("name", s, cache)
	c.wantPause(lease)

	late := newClient(t, Single, "name")
	late.sleep(2 * time.Second)
	late.dial("name", s, cache)
	late.wantPause(lease - time.Second)
}

func TestWitnessTellsThoseWhoDialLater(t *testing.T) {
	witness, cache := newClient(t, Single, "name"), map[string]bool{}
	witness.dial("name", server("old"), nil)
	witness.sleep(time.Second)
	restarted := booted(server("new"), witness.now)
	witness.dial("name", restarted, cache)

	// None of them passes the notice on, so it lapses.
	for since := time.Second; since < 2*lease; since += time.Second {
		late := newClient(t, Single, "name")
		late.now = witness.now.Add(since)
		late.dial("name", restarted, cache)
		late.wantPause(max(0, lease+time.Second-since))
	}
}

func TestOnlyTheFirstClientOfAYoungServerWaitsForAWitness(t *testing.T) {
	young, cache := booted(server("new"), start), map[string]bool{}
	first := newClient(t, Single, "name")
	first.dial("name", young, cache)
	first.wantPause(WitnessWait)
	first.sleep(WitnessWait)
	first.dial("name", young, cache)
	first.wantPause(0)

	second := newClient(t, Single, "name")
	second.dial("name", young, cache)
	second.wantPause(0)
}

func TestFirstClientOfAPromotedServerWaitsForAWitness(t *testing.T) {
	old := server("old", "replica")
	successor := promoted("new", old)
	for name, test := range map[string]struct {
		lastSeen *Server // by the witness, if there is one
		pause    time.Duration
	}{
		"the replica was confirming": {&old, 0},
		"the replica had stopped":    {&Server{ID: old.ID, ReplID: old.ReplID, Counted: true, HadFollowers: true}, lease + VouchFor},
		"no witness comes":           {nil, 0},
	} {
		t.Run(name, func(t *testing.T) {
			newcomer, cache := newClient(t, Single, "name"), map[string]bool{}
			newcomer.dial("name", successor, cache)
			newcomer.sleep(time.Second) // a refresh of the witness
			newcomer.dial("name", successor, cache)
			newcomer.wantPause(WitnessWait)

			if test.lastSeen == nil {
				newcomer.sleep(promotionWait - time.Second)
			} else {
				witness := newClient(t, Single, "name")
				witness.dial("name", *test.lastSeen, nil)
				witness.sleep(time.Second)
				witness.dial("name", successor, cache)
			}
			newcomer.dial("name", successor, cache)
			newcomer.wantPause(test.pause)

			next := newClient(t, Single, "name")
			next.now = newcomer.now
			next.dial("name", successor, cache)
			next.wantPause(test.pause)
		})
	}
}

func TestReplicaThatHasLongFollowedDatesAPromotion(t *testing.T) {
	for age, want := range map[time.Duration]time.Duration{0: WitnessWait, time.Hour - time.Second: WitnessWait, time.Hour: 0} {
		c, s := newClient(t, Single, "name"), promoted("new", server("old", "replica"))
		c.take(Probe{Addr: "name", At: c.now, Dialled: true, Server: &s})
		c.take(Lookup{Generation: c.primary().Generation, At: c.now, Followed: age})
		c.wantPause(want)
	}
}

// The server was a primary before, and has the notices of that time.
func TestFirstClientWaitsAgainOnAServerThatIsPromotedAgain(t *testing.T) {
	first, cache := promoted("s", server("old")), map[string]bool{}
	witness := newClient(t, Single, "name")
	witness.dial("name", server("old"), nil)
	witness.dial("name", first, cache)

	t.Run("at the same offset", func(t *testing.T) {
		c := newClient(t, Single, "name")
		c.dial("name", promoted("s", first), cache)
		wantEqual(t, c.primary().History, Unknown)
	})
	t.Run("with no sign but its REPLICAOF", func(t *testing.T) {
		c, s := newClient(t, Single, "name"), server("s", "replica")
		c.take(Probe{Addr: "name", At: c.now, Dialled: true, Server: &s})
		lookup := c.lookUp(c.primary(), cache)
		wantEqual(t, len(lookup.Found), 1)
		lookup.Repointed = true
		c.take(lookup)
		wantEqual(t, c.primary().History, Unknown)
	})
}

func TestPlainURLLowersTheCountOnlyByTheWordOfANewConnection(t *testing.T) {
	c := newClient(t, Single, "name")
	c.dial("name", server("p", "replica"), nil)
	c.wantCount(1, false, true)

	bereft := server("p")
	for range 10 {
		c.sleep(time.Second)
		c.probe(Probe{Addr: "name", At: c.now, Server: &bereft}, nil)
	}
	c.wantCount(1, false, true)
	if !c.view.NeedsDial("name", c.now) {
		t.Error("no dial is asked for")
	}
	c.dial("name", bereft, nil)
	c.wantCount(0, true, true)
	c.sleep(VouchFor)
	c.wantCount(0, true, false)

	c.dial("name", promoted("new", bereft), nil)
	c.wantPause(lease + VouchFor)
}

// The client came late to the second primary, which by then had a replica.
func TestPrimaryThatWasJustPromotedMayBeWeakForOthers(t *testing.T) {
	for name, test := range map[string]struct{ watched, unwatched, pause time.Duration }{
		"replaced at once":          {pause: lease + VouchFor},
		"watched for long enough":   {watched: VouchFor},
		"seen once, a while ago":    {unwatched: 5 * time.Second, pause: lease + VouchFor - 5*time.Second},
		"seen once, by an idle one": {unwatched: 30 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			c, first := newClient(t, Single, "name"), server("first", "second")
			second := promoted("second", first)
			second.Followers = []Follower{{"third", true}}
			c.dial("name", first, nil)
			c.dial("name", second, nil)
			c.wantPause(0)
			c.sleep(test.watched)
			c.dial("name", second, nil)
			c.sleep(test.unwatched)
			c.dial("name", promoted("third", second), nil)
			c.wantPause(test.pause)
		})
	}
}

// A plain URL does not say which follower can be promoted.
func TestFollowerThatTakesAReplicasPlaceDoesNotStandForIt(t *testing.T) {
	after := server("p", "follower")
	after.Acked = 101 // beyond what the replica has
	t.Run("seen to", func(t *testing.T) {
		c := newClient(t, Single, "name")
		c.dial("name", server("p", "replica"), nil)
		c.sleep(time.Second)
		c.dial("name", after, nil)
		c.wantCount(2, false, true)
		c.sleep(lowerAfter)
		c.dial("name", after, nil)
		c.wantCount(1, true, true)
		c.dial("name", promoted("new", after), nil)
		c.wantPause(lease + VouchFor)
	})
	t.Run("before the client came", func(t *testing.T) {
		c := newClient(t, Single, "name")
		c.dial("name", after, nil)
		c.wantCount(1, false, true)
		c.dial("name", promoted("new", after), nil)
		c.wantPause(lease + VouchFor)
	})
}

func TestEachFollowerThatTheViewLacksIsUnexpected(t *testing.T) {
	p := Primary{Server: server("p", "replica", "tool")}
	p.Server.Followers = append(p.Server.Followers, Follower{Addr: "loading"})
	for want, now := range [][]string{{"tool"}, {"replica", "loading"}, {"tool", "tool", "other"}} {
		if got := p.Unexpected(server("p", now...).Followers); got != want {
			t.Errorf("%d of %q are unexpected, want %d", got, now, want)
		}
	}
}

func TestReplicaThatWentMissingUnwatchedMayHaveBeenGivenUp(t *testing.T) {
	for blind, want := range map[time.Duration]time.Duration{time.Second: 0, lowerAfter: lease + VouchFor} {
		c := newClient(t, Single, "name")
		c.dial("name", server("p", "replica"), nil)
		c.sleep(blind)
		c.dial("name", server("p"), nil)
		c.wantCount(1, false, true)
		c.dial("name", promoted("new", server("p")), nil)
		c.wantPause(want)
	}
}

// sentinel returns what one of a group of three says. The group is the first
// letter of its name.
func sentinel(name string, s Shard) *Opinion {
	o := &Opinion{Author: name, Votes: true, Electorate: 3, Shards: []Shard{s}}
	for i := range 3 {
		o.Known = append(o.Known, fmt.Sprint(name[:1], i+1))
	}
	o.Peers = o.Known
	return o
}

func shard(id string, epoch int64, replica string, state ReplicaState) Shard {
	return Shard{Addr: id, ID: id, Epoch: epoch, Healthy: true, Replicas: []Replica{{replica, replica, replica, state}}}
}

// round has some sentinels describe s, and then probes the primary.
func (c *client) round(s Shard, primary Server, names ...string) {
	for _, name := range names {
		c.take(Probe{Addr: name, At: c.now, Opinion: sentinel(name, s)})
	}
	c.take(Answered{})
	c.dial(s.Addr, primary, nil)
}

func TestSentinelsThatDifferWithinAnEpoch(t *testing.T) {
	stale, elected := Shard{Addr: "p", ID: "p", Epoch: 1, Healthy: true}, shard("r", 1, "q", Following)
	c := newClient(t, Sentinel, "s1")
	c.take(Probe{Addr: "s1", At: c.now, Opinion: sentinel("s1", stale)}, Answered{})
	c.dial("p", server("p"), nil)

	c.take(Probe{Addr: "s2", At: c.now, Opinion: sentinel("s2", elected)})
	wantEqual(t, c.primary().Addr, "p")
	c.wantCount(0, false, false)

	c.take(Probe{Addr: "s3", At: c.now, Opinion: sentinel("s3", elected)})
	c.dial("r", server("r", "q"), nil)
	wantEqual(t, c.primary().Addr, "r")
	c.wantCount(1, false, true)
	c.wantPause(lease + VouchFor)
}

func TestWeakPrimaryNeedsAQuorumOfDistinctMembers(t *testing.T) {
	c := newClient(t, Sentinel, "s1")
	broken := shard("p", 0, "r", Detached)
	c.round(broken, server("p"), "s1")
	c.take(Probe{Addr: "another name for s1", At: c.now, Opinion: sentinel("s1", broken)})
	c.wantCount(1, false, true)
	wantEqual(t, c.view.Members(), []string{"s1", "s2", "s3"})

	c.round(broken, server("p"), "s2")
	c.wantCount(0, true, true)
	wantEqual(t, slices.Collect(maps.Keys(c.view.Lagging())), []string{"r"})
	c.sleep(VouchFor)
	c.round(broken, server("p"), "s1")
	c.wantCount(0, true, false)
}

func TestCountUnderSentinel(t *testing.T) {
	sound := shard("p", 0, "r", Following)
	leaving, hiding := shard("p", -1, "r", Detached), sound
	leaving.FailingOver, hiding.Hidden = true, 1
	for name, test := range map[string]struct {
		shard    Shard
		server   Server
		replicas int
		denied   bool
		confirm  int
		weak     bool
	}{
		"a replica":                        {shard: sound, server: server("p", "r"), confirm: 1},
		"and a follower":                   {shard: sound, server: server("p", "r", "tool"), confirm: 2},
		"a follower in place of a replica": {shard: sound, server: server("p", "tool"), confirm: 1, weak: true},
		"the same, in a failover":          {shard: leaving, server: server("p", "tool"), confirm: 2},
		"a hidden replica that is away":    {shard: hiding, server: server("p", "r"), confirm: 1, weak: true},
		"a replica that is down":           {shard: shard("p", 0, "r", Down), server: server("p", "r"), weak: true},
		"WAIT is denied":                   {shard: sound, server: server("p", "r"), denied: true, confirm: 1, weak: true},
		"confirmation is off":              {shard: sound, server: server("p", "r"), replicas: -1, weak: true},
		"a count that was asked for":       {shard: sound, server: server("p", "r"), replicas: 2, confirm: 2},
	} {
		t.Run(name, func(t *testing.T) {
			c := newClient(t, Sentinel, "s1", "s2")
			c.view.Replicas = test.replicas
			c.round(test.shard, test.server, "s1", "s2")
			c.take(Wait{c.primary().Generation, test.denied})
			c.wantCount(test.confirm, test.weak, true)
		})
	}
}

func TestFailoverCostsAQuarantineOnlyIfThePrimaryWasWeak(t *testing.T) {
	for state, want := range map[ReplicaState]time.Duration{Following: 0, Detached: lease + VouchFor} {
		c, old := newClient(t, Sentinel, "s1", "s2"), server("p", "r")
		if state == Detached {
			old.Followers = nil
		}
		c.round(shard("p", 0, "r", state), old, "s1", "s2")
		c.sleep(time.Minute)
		c.round(shard("r", 1, "p", Down), promoted("r", old), "s2", "s3")
		c.wantPause(want)
	}
}

func TestReplicaKeepsANoticeThatItLaggedUntilItCatchesUp(t *testing.T) {
	for offset, want := range map[int64]time.Duration{100: lease + VouchFor, 99: 0} {
		stuck := Server{ReplID: server("p").ReplID, Offset: offset, Replica: true}
		cache, successor := map[string]bool{new(View).LagNotice(&Primary{}, &stuck, start).Script: true}, promoted("r", server("p"))
		for _, since := range []time.Duration{0, 5 * time.Second, time.Minute} {
			c := newClient(t, Single, "name")
			c.sleep(since)
			c.dial("name", successor, cache)
			c.sleep(promotionWait)
			c.dial("name", successor, cache)
			c.wantPause(max(0, want-since-promotionWait))
		}
	}
}

// wantNewcomersPause has a client dial s at each of some times, with the sentinels
// in that epoch. The first is to keep a quarantine of this length, and the others
// what is left of it.
func wantNewcomersPause(t *testing.T, s Server, epoch int64, cache map[string]bool, after, want time.Duration) {
	t.Helper()
	for _, since := range []time.Duration{0, 5 * time.Second, time.Minute} {
		c := newClient(t, Sentinel, "s1")
		c.sleep(after + since)
		c.take(Probe{Addr: "s1", At: c.now, Opinion: sentinel("s1", shard(s.ID, epoch, "other", Down))}, Answered{})
		c.dial(s.ID, s, cache)
		c.sleep(promotionWait)
		c.dial(s.ID, s, cache)
		c.wantPause(max(0, want-since-promotionWait))
	}
}

func TestReplicaThatIsNotWaitedForKeepsANoticeForAnHourOrTwo(t *testing.T) {
	for name, test := range map[string]struct {
		replicas    int
		denied      bool
		after, want time.Duration
	}{
		"it confirms":             {},
		"WAIT is denied":          {denied: true, want: lease + VouchFor},
		"confirmation is off":     {replicas: -1, want: lease + VouchFor},
		"one of two must confirm": {replicas: 1, want: lease + VouchFor},
		"in the next hour":        {denied: true, after: time.Hour, want: lease + VouchFor},
		"long ago":                {denied: true, after: 2 * time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			holder, old, cache := newClient(t, Sentinel, "s1"), server("p", "r", "another"), map[string]bool{}
			holder.view.Replicas = test.replicas
			holder.round(shard("p", 0, "r", Following), old, "s1", "s2")
			holder.take(Wait{holder.primary().Generation, test.denied})
			if p := holder.view.Lagging()["r"]; p != nil {
				replica := server("r")
				replica.Replica, replica.ReplID = true, old.ReplID
				cache[holder.view.LagNotice(p, &replica, holder.now).Script] = true
			}
			wantNewcomersPause(t, promoted("r", old), 1, cache, test.after, test.want)
		})
	}
}

func TestFormerPrimaryKeepsANoticeUntilItHasFollowed(t *testing.T) {
	former := promoted("p", server("earlier"))
	demoted, caughtUp := promoted("p", former), promoted("p", server("r"))
	demoted.ReplID, caughtUp.ReplID = "a later history", "a later history"
	for name, test := range map[string]struct {
		back Server
		want time.Duration
	}{
		"never demoted": {former, lease + VouchFor},
		"only demoted":  {demoted, lease + VouchFor},
		"caught up":     {caughtUp, 0},
	} {
		t.Run(name, func(t *testing.T) {
			holder := newClient(t, Sentinel, "s1")
			firstTerm := &Primary{Shard: Shard{Epoch: 1}, Server: former}
			cache := map[string]bool{holder.view.clearedNotice(firstTerm).Script: true}
			holder.round(shard("r", 2, "p", Detached), server("r"), "s1", "s2")
			cache[holder.view.LagNotice(holder.view.Lagging()["p"], &former, holder.now).Script] = true
			wantNewcomersPause(t, test.back, 3, cache, 0, test.want)
		})
	}
}

func TestServerThatTheSentinelsDoNotKnowGrantsNothing(t *testing.T) {
	c, s := newClient(t, Sentinel, "s1"), shard("p", 0, "r", Following)
	c.round(s, server("stranger"), "s1", "s2")
	if !c.primary().Seen.IsZero() {
		t.Error("a stranger was taken for the primary")
	}
	restarted := booted(server("new"), c.now)
	c.round(s, restarted, "s1", "s2")
	c.wantPause(lease) // with no witness but the sentinels
	c.sleep(lease)
	c.wantPause(time.Second)
	s.ID = "new"
	c.round(s, restarted, "s1")
	c.wantPause(0)
}

// node has a node of a cluster describe these shards and itself.
func (c *client) node(id string, s Server, shards ...Shard) {
	o := &Opinion{Author: id, Votes: true, Electorate: len(shards), Known: []string{"p", "q", "r"}, Shards: shards}
	r := Probe{Addr: id, At: c.now, Dialled: true, Server: &s, Opinion: o}
	c.take(r, Answered{})
	c.probe(r, nil)
}

func owning(s Shard, first, last int) Shard {
	s.Slots = [][2]int{{first, last}}
	return s
}

func TestClusterTellsAFailoverFromAMoveOfSlots(t *testing.T) {
	weak, empty := owning(shard("p", 1, "r", Following), 0, slotCount-1), Shard{Addr: "q", ID: "q", Healthy: true}
	for name, test := range map[string]struct {
		restart bool
		heir    Server
		pause   time.Duration
	}{
		"a failover":             {heir: promoted("r", server("p")), pause: lease + VouchFor},
		"a move":                 {heir: server("q")},
		"a move in a quarantine": {restart: true, heir: server("q"), pause: lease + VouchFor},
	} {
		t.Run(name, func(t *testing.T) {
			c := newClient(t, Cluster, "p")
			c.node("p", server("p"), weak, empty)
			c.wantCount(0, true, true)
			c.sleep(time.Second)
			if test.restart {
				c.node("p", booted(server("p, restarted"), c.now), weak, empty)
			}
			c.node(test.heir.ID, test.heir, owning(Shard{Addr: test.heir.ID, ID: test.heir.ID, Epoch: 2, Healthy: true}, 0, slotCount-1))
			wantEqual(t, c.primary().ID, test.heir.ID)
			c.wantPause(test.pause)
		})
	}
}

func TestFailoverDuringAMoveOfSlotsCostsAQuarantine(t *testing.T) {
	for migrating, want := range map[bool]time.Duration{false: 0, true: lease + VouchFor} {
		c, old := newClient(t, Cluster, "p"), server("p", "r")
		source := owning(shard("p", 1, "r", Following), 0, slotCount-1)
		source.Migrating = migrating
		c.node("p", old, source)
		c.sleep(time.Second)
		c.node("r", promoted("r", old), owning(shard("r", 2, "p", Following), 0, slotCount-1))
		c.wantPause(want)
	}
}

// A node that is importing a slot goes on listing the old primary as its owner.
func TestFailoverIsNoMoveThoughTheOldPrimarySeemsToKeepASlot(t *testing.T) {
	c, old := newClient(t, Cluster, "p"), server("p", "r")
	source := owning(shard("p", 1, "r", Following), 0, slotCount-1)
	source.Migrating = true
	c.node("p", old, source)
	c.sleep(time.Second)
	heir := owning(Shard{Addr: "r", ID: "r", Epoch: 2, Healthy: true}, 0, slotCount-2)
	c.node("q", server("q"), owning(Shard{Addr: "p", ID: "p", Epoch: 1, Healthy: true}, slotCount-1, slotCount-1), heir)
	c.node("r", promoted("r", old), owning(heir, 0, slotCount-1))
	c.wantPause(lease + VouchFor)
}

func TestClusterAdmitsOnlyTheNodeThatOwnsTheAddress(t *testing.T) {
	c, s := newClient(t, Cluster, "p"), owning(shard("p", 1, "r", Following), 0, slotCount-1)
	c.node("p", server("p", "r"), s)
	other := server("other")
	for name, o := range map[string]*Opinion{"a plain server": nil, "another node": {Author: "q", Known: []string{"p"}}, "another cluster": {Author: "x"}} {
		if c.probe(Probe{Addr: "p", At: c.now, Dialled: true, Server: &other, Opinion: o}, nil) {
			t.Errorf("%s was admitted", name)
		}
	}
	c.wantPause(0)
}
