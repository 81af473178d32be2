//go:build !race

package model

import (
	"flag"
	"fmt"
	"strings"
	"testing"
)

var two = flag.Bool("two", false, "also check with two replicas, which takes minutes and gigabytes")

func TestNoTwoHolders(t *testing.T) {
	cases := []config{
		{replicas: 1, v: 2, l: 5},
		{replicas: 1, v: 3, l: 4},
		{replicas: 1, v: 2, l: 5, extends: true},
		{replicas: 1, v: 2, l: 5, extends: true, sentinel: true},
		{replicas: 1, v: 2, l: 3, s: 1},
		{replicas: 1, v: 1, l: 2, s: 2},
	}
	if *two {
		cases = append(cases,
			config{replicas: 2, v: 1, l: 2, s: 1},
			config{replicas: 2, v: 2, l: 3},
			config{replicas: 2, v: 2, l: 3, extends: true, sentinel: true},
		)
	}
	for _, c := range cases {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			r := search(c)
			t.Logf("%d states; during the hold, %d lifts and %d renewals", r.states, r.lifts, r.renewals)
			if r.twoHolders != nil {
				t.Fatalf("two holders after:\n%s", strings.Join(r.twoHolders, "\n"))
			}
			if r.lifts == 0 || r.renewals == 0 {
				t.Error("the search proves nothing about lifts or renewals")
			}
		})
	}
}

// The protocol assumes that this does not happen, and the model shows why.
func TestPrimaryThatCopiesItsOwnLaggingReplicaGivesTwoHolders(t *testing.T) {
	if search(config{replicas: 1, v: 2, l: 5, rewinds: true}).twoHolders == nil {
		t.Error("the assumption is not needed")
	}
}
