package chaos

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func second(n int) time.Time { return time.Unix(int64(n), 0) }

// held is a hold of the name "a" that was asked for at second 0.
func held(limit, from, to int) Hold {
	return Hold{Claims: []Claim{{"a", limit}}, State: Released, Asked: second(0), Granted: second(from), Until: second(to)}
}

func (h Hold) token(n int64) Hold { h.Token = n; return h }
func (h Hold) asked(at int) Hold  { h.Asked = second(at); return h }

func (h Hold) on(names ...string) Hold {
	h.Claims = nil
	for _, name := range names {
		h.Claims = append(h.Claims, Claim{name, Exclusive})
	}
	return h
}

func TestCheck(t *testing.T) {
	holds := func(list ...Hold) History { return History{Holds: list} }
	wiped := func(list ...Hold) History { return History{Holds: list, Wipes: []Span{{second(10), second(11)}}} }
	neverLive := held(Exclusive, 2, 2).token(1)
	neverLive.Until = time.Time{}

	for _, test := range []struct {
		name    string
		history History
		want    []Rule
	}{
		{"one after another", holds(held(Exclusive, 3, 4), held(Exclusive, 1, 2)), nil},
		{"overlap", holds(held(Exclusive, 2, 4), held(Exclusive, 1, 3)), []Rule{Exclusion}},
		{"the same instant", holds(held(Exclusive, 1, 2), held(Exclusive, 2, 3)), []Rule{Exclusion}},
		{"two inside a long one", holds(held(Exclusive, 1, 9), held(Exclusive, 2, 3), held(Exclusive, 4, 5)), []Rule{Exclusion, Exclusion}},
		{"different names", holds(held(Exclusive, 1, 3), held(Exclusive, 2, 4).on("b")), nil},
		{"a set and its second member", holds(held(Exclusive, 1, 3).on("a", "b"), held(Exclusive, 2, 4).on("b")), []Rule{Exclusion}},
		{"lost before it was seen", holds(held(Exclusive, 1, 3).token(2), neverLive), nil},
		{"readers", holds(held(Shared, 1, 5), held(Shared, 2, 5), held(Shared, 3, 5)), nil},
		{"a writer under a reader", holds(held(Shared, 1, 3), held(Exclusive, 2, 4)), []Rule{Exclusion}},
		{"a reader under a writer", holds(held(Exclusive, 1, 3), held(Shared, 2, 4)), []Rule{Exclusion}},
		{"a full semaphore", holds(held(2, 1, 9), held(2, 2, 3), held(2, 4, 5)), nil},
		{"an overfull semaphore", holds(held(2, 1, 9), held(2, 2, 5), held(2, 4, 5)), []Rule{Exclusion}},

		{"growing tokens", holds(held(Exclusive, 1, 2).token(5), held(Exclusive, 3, 4), held(Exclusive, 5, 6).token(6)), nil},
		{"a repeated token", holds(held(Exclusive, 1, 2).token(5), held(Exclusive, 3, 4).token(5)), []Rule{TokensGrow}},
		{"tokens that start again", holds(held(Exclusive, 1, 2).token(5), held(Exclusive, 3, 4).token(1), held(Exclusive, 5, 6).token(2)), []Rule{TokensGrow, TokensGrow}},
		{"readers whose replies crossed", holds(held(Shared, 1, 2).token(6), held(Shared, 3, 4).token(5)), nil},
		{"a later reader's smaller token", holds(held(Shared, 1, 4).token(6), held(Shared, 3, 4).token(5).asked(2)), []Rule{TokensGrow}},
		{"a reader's token below the writer's", holds(held(Exclusive, 1, 2).token(6), held(Shared, 3, 4).token(5)), []Rule{TokensGrow}},
		{"a writer's token below the reader's", holds(held(Shared, 1, 2).token(6), held(Exclusive, 3, 4).token(5)), []Rule{TokensGrow}},

		{"told in time", wiped(held(Exclusive, 1, 13), held(Exclusive, 12, 30)), nil},
		{"told late", wiped(held(Exclusive, 1, 15)), []Rule{Told}},
		{"replies that crossed a wipe", wiped(held(Exclusive, 11, 12).token(6), held(Exclusive, 12, 13).token(5)), nil},
		{"a token that did not survive a wipe", wiped(held(Exclusive, 1, 12).token(6), held(Exclusive, 13, 14).token(1).asked(12)), []Rule{TokensGrow}},

		{"a waiter left waiting", holds(Hold{State: Waiting}), []Rule{Served}},
		{"a killed waiter", holds(Hold{State: Killed}), nil},
		{"a leftover", History{Leftovers: []string{"a"}}, []Rule{Clean}},
	} {
		t.Run(test.name, func(t *testing.T) {
			var got []Rule
			for _, v := range Check(test.history) {
				got = append(got, v.Rule)
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("broken rules (-want +got):\n%s", diff)
			}
		})
	}
}

func TestOnlyAnUnwitnessedLossIsExempt(t *testing.T) {
	away := []Span{{second(9), second(14)}}
	for name, test := range map[string]struct {
		change func(*History)
		want   Cause
	}{
		"nobody could tell the newcomer": {func(*History) {}, Restart},
		"no loss":                        {func(h *History) { h.Losses = nil }, ""},
		"the rival was there before":     {func(h *History) { h.Holds[1].Joined = second(5) }, ""},
		"the holder was in reach":        {func(h *History) { h.Absences["holder"] = nil }, ""},
		"a third worker was in reach":    {func(h *History) { h.Absences["third"] = []Span{{second(1), second(9)}} }, ""},
		"the holder was in reach for a while": {func(h *History) {
			h.Absences["holder"], h.Holds[1].Joined = []Span{{second(9), second(11)}, {second(12), second(14)}}, second(13)
		}, ""},
		"the third worker was replaced": {func(h *History) {
			h.Absences["third"], h.Kills = nil, map[string][]Span{"third": {{second(11), second(12)}}}
		}, Restart},
		"the third worker was replaced just before": {func(h *History) {
			h.Absences["third"], h.Kills = nil, map[string][]Span{"third": {{second(9), second(11)}}}
		}, Restart},
		"its successor saw the old server": {func(h *History) {
			h.Absences["third"], h.Kills = nil, map[string][]Span{"third": {{second(8), second(9)}}}
		}, ""},
		"the third worker's notice was flushed": {func(h *History) {
			h.Absences["third"], h.Flushes = nil, []Span{{second(11), second(11)}}
		}, Restart},
		"the newcomer did not wait":   {func(h *History) { h.Losses[0] = Loss{Failover, Span{second(12), second(12)}} }, ""},
		"both came after the restart": {func(h *History) { h.Holds[0] = held(Exclusive, 12, 14).asked(12) }, ""},
		"a deposed primary granted one": {func(h *History) {
			h.Holds[0], h.Losses[0].Cause = held(Exclusive, 12, 14).asked(12), Failover
		}, Failover},
		"a witness had time to reach the replacement": {func(h *History) {
			h.Absences["third"], h.Losses[0].Cause = nil, Replacement
		}, ""},
		"the newcomer reached the replacement first": {func(h *History) {
			h.Absences["third"], h.Losses[0].Cause, h.Holds[1].Joined = nil, Replacement, second(11)
		}, Replacement},
	} {
		t.Run(name, func(t *testing.T) {
			rival := held(Exclusive, 13, 15).asked(12)
			rival.Host, rival.Joined = "rival", second(12)
			history := History{
				Holds:    []Hold{held(Exclusive, 1, 14), rival},
				Losses:   []Loss{{Restart, Span{second(10), second(11)}}},
				Absences: map[string][]Span{"holder": away, "third": away, "rival": nil},
			}
			test.change(&history)
			if found := Check(history); len(found) != 1 || found[0].Unwitnessed != test.want {
				t.Errorf("found %+v, want one overlap with Unwitnessed %q", found, test.want)
			}
		})
	}
}
