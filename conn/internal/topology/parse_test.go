package topology

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/resp"
)

func wantEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(Opinion{})); diff != "" {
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

func TestParseInfo(t *testing.T) {
	for name, test := range map[string]struct {
		info string
		want Server
	}{
		"a promoted replica": {`# Server
redis_mode:standalone
run_id:r
server_time_usec:1798757491250000
uptime_in_seconds:7
maxmemory:100
maxmemory_policy:volatile-lru
total_net_repl_input_bytes:203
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
			ID: "r", Kind: "standalone", Boot: start.Add(-7250 * time.Millisecond), Clock: start.Add(-7250 * time.Millisecond), Evicts: true, Policy: "volatile-lru",
			ReplID: "new", PrevReplID: "old", Offset: 90, PrevOffset: 30, HasFollowed: true, HadFollowers: true, Acked: 90,
			Counted: true, ListedBy: ByInfo, Followers: []Follower{{"a:1", true}, {"[::2]:1", false}, {"c:1", false}, {"d:1", false}},
		}},
		"a new Valkey replica": {
			"server_mode:cluster\nrole:slave\nmaster_replid2:0000\nsecond_repl_offset:-1\ntotal_net_repl_input_bytes:0\nmaxmemory:0\nmaxmemory_policy:allkeys-lru\n",
			Server{Kind: "cluster", Replica: true, Counted: true, ListedBy: ByInfo},
		},
		"Kvrocks, whose lag is in writes": {
			"role:master\nslave0:ip=a,port=1,offset=0,lag=500\nmaster_repl_offset:500\n",
			Server{Offset: 500, HasFollowed: true, Counted: true, ListedBy: ByInfo, Followers: []Follower{{"a:1", true}}},
		},
		"miniredis": {"# Clients\nconnected_clients:1\n", Server{HasFollowed: true}},
	} {
		t.Run(name, func(t *testing.T) {
			wantEqual(t, ParseInfo(strings.ReplaceAll(test.info, "\n", "\r\n"), start), test.want)
		})
	}
}

func TestServerWithoutInfo(t *testing.T) {
	var byRole, byWait Server
	byRole.ReadHello(array(append(words("mode standalone role master id").Elems, resp.Value{Int: 9})...))
	byRole.ReadRole(array(resp.Value{Str: "master"}, resp.Value{Int: 50}, array(words("a 1 50"), words("b 1 0"))))
	wantEqual(t, byRole, Server{Kind: "standalone", ClientID: 9, Counted: true, ListedBy: ByRole, Followers: []Follower{{"a:1", true}, {"b:1", false}}})

	byWait.ReadRole(resp.Value{Kind: resp.Failure, Str: "NOPERM"})
	wantEqual(t, byWait, Server{})
	byWait.ReadWait(resp.Value{Kind: resp.Integer, Int: 1})
	wantEqual(t, byWait, Server{Counted: true, Followers: []Follower{{Live: true}}})
}

func TestParseSentinel(t *testing.T) {
	const primary = "ip p port 1 runid P config-epoch 4 num-other-sentinels 2 num-slaves 6 flags "
	replies := SentinelReplies{
		Before: words(primary + "master"), After: words(primary + "master"), MyID: resp.Value{Kind: resp.Bulk, Str: "S1"},
		Sentinels: array(words("ip s3 port 1 runid S3"), words("ip s2 port 1 runid S2")),
		Replicas: array(
			words("ip a port 1 runid A flags slave,disconnected master-link-status ok last-ok-ping-reply 900"),
			words("ip b port 1 runid B flags slave master-link-status err"),
			words("ip c port 1 runid C flags slave,disconnected master-link-status ok last-ok-ping-reply 2000"),
			words("ip d port 1 flags s_down,slave master-link-status ok"),
			words("ip e port 1 runid E flags slave master-link-status ok slave-priority 0")),
	}
	wantEqual(t, ParseSentinel("s1:1", replies), &Opinion{
		Author: "S1", Votes: true, Electorate: 3, Peers: []string{"s3:1", "s2:1"},
		Known: []string{"S2", "S3", "A", "B", "C", "E", "S1", "P"},
		Shards: []Shard{{Addr: "p:1", ID: "P", Epoch: 4, Healthy: true, Hidden: 1, Replicas: []Replica{
			{"A", "a:1", "a:1", Following}, {"B", "b:1", "b:1", Detached}, {"C", "c:1", "c:1", Down}, {"", "d:1", "d:1", Down},
		}}},
	})

	replies.MyID = resp.Value{Kind: resp.Failure, Str: "NOPERM"}
	replies.After = words(primary + "master,failover_in_progress")
	byName, byAddress := ParseSentinel("name:1", replies), ParseSentinel("s1:1", replies)
	if s := byName.Shards[0]; byName.Author != byAddress.Author || s.Healthy || !s.FailingOver || s.Epoch != -1 {
		t.Errorf("got %+v and %+v, want one author, that leads a failover", byName, byAddress)
	}
}

func TestParseCluster(t *testing.T) {
	const table = `p1 10.0.0.1:1@2 myself,master - 0 0 4 connected 0-99 200 [7->-p2]
p2 ::2:1@2,name,tls-port=0 master - 0 100000 9 connected 100-199
p3 10.0.0.3:1@2 master,fail - 1 1 2 disconnected
up 10.0.0.4:1@2 slave p1 0 99500 4 connected
blip 10.0.0.5:1@2 slave p1 99000 98000 4 disconnected
cut 10.0.0.6:1@2 slave p1 97000 96000 4 disconnected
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
		Known: []string{"p1", "p2", "p3", "up", "blip", "cut", "silent"},
		Shards: []Shard{
			{Addr: "seed:5", ID: "p1", Epoch: 4, Slots: [][2]int{{0, 99}, {200, 200}}, Healthy: true, Migrating: true, Replicas: []Replica{
				{"up", "replica:5", "10.0.0.4:1", Following}, {"blip", "10.0.0.5:1", "10.0.0.5:1", Following}, {"cut", "10.0.0.6:1", "10.0.0.6:1", Down},
			}},
			{Addr: "[::2]:1", ID: "p2", Epoch: 9, Slots: [][2]int{{100, 199}}, Healthy: true, Replicas: []Replica{{"silent", "10.0.0.7:1", "10.0.0.7:1", Down}}},
		},
	})
}

func TestPromotionIsToldFromARestart(t *testing.T) {
	for name, test := range map[string]struct {
		predecessor       string
		received, backlog int
		want              bool
	}{
		"a first boot":                            {"0000", 0, 0, false},
		"a primary back from a snapshot":          {"old", 0, 1, false},
		"a promoted replica":                      {"old", 203, 1, true},
		"a replica promoted before it could sync": {"old", 0, 0, true},
	} {
		s := ParseInfo(fmt.Sprintf("master_replid2:%s\ntotal_net_repl_input_bytes:%d\nrepl_backlog_active:%d\n", test.predecessor, test.received, test.backlog), start)
		if got := s.WasPromoted(); got != test.want {
			t.Errorf("%s: WasPromoted is %t", name, got)
		}
	}
}
