package topology

import (
	"testing"
	"time"
)

var ours, theirs = shard("p", 1, "r", Following), shard("q", 9, "t", Following)

// hearStrangers is a refresh in which only the sentinels of another group answer.
func (c *client) hearStrangers(addrs ...string) {
	for _, addr := range addrs {
		c.take(Probe{Addr: addr, At: c.now, Opinion: sentinel("x"+addr[1:], theirs)})
	}
	c.take(Answered{})
}

// awaitMove returns for how long strangers alone answer before they are believed.
func (c *client) awaitMove(addrs ...string) time.Duration {
	began := c.now
	for c.hearStrangers(addrs...); c.primary().Addr != "q"; c.hearStrangers(addrs...) {
		if c.sleep(time.Second); c.now.Sub(began) > 2*followAfter {
			return never
		}
	}
	return c.now.Sub(began)
}

const never = time.Duration(-1)

func TestStrangersAreIgnoredForAMinuteWhileAMemberAnswers(t *testing.T) {
	c := newClient(t, Sentinel, "s1", "s2", "s3")
	c.take(Probe{Addr: "s3", At: c.now, Opinion: sentinel("x3", theirs)})
	c.take(Probe{Addr: "s1", At: c.now, Opinion: sentinel("s1", ours)})
	if !c.view.Undecided() {
		t.Error("one against one decides")
	}
	c.round(ours, server("p", "r"), "s1", "s2")
	for range followAfter / time.Second {
		c.hearStrangers("s2", "s3")
		c.round(ours, server("p", "r"), "s1")
		wantEqual(t, c.primary().Addr, "p")
		c.sleep(time.Second)
	}
}

func TestStrangersAreBelievedOnlyWhereTheURLLeadsToThem(t *testing.T) {
	for name, test := range map[string]struct {
		seeds, strangers []string
		want             time.Duration
	}{
		"at its one address":          {[]string{"s1"}, []string{"s1"}, adoptAfter},
		"at most of its addresses":    {[]string{"s1", "s2", "s3"}, []string{"s2", "s3"}, adoptAfter},
		"at the one that is not dead": {[]string{"s1", "gone", "also gone"}, []string{"s1"}, followAfter},
		"at one of three":             {[]string{"s1", "s2", "s3"}, []string{"s3"}, outvotedAfter + time.Second + followAfter},
		"where members were, not it":  {[]string{"s1"}, []string{"s2", "s3"}, never},
	} {
		t.Run(name, func(t *testing.T) {
			c := newClient(t, Sentinel, test.seeds...)
			c.round(ours, server("p", "r"), "s1", "s2", "s3")
			if wantEqual(t, c.awaitMove(test.strangers...), test.want); test.want != never {
				c.dial("q", server("q", "t"), nil)
				c.wantPause(lease + VouchFor)
			}
		})
	}
}

func TestStrangerThatAnsweredJustBeforeAPartitionIsNotBelieved(t *testing.T) {
	c := newClient(t, Sentinel, "s1")
	c.round(ours, server("p", "r"), "s1", "s2")
	c.hearStrangers("s1")
	c.sleep(10 * adoptAfter)
	c.take(Answered{})
	wantEqual(t, c.primary().Addr, "p")
}

// The strangers go on answering at their own addresses, and other clients never left.
func TestClientGoesBackToTheDeploymentThatItLeft(t *testing.T) {
	c := newClient(t, Sentinel, "s1")
	c.round(ours, server("p", "r"), "s1", "s2")
	wantEqual(t, c.awaitMove("s1"), adoptAfter)
	c.sleep(time.Minute)
	c.hearStrangers("x1", "x2")

	for range adoptAfter/time.Second + 1 {
		wantEqual(t, c.primary().Addr, "q")
		c.sleep(time.Second)
		c.hearStrangers("x1", "x2")
		c.round(ours, server("p", "r"), "s1")
	}
	wantEqual(t, c.primary().Addr, "p")
	c.wantPause(lease + VouchFor)
}

// It could not know better then. The stranger goes on answering.
func TestClientThatFirstReachedOnlyAStrangerJoinsTheRest(t *testing.T) {
	c := newClient(t, Sentinel, "s1", "s2", "s3")
	c.hearStrangers("s3")
	wantEqual(t, c.primary().Addr, "q")
	for range followAfter/time.Second + 1 {
		c.sleep(time.Second)
		c.hearStrangers("s3", "x1")
		c.round(ours, server("p", "r"), "s1", "s2")
	}
	wantEqual(t, c.primary().Addr, "p")
	c.wantPause(lease + VouchFor)
}
