package topology

import (
	"testing"
	"time"
)

func second(n int) time.Time { return start.Add(time.Duration(n) * time.Second) }

// heard returns a view of these opinions. The ith was asked at second i, at a seed of its own.
func heard(mode Mode, opinions ...Opinion) *View {
	v := &View{Mode: mode}
	for _, o := range opinions {
		v.Seeds = append(v.Seeds, o.Author)
	}
	for i, o := range opinions {
		o.Asked = second(i)
		v = Next(v, Probe{Addr: o.Author, Opinion: &o})
	}
	return Next(v, Answered{})
}

func member(author string, electorate int, shards ...Shard) Opinion {
	return Opinion{Author: author, Votes: true, Electorate: electorate, Known: []string{"ours"}, Shards: shards}
}

func TestSentinelsNameAPrimaryByAMajority(t *testing.T) {
	a, b := Shard{Addr: "a", ID: "A"}, Shard{Addr: "b", ID: "B", Epoch: 1}
	unidentified, leading := Shard{Addr: "b", Epoch: 1}, Shard{Addr: "b", ID: "B", Epoch: failingOver}
	stranger := member("x", 1, Shard{Addr: "x", ID: "X", Epoch: 9})
	stranger.Known = []string{"theirs"}
	for name, test := range map[string]struct {
		opinions []Opinion
		want     time.Time
	}{
		"all, from the older of the two latest": {[]Opinion{member("1", 3, b), member("2", 3, b), member("3", 3, b)}, second(1)},
		"two of three":                          {[]Opinion{member("1", 3, b), member("2", 3, a), member("3", 3, b)}, second(0)},
		"one that knows only the address":       {[]Opinion{member("1", 3, b), member("2", 3, unidentified)}, second(0)},
		"two, and a stranger":                   {[]Opinion{stranger, member("1", 3, b), member("2", 3, b)}, second(1)},
		"one of three":                          {[]Opinion{member("1", 3, a), member("2", 3, a), member("3", 3, b)}, time.Time{}},
		"one that answers twice":                {[]Opinion{member("1", 3, b), member("1", 3, b)}, time.Time{}},
		"half":                                  {[]Opinion{member("1", 4, b), member("2", 4, b)}, time.Time{}},
		"one that has forgotten the others":     {[]Opinion{member("1", 3, a), member("2", 1, b)}, time.Time{}},
		"one that leads a failover":             {[]Opinion{member("1", 3, b), member("2", 3, leading)}, time.Time{}},
	} {
		t.Run(name, func(t *testing.T) {
			v := heard(Sentinel, test.opinions...)
			wantEqual(t, v.Naming(v.At("b"), "B").Asked, test.want)
			if n := v.Naming(v.At("b"), "another run ID"); !n.Asked.IsZero() {
				t.Errorf("another server at that address is named: %+v", n)
			}
		})
	}
}

// A and B each have their own vote and one more, of three.
func TestSuccessorInAClusterIsDisputedWhileItsPredecessorCanHaveAMajority(t *testing.T) {
	slots := [][2]int{{0, 9}}
	a, b := Shard{Addr: "a", ID: "A", Slots: slots}, Shard{Addr: "b", ID: "B", Epoch: 1, Slots: slots}
	v := heard(Cluster, member("B", 3, b), member("1", 3, b), member("2", 3, a))
	wantEqual(t, v.Naming(v.At("b"), ""), Naming{Asked: second(0)})
	v = heard(Cluster, member("1", 3, b), member("2", 3, b), member("B", 3, b))
	wantEqual(t, v.Naming(v.At("b"), ""), Naming{Asked: second(1), Undisputed: second(0)})
}

func TestFollowersAreAllReplicasOnlyIfTheyMatchTheMembersLists(t *testing.T) {
	v := heard(Sentinel, member("1", 2, Shard{Addr: "a", Replicas: []string{"r1"}}), member("2", 2, Shard{Addr: "a", Replicas: []string{"r2", "r1"}}))
	for _, test := range []struct {
		followers []Follower
		want      bool
	}{
		{[]Follower{{Addr: "r2"}, {Addr: "r1"}}, true},
		{[]Follower{{Addr: "r1"}}, false},
		{[]Follower{{Addr: "r1"}, {Addr: "r1"}}, false},
		{[]Follower{{Addr: "r1"}, {Addr: "r2"}, {Addr: "new"}}, false},
	} {
		wantEqual(t, v.AreAllReplicas(v.At("a"), test.followers), test.want)
	}
}

func TestLineageTellsAFailoverFromAMoveOfSlots(t *testing.T) {
	shard := func(id string, epoch int64, first, last int) Shard {
		return Shard{Addr: id, ID: id, Epoch: epoch, Slots: [][2]int{{first, last}}}
	}
	old := heard(Cluster, member("1", 2, shard("a", 1, 0, 9), shard("b", 2, 10, 19)))
	for name, test := range map[string]struct {
		shards      []Shard
		predecessor int
		donors      int
	}{
		"a failover":           {[]Shard{shard("a", 1, 0, 9), shard("c", 3, 10, 19)}, 1, 0},
		"a move":               {[]Shard{shard("a", 1, 0, 8), shard("b", 3, 9, 19)}, 1, 1},
		"a move to a new node": {[]Shard{shard("a", 1, 0, 9), shard("b", 2, 10, 18), shard("c", 3, 19, 19)}, -1, 1},
	} {
		v := heard(Cluster, member("1", 2, test.shards...))
		if predecessor, donors := v.Lineage(old, len(v.Primaries)-1); predecessor != test.predecessor || len(donors) != test.donors {
			t.Errorf("%s: got predecessor %d and donors %v", name, predecessor, donors)
		}
	}
}

func TestStrangersAreAdoptedOnlyOnceTheMembersHaveLongBeenSilent(t *testing.T) {
	own, other := member("seed", 1, Shard{Addr: "a"}), member("stranger", 1, Shard{Addr: "x"})
	other.Known = []string{"theirs"}
	v := heard(Sentinel, own)
	answer := func(addr string, o Opinion, at int) string {
		o.Asked = second(at)
		v = Next(Next(v, Probe{Addr: addr, Opinion: &o}), Answered{})
		return v.Primaries[0].Addr
	}
	wantEqual(t, []string{
		answer("seed", other, 100), answer("peer", own, 105), answer("seed", other, 110), answer("peer", other, 130), answer("seed", other, 130),
	}, []string{"a", "a", "a", "a", "x"})
}
