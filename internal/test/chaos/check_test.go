package chaos

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func second(n int) time.Time { return time.Unix(int64(n), 0) }

// held is a hold of the name "a" that was asked for at second 0.
func held(limit, from, to int) Hold {
	return Hold{Claims: on("a", limit), State: Released, Asked: second(0), Granted: second(from), Until: second(to)}
}

func (h Hold) token(n int64) Hold { h.Token = n; return h }
func (h Hold) asked(at int) Hold  { h.Asked = second(at); return h }

func TestCheck(t *testing.T) {
	holds := func(list ...Hold) History { return History{Holds: list} }
	wiped := func(list ...Hold) History { return History{Holds: list, Wipes: []Span{{second(10), second(11)}}} }
	neverLive := held(exclusive, 2, 2).token(1)
	neverLive.Until = time.Time{}

	for _, test := range []struct {
		name    string
		history History
		want    []Rule
	}{
		{"one after another", holds(held(exclusive, 3, 4), held(exclusive, 1, 2)), nil},
		{"overlap", holds(held(exclusive, 2, 4), held(exclusive, 1, 3)), []Rule{Exclusion}},
		{"the same instant", holds(held(exclusive, 1, 2), held(exclusive, 2, 3)), []Rule{Exclusion}},
		{"lost before it was seen", holds(held(exclusive, 1, 3).token(2), neverLive), nil},

		{"growing tokens", holds(held(exclusive, 1, 2).token(5), held(exclusive, 3, 4), held(exclusive, 5, 6).token(6)), nil},
		{"a repeated token", holds(held(exclusive, 1, 2).token(5), held(exclusive, 3, 4).token(5)), []Rule{TokensGrow}},
		{"tokens that start again", holds(held(exclusive, 1, 2).token(5), held(exclusive, 3, 4).token(1), held(exclusive, 5, 6).token(2)), []Rule{TokensGrow, TokensGrow}},
		{"readers whose replies crossed", holds(held(shared, 1, 2).token(6), held(shared, 3, 4).token(5)), nil},
		{"a later reader's smaller token", holds(held(shared, 1, 4).token(6), held(shared, 3, 4).token(5).asked(2)), []Rule{TokensGrow}},
		{"a reader's token below the writer's", holds(held(exclusive, 1, 2).token(6), held(shared, 3, 4).token(5)), []Rule{TokensGrow}},
		{"a writer's token below the reader's", holds(held(shared, 1, 2).token(6), held(exclusive, 3, 4).token(5)), []Rule{TokensGrow}},

		{"told in time", wiped(held(exclusive, 1, 13), held(exclusive, 12, 30)), nil},
		{"told late", wiped(held(exclusive, 1, 15)), []Rule{Told}},
		{"replies that crossed a wipe", wiped(held(exclusive, 11, 12).token(6), held(exclusive, 12, 13).token(5)), nil},
		{"a token that did not survive a wipe", wiped(held(exclusive, 1, 12).token(6), held(exclusive, 13, 14).token(1).asked(12)), []Rule{TokensGrow}},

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

func TestOnlyTheListedExceptionsAreExempt(t *testing.T) {
	for name, test := range map[string]struct {
		change func(gap *Gap, holder, rival *Hold)
		want   Exception
	}{
		"nobody told the newcomer":             {func(*Gap, *Hold, *Hold) {}, FirstBoot},
		"the server was marked too late":       {func(g *Gap, _, _ *Hold) { g.Marked = second(13) }, FirstBoot},
		"the server was marked in time":        {func(g *Gap, _, _ *Hold) { g.Marked = second(12) }, ""},
		"the restart came later":               {func(g *Gap, _, _ *Hold) { g.Span = Span{second(20), second(21)} }, ""},
		"the rival was there before":           {func(_ *Gap, _, rival *Hold) { rival.Joined = second(5) }, ""},
		"the newcomer did not wait":            {func(g *Gap, _, rival *Hold) { rival.Granted = g.Start.Add(FirstUseWait / 2) }, ""},
		"both came after the restart":          {func(_ *Gap, holder, _ *Hold) { *holder = held(exclusive, 12, 14).asked(12) }, ""},
		"a newcomer reached a stranger":        {func(g *Gap, _, _ *Hold) { g.Exception = Stranger }, Stranger},
		"an earlier worker reached a stranger": {func(g *Gap, _, rival *Hold) { g.Exception, rival.Joined = Stranger, second(5) }, ""},
		"the lock's slot moved":                {func(g *Gap, _, _ *Hold) { g.Exception, g.Name = SlotMove, "a" }, SlotMove},
		"another slot moved":                   {func(g *Gap, _, _ *Hold) { g.Exception, g.Name = SlotMove, "b" }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			gap := Gap{Exception: FirstBoot, Span: Span{second(10), second(11)}}
			holder, rival := held(exclusive, 1, 14), held(exclusive, 13, 15).asked(12)
			rival.Born, rival.Joined = second(12), second(12)
			test.change(&gap, &holder, &rival)
			if found := Check(History{Holds: []Hold{holder, rival}, Gaps: []Gap{gap}}); len(found) != 1 || found[0].Exempt != test.want {
				t.Errorf("found %+v, want one overlap with Exempt %q", found, test.want)
			}
		})
	}
}
