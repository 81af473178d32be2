package topology

import (
	"testing"
	"time"
)

// healed is long enough for a client to follow its URL, and for the quarantine.
const healed = 2 * followAfter

// repeat runs a refresh each second until all should have healed.
func (c *client) repeat(refresh func()) {
	for began := c.now; c.now.Sub(began) < healed; c.sleep(time.Second) {
		refresh()
	}
}

// says has a sentinel describe s at addr.
func (c *client) says(addr, name string, s Shard) {
	c.take(Probe{Addr: addr, At: c.now, Opinion: sentinel(name, s)})
}

// ask has a group's sentinels answer at their own addresses, if the client knows those.
func (c *client) ask(group string, s Shard) {
	for _, addr := range c.view.Members() {
		if addr[:1] == group {
			c.says(addr, addr, s)
		}
	}
}

// Every process is new, and every address is as it was.
func TestGroupThatIsRebuiltAtTheSameAddressesGrantsAgain(t *testing.T) {
	c := newClient(t, Sentinel, "s1", "s2", "s3")
	c.round(ours, server("p", "r"), "s1", "s2", "s3")
	c.sleep(5 * time.Second)
	rebuilt, primary := ours, booted(server("new", "r"), c.now)
	rebuilt.ID = "new"
	c.repeat(func() {
		for _, addr := range c.view.Seeds {
			c.says(addr, "x"+addr[1:], rebuilt)
		}
		c.dial("p", primary, nil)
		c.take(Answered{})
	})
	c.wantPause(0)
}

func TestClientThatDialledAStrangerAtTheOnlyAddressLeavesIt(t *testing.T) {
	c := newClient(t, Sentinel, "name")
	c.says("name", "x1", theirs)
	c.take(Answered{})
	c.repeat(func() {
		c.says("name", "s1", ours)
		c.ask("x", theirs)
		c.take(Answered{})
	})
	wantEqual(t, c.primary().Addr, "p")
}

func TestClientGoesBackAfterTwoStrangersInARow(t *testing.T) {
	c, third := newClient(t, Sentinel, "name"), shard("u", 1, "w", Following)
	c.says("name", "s1", ours)
	c.take(Answered{})
	for _, stranger := range []*Opinion{sentinel("y1", third), sentinel("x1", theirs)} {
		for range 5 {
			c.sleep(time.Second)
			c.take(Probe{Addr: "name", At: c.now, Opinion: stranger}, Answered{})
		}
		wantEqual(t, c.primary().Addr, stranger.Shards[0].Addr)
	}
	c.repeat(func() {
		c.says("name", "s1", ours)
		c.ask("x", theirs)
		c.take(Answered{})
	})
	wantEqual(t, c.primary().Addr, "p")
}

// Two of the URL's sentinels were replaced at other addresses before the client dialled.
func TestStrangersAtTwoDeadAddressesForOneRefreshDoNotKeepAClient(t *testing.T) {
	c := newClient(t, Sentinel, "s1", "gone", "also gone")
	c.round(ours, server("p", "r"), "s1", "s2", "s3")
	c.sleep(time.Second)
	c.ask("s", ours)
	c.says("gone", "x1", theirs)
	c.says("also gone", "x2", theirs)
	c.take(Answered{})
	if c.primary().Addr != "p" {
		t.Error("the client left at once, while every member answered")
	}
	c.repeat(func() {
		c.ask("s", ours)
		c.ask("x", theirs)
		c.take(Answered{})
	})
	wantEqual(t, c.primary().Addr, "p")
}

// The URL's names pass to a new group. Later, one sentinel of the old is started again under its name.
func TestOneSentinelOfARetiredGroupDoesNotTakeAClientBack(t *testing.T) {
	c := newClient(t, Sentinel, "s1", "s2", "s3")
	c.round(ours, server("p", "r"), "s1", "s2", "s3")
	wantEqual(t, c.awaitMove("s1", "s2", "s3"), adoptAfter)
	c.repeat(func() { c.hearStrangers("s1", "s2", "s3") })
	c.repeat(func() {
		c.says("s1", "s1", ours)
		c.hearStrangers("s2", "s3")
	})

	newcomer := newClient(t, Sentinel, "s1", "s2", "s3")
	newcomer.says("s1", "s1", ours)
	newcomer.hearStrangers("s2", "s3")
	wantEqual(t, c.primary().Addr, newcomer.primary().Addr)
}

// Two sentinels are replaced at other addresses, so the URL has one that works. Then the group is rebuilt.
func TestAddressesThatHaveLongBeenDeadDoNotCountAgainstARebuiltGroup(t *testing.T) {
	c := newClient(t, Sentinel, "s1", "a2", "a3")
	c.says("a2", "s2", ours)
	c.says("a3", "s3", ours)
	c.repeat(func() { c.round(ours, server("p", "r"), "s1", "s2", "s3") })
	c.repeat(func() { c.hearStrangers("s1") })
	wantEqual(t, c.primary().Addr, "q")
}

// The old primary is left running with no sentinel and no replica.
func TestOrphanedPrimaryDoesNotKeepAClientThatCannotWriteThere(t *testing.T) {
	c := newClient(t, Sentinel, "s1", "s2", "s3")
	c.round(ours, server("p", "r"), "s1", "s2", "s3")
	c.sleep(time.Minute)
	c.repeat(func() {
		c.dial("p", server("p"), nil)
		c.hearStrangers("s1", "s2", "s3")
	})
	if p := c.primary(); p.Addr == "p" && (p.Confirm > 0 || !p.Counts(c.now)) {
		t.Errorf("the client still waits for %d replicas of the old primary", p.Confirm)
	}
}

// A soft reset keeps the node's ID.
func TestNodeThatIsResetAndJoinsAnotherClusterDoesNotBringThatAlong(t *testing.T) {
	c := newClient(t, Cluster, "p")
	own, other := owning(ours, 0, slotCount-1), owning(theirs, 0, slotCount-1)
	node := func(id string, s Shard, known ...string) {
		o := &Opinion{Author: id, Votes: id == s.ID, Electorate: 1, Known: known, Peers: known, Shards: []Shard{s}}
		c.take(Probe{Addr: id, At: c.now, Server: &Server{Replica: id != s.ID}, Opinion: o}, Answered{})
	}
	node("p", own, "p", "r")
	node("r", own, "p", "r")
	c.sleep(5 * time.Second)
	for range 100 {
		node("p", own, "p")
		for _, addr := range c.view.Members() {
			if addr != "p" {
				node(addr, other, "q", "r")
			}
		}
		c.sleep(time.Second)
	}
	wantEqual(t, c.primary().Addr, "p")
}

func TestNameThatAlternatedForAMomentIsNoFleetForGood(t *testing.T) {
	c, own, stranger := newClient(t, Single, "name"), server("p"), server("q")
	for _, s := range []Server{own, stranger, own, stranger, own} {
		c.sleep(100 * time.Millisecond)
		c.dial("name", s, nil)
	}
	c.repeat(func() { c.dial("name", own, nil) })
	if c.probe(Probe{Addr: "name", At: c.now, Server: &stranger}, nil) {
		t.Error("an old connection to the stranger is still admitted")
	}
	c.dial("name", booted(server("restarted"), c.now), nil)
	c.wantPause(lease)
}

// They started before their primary, and learn its run ID one after another.
func TestSentinelsThatHaveYetToMeetAreNoOtherDeployment(t *testing.T) {
	c := newClient(t, Sentinel, "s1", "s2", "s3")
	alone := func(name string, known ...string) {
		o := &Opinion{Author: name, Votes: true, Electorate: 1, Known: append(known, name), Shards: []Shard{{Addr: "p"}}}
		c.take(Probe{Addr: name, At: c.now, Opinion: o})
	}
	alone("s1")
	alone("s2")
	alone("s3")
	c.take(Answered{})
	c.sleep(time.Second)
	alone("s1", "p")
	alone("s2", "p")
	alone("s3")
	c.take(Answered{})
	wantEqual(t, c.primary().Loss.Reason, "")
}
