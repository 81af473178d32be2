package topology

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/conn/internal/term"
	"github.com/holdfast/holdfast/resp"
)

var start = time.Unix(1e9, 0)

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// words returns an array of bulk strings.
func words(text string) (v resp.Value) {
	v.Kind = resp.Array
	for word := range strings.FieldsSeq(text) {
		v.Elems = append(v.Elems, resp.Value{Kind: resp.Bulk, Str: word})
	}
	return v
}

func array(elems ...resp.Value) resp.Value { return resp.Value{Kind: resp.Array, Elems: elems} }

// The slots are those that CLUSTER KEYSLOT gives.
func TestSlot(t *testing.T) {
	for key, want := range map[string]int{"123456789": 0x31c3, "foo": 12182, "a{foo}b{c}": 12182, "a": 15495, "{a}b": 15495} {
		if got := Slot(key); got != want {
			t.Errorf("%q is in slot %d, want %d", key, got, want)
		}
	}
	if Slot("{}{a}") == Slot("a") {
		t.Error("an empty tag does not end the search for one")
	}
}

func TestParseServer(t *testing.T) {
	for name, test := range map[string]struct {
		info string
		want Server
	}{
		"a promoted replica": {`# Server
redis_mode:standalone
run_id:r
uptime_in_seconds:7
role:master
slave0:ip=a,port=1,state=online,offset=90,lag=1,type=replica
slave1:ip=::2,port=1,state=online,offset=40,lag=10
slave2:ip=c,port=1,state=online,offset=0,lag=0
slave3:ip=d,port=1,state=wait_bgsave,offset=0,lag=0,type=rdb-channel
master_replid:new
master_replid2:old
master_repl_offset:90
second_repl_offset:31
repl_backlog_active:1
`, Server{
			Server:   term.Server{Term: term.Term{RunID: "r", PrevReplID: "old", PrevOffset: 31}, ReplID: "new", Backlog: true},
			HasRunID: true, Kind: "standalone", Boot: start.Add(-6 * time.Second),
			Followers: []Follower{{"a:1", true}, {"[::2]:1", false}, {"c:1", false}, {"d:1", false}},
		}},
		"a new Valkey replica": {
			"server_mode:cluster\nrole:slave\nmaster_replid2:0000\nsecond_repl_offset:-1\n",
			Server{Server: term.Server{Replica: true}, Kind: "cluster", Boot: start},
		},
		"one with no run ID, whose lag is in writes": {
			"role:master\nmaster_replid:only\nslave0:ip=a,port=1,offset=0,lag=500\nmaster_repl_offset:500\n",
			Server{Server: term.Server{Term: term.Term{RunID: "only"}, ReplID: "only", Backlog: true}, Boot: start, Followers: []Follower{{"a:1", true}}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			info := Info(strings.ReplaceAll(test.info, "\n", "\r\n"))
			wantEqual(t, ParseServer(info, info, start), test.want)
		})
	}
}

func TestServerEvictsUnlessItSaysOtherwise(t *testing.T) {
	for info, want := range map[Info]bool{
		"maxmemory:100\nmaxmemory_policy:volatile-lru\n": true,
		"maxmemory:100\nmaxmemory_policy:noeviction\n":   false,
		"maxmemory:0\nmaxmemory_policy:allkeys-lru\n":    false,
		"maxmemory:0\n": true,
		"":              true,
	} {
		if got, _ := info.Eviction(); got != want {
			t.Errorf("%q: evicts is %t", info, got)
		}
	}
}

func TestParseSentinel(t *testing.T) {
	const primary = "ip p port 1 runid P config-epoch 4 num-other-sentinels 2 num-slaves 3 flags "
	replies := SentinelReplies{
		Master: words(primary + "master"), MyID: resp.Value{Kind: resp.Bulk, Str: "S1"},
		Sentinels: array(words("ip s3 port 1 runid S3"), words("ip s2 port 1 runid S2")),
		Replicas:  array(words("ip a port 1 runid A flags slave"), words("ip d port 1 flags s_down,slave")),
	}
	wantEqual(t, ParseSentinel("s1:1", replies), &Opinion{
		Author: "S1", Votes: true, Electorate: 3, Peers: []string{"s3:1", "s2:1"}, Known: []string{"S2", "S3", "A", "S1", "P"},
		Shards: []Shard{{Addr: "p:1", ID: "P", Epoch: 4, Replicas: []string{"a:1", "d:1"}, HidesReplicas: true}},
	})

	replies.MyID = resp.Value{Kind: resp.Failure, Str: "NOPERM"}
	replies.Master = words(primary + "master,failover_in_progress")
	byName, byAddress := ParseSentinel("name:1", replies), ParseSentinel("s1:1", replies)
	if byName.Author != byAddress.Author || byName.Shards[0].Epoch != failingOver {
		t.Errorf("got %+v and %+v, want one author, that leads a failover", byName, byAddress)
	}
}

func TestParseCluster(t *testing.T) {
	const table = `p1 10.0.0.1:1@2 myself,master - 0 0 4 connected 0-99 200 [7->-p2] [150-<-p2]
p2 ::2:1@2,name,tls-port=0 master - 0 100000 9 connected 100-199
p3 10.0.0.3:1@2 master,fail - 1 1 2 disconnected
up 10.0.0.4:1@2 slave p1 0 99500 4 connected
silent 10.0.0.7:1@2 slave p2 89000 88000 9 connected
`
	endpoint := func(host, id string) resp.Value {
		return array(resp.Value{Str: host}, resp.Value{Int: 5}, resp.Value{Str: id})
	}
	got := ParseCluster("seed:1", table, array(array(resp.Value{}, resp.Value{}, endpoint("", "p1"), endpoint("replica", "up"))))
	wantEqual(t, got.Hostnames["[::2]:1"], "name")
	got.Hostnames = nil
	wantEqual(t, got, &Opinion{
		Author: "p1", Votes: true, Electorate: 2, Peers: []string{"seed:5", "replica:5"},
		Known: []string{"p1", "p2", "p3", "up", "silent"},
		Shards: []Shard{
			{Addr: "seed:5", ID: "p1", Epoch: 4, Slots: [][2]int{{0, 99}, {200, 200}}, Leaving: []int{7}, Importing: true, Replicas: []string{"10.0.0.4:1"}},
			{Addr: "[::2]:1", ID: "p2", Epoch: 9, Slots: [][2]int{{100, 199}}, Replicas: []string{"10.0.0.7:1"}},
		},
	})
}
