package harness

import (
	"testing"
	"time"
)

func TestReferee(t *testing.T) {
	type hold struct {
		from, to int64
		owner    string
		claims   []Claim
	}
	on := func(name string, limit, weight int) []Claim { return []Claim{{name, limit, weight}} }
	mutex, other, reader, permit := on("a", Exclusive, 0), on("b", Exclusive, 0), on("a", Shared, 0), on("a", 2, 0)
	for name, test := range map[string]struct {
		holds []hold
		want  []Overlap[int]
	}{
		"one after another":           {[]hold{{1, 2, "", mutex}, {3, 4, "", mutex}}, nil},
		"at once":                     {[]hold{{1, 3, "", mutex}, {2, 4, "", mutex}}, []Overlap[int]{{"a", 1, []int{0}}}},
		"two inside a long one":       {[]hold{{1, 9, "", mutex}, {2, 3, "", mutex}, {4, 5, "", mutex}}, []Overlap[int]{{"a", 1, []int{0}}, {"a", 2, []int{0}}}},
		"different names":             {[]hold{{1, 3, "", mutex}, {2, 4, "", other}}, nil},
		"a set and its second member": {[]hold{{1, 3, "", []Claim{mutex[0], other[0]}}, {2, 4, "", other}}, []Overlap[int]{{"b", 1, []int{0}}}},
		"readers":                     {[]hold{{1, 5, "", reader}, {2, 5, "", reader}, {3, 5, "", reader}}, nil},
		"a writer under a reader":     {[]hold{{1, 3, "", reader}, {2, 4, "", mutex}}, []Overlap[int]{{"a", 1, []int{0}}}},
		"a reader under a writer":     {[]hold{{1, 3, "", mutex}, {2, 4, "", reader}}, []Overlap[int]{{"a", 1, []int{0}}}},
		"a writer that reads":         {[]hold{{1, 3, "x", mutex}, {2, 4, "x", reader}}, nil},
		"two owners":                  {[]hold{{1, 3, "x", mutex}, {2, 4, "y", reader}}, []Overlap[int]{{"a", 1, []int{0}}}},
		"a full semaphore":            {[]hold{{1, 9, "", permit}, {2, 3, "", permit}, {4, 5, "", permit}}, nil},
		"an overfull semaphore":       {[]hold{{1, 9, "", permit}, {2, 5, "", permit}, {4, 5, "", permit}}, []Overlap[int]{{"a", 2, []int{0, 1}}}},
		"weights that fit":            {[]hold{{1, 9, "", on("a", 5, 3)}, {2, 5, "", on("a", 5, 2)}}, nil},
		"weights that do not":         {[]hold{{1, 9, "", on("a", 5, 3)}, {2, 5, "", on("a", 5, 3)}}, []Overlap[int]{{"a", 1, []int{0}}}},
	} {
		t.Run(name, func(t *testing.T) {
			var referee Referee[int]
			var got []Overlap[int]
			for i, h := range test.holds {
				liveAt := func(at time.Time) bool { return at.Unix() <= h.to }
				got = append(got, referee.Grant(time.Unix(h.from, 0), Hold[int]{i, h.claims, h.owner, liveAt})...)
			}
			Equal(t, "overlaps", test.want, got)
		})
	}
}
