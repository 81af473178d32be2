package topology

import (
	"cmp"
	"net"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/resp"
)

// SentinelReplies are one sentinel's answers to the subcommands of those names.
type SentinelReplies struct {
	Master, Replicas, Sentinels, MyID resp.Value
}

// ParseSentinel reads the opinion of the sentinel at addr.
func ParseSentinel(addr string, r SentinelReplies) *Opinion {
	s := Shard{
		Addr:          address(r.Master),
		ID:            r.Master.Field("runid").Str,
		Epoch:         number(r.Master.Field("config-epoch").Str),
		HidesReplicas: number(r.Master.Field("num-slaves").Str) > int64(len(r.Replicas.Elems)),
	}
	if strings.Contains(r.Master.Field("flags").Str, "failover_in_progress") {
		s.Epoch = failingOver
	}

	o := &Opinion{Votes: true, Electorate: int(number(r.Master.Field("num-other-sentinels").Str)) + 1}
	for _, peer := range r.Sentinels.Elems {
		o.Known, o.Peers = append(o.Known, peer.Field("runid").Str), append(o.Peers, address(peer))
	}
	// One that may not say who it is, is known as the one that it does not list.
	slices.Sort(o.Known)
	if o.Author = r.MyID.Str; r.MyID.Kind != resp.Bulk {
		o.Author = cmp.Or(strings.Join(o.Known, ","), addr)
	}
	for _, replica := range r.Replicas.Elems {
		o.Known, s.Replicas = append(o.Known, replica.Field("runid").Str), append(s.Replicas, address(replica))
	}
	o.Known = slices.DeleteFunc(append(o.Known, o.Author, s.ID), func(id string) bool { return id == "" })
	o.Shards = []Shard{s}
	return o
}

func address(instance resp.Value) string {
	return net.JoinHostPort(instance.Field("ip").Str, instance.Field("port").Str)
}
