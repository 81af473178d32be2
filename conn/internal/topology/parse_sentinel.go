package topology

import (
	"cmp"
	"net"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/resp"
)

// SentinelReplies are one sentinel's answers. The primary is read before and
// after the rest, since a failover in between would give it another's replicas.
type SentinelReplies struct {
	Before, Replicas, Sentinels, MyID, After resp.Value
}

// ParseSentinel reads the opinion of the sentinel at addr.
func ParseSentinel(addr string, r SentinelReplies) *Opinion {
	flags := r.Before.Field("flags").Str + "," + r.After.Field("flags").Str
	s := Shard{
		Addr:    address(r.After),
		ID:      r.After.Field("runid").Str,
		Epoch:   number(r.After.Field("config-epoch").Str),
		Healthy: flags == "master,master",
	}
	if strings.Contains(flags, "failover_in_progress") {
		s.Epoch = -1 // the leader shows the new epoch beside the old address
	}
	s.FailingOver = s.Epoch != number(r.Before.Field("config-epoch").Str)

	o := &Opinion{Votes: true, Electorate: int(number(r.After.Field("num-other-sentinels").Str)) + 1}
	for _, peer := range r.Sentinels.Elems {
		o.Known, o.Peers = append(o.Known, peer.Field("runid").Str), append(o.Peers, address(peer))
	}
	// One that may not say who it is, is known as the one that it does not list.
	slices.Sort(o.Known)
	if o.Author = r.MyID.Str; r.MyID.Kind != resp.Bulk {
		o.Author = cmp.Or(strings.Join(o.Known, ","), addr)
	}
	for _, replica := range r.Replicas.Elems {
		id, addr := replica.Field("runid").Str, address(replica)
		if o.Known = append(o.Known, id); replica.Field("slave-priority").Str != "0" { // which is never promoted
			s.Replicas = append(s.Replicas, Replica{ID: id, Addr: addr, Peer: addr, State: replicaState(replica)})
		}
	}
	s.Hidden = int(number(r.After.Field("num-slaves").Str)) - len(r.Replicas.Elems)
	o.Known = slices.DeleteFunc(append(o.Known, o.Author, s.ID), func(id string) bool { return id == "" })
	o.Shards = []Shard{s}
	return o
}

func address(instance resp.Value) string {
	return net.JoinHostPort(instance.Field("ip").Str, instance.Field("port").Str)
}

func replicaState(replica resp.Value) ReplicaState {
	flags := replica.Field("flags").Str
	switch {
	case strings.Contains(flags, "s_down"), gone(number(replica.Field("last-ok-ping-reply").Str), strings.Contains(flags, "disconnected")):
		return Down
	case replica.Field("master-link-status").Str != "ok":
		return Detached
	}
	return Following
}
