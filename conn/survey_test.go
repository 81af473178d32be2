package conn

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/resp"
)

// The slots are those that CLUSTER KEYSLOT gives.
func TestSlotOf(t *testing.T) {
	for key, want := range map[string]int{"123456789": 0x31c3, "foo": 12182, "a{foo}b{c}": 12182, "a": 15495, "{a}b": 15495} {
		if got := Slot(key); got != want {
			t.Errorf("%q is in slot %d, want %d", key, got, want)
		}
	}
	if Slot("{}{a}") == Slot("a") {
		t.Error("an empty tag does not end the search for one")
	}
}

func TestReadCluster(t *testing.T) {
	const table = `p1 10.0.0.1:1@2 myself,master - 0 0 4 connected 0-99 200 [7->-p2]
p2 ::2:1@2,name master - 0 100000 9 connected 100-199
p3 10.0.0.3:1@2 master,fail - 1 1 2 disconnected
up 10.0.0.4:1@2 slave p1 0 99500 4 connected
blip 10.0.0.5:1@2 slave p1 99000 98000 4 disconnected
cut 10.0.0.6:1@2 slave p1 97000 96000 4 disconnected
silent 10.0.0.7:1@2 slave p2 89000 88000 9 connected
`
	n := &node{addr: "seed:1"}
	endpoint := resp.Value{Elems: []resp.Value{{}, {Int: 5}, {Str: "p1"}}}
	got := n.readCluster(parseMembers(table), resp.Value{Elems: []resp.Value{{Elems: []resp.Value{{}, {}, endpoint}}}})
	want := report{
		claims: []claim{
			{addr: "seed:5", id: "p1", epoch: 4, slots: [][2]int{{0, 99}, {200, 200}}, replicas: 2, listed: 3},
			{addr: "[::2]:1", id: "p2", epoch: 9, slots: [][2]int{{100, 199}}, listed: 1},
		},
		peers: []string{"seed:5"}, weight: 1, detached: 1, electorate: 2,
	}
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(report{}, claim{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestCountReplicas(t *testing.T) {
	online, attached := countReplicas(strings.ReplaceAll(`# Replication
slave0:ip=a,port=1,state=online,offset=90,lag=1,type=replica
slave1:ip=b,port=1,state=online,offset=40,lag=10
slave2:ip=c,port=1,state=online,offset=0,lag=0
slave3:ip=d,port=1,state=wait_bgsave,offset=0,lag=0,type=rdb-channel
master_repl_offset:90
`, "\n", "\r\n"))
	if online != 1 || attached != 2 {
		t.Errorf("%d online and %d attached, want 1 and 2", online, attached)
	}
}
