package topology

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/resp"
)

const slotCount = 16384

// Slot returns the CRC-16 (XMODEM) of a key, or of its hash tag, as a slot.
func Slot(key string) int {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			key = tag
		}
	}
	var crc uint16
	for i := range len(key) {
		// A whole byte is divided by x¹⁶ + x¹² + x⁵ + 1 at once; q is the quotient.
		q := crc>>8 ^ uint16(key[i])
		q ^= q >> 4
		crc = crc<<8 ^ q<<12 ^ q<<5 ^ q
	}
	return int(crc) % slotCount
}

// Resolve completes an address that the node at from gave. IPv6 hosts come
// without brackets, and no host means the node's own.
func Resolve(from, addr string) string {
	colon := strings.LastIndexByte(addr, ':')
	host := strings.Trim(addr[:max(0, colon)], "[]?")
	own, _, _ := net.SplitHostPort(from)
	return net.JoinHostPort(cmp.Or(host, own), addr[colon+1:])
}

// ParseCluster reads the opinion of the node at from. CLUSTER NODES has the
// epochs and each node's health; only CLUSTER SLOTS has the addresses that
// redirects use.
func ParseCluster(from, table string, slots resp.Value) *Opinion {
	endpoints := map[string]string{}
	for _, slotRange := range slots.Elems {
		for _, e := range slotRange.Elems[min(2, len(slotRange.Elems)):] { // host, port, id
			endpoints[e.At(2).Str] = e.At(0).Str + ":" + strconv.FormatInt(e.At(1).Int, 10)
		}
	}
	nodes := parseNodes(table)
	o := &Opinion{Hostnames: map[string]string{}}
	replicas := map[string][]string{}
	for i, n := range nodes {
		addr := Resolve(from, cmp.Or(endpoints[n.id], n.addr))
		o.Known, o.Hostnames[addr], nodes[i].addr = append(o.Known, n.id), n.hostname, addr
		if endpoints[n.id] != "" {
			o.Peers = append(o.Peers, addr)
		}
		if n.is("myself") {
			o.Author, o.Votes = n.id, n.is("master") && len(n.slots) > 0
		}
		replicas[n.primary] = append(replicas[n.primary], Resolve(from, n.addr))
	}
	for _, n := range nodes {
		if !n.is("master") || len(n.slots) == 0 && !n.isUp() {
			continue
		}
		o.Shards = append(o.Shards, Shard{
			Addr: n.addr, ID: n.id, Epoch: n.epoch, Replicas: replicas[n.id],
			Slots: n.slots, Leaving: n.leaving, Importing: n.importing,
		})
		if len(n.slots) > 0 {
			o.Electorate++
		}
	}
	return o
}

// clusterNode is one line of CLUSTER NODES.
type clusterNode struct {
	id, addr, hostname, primary string
	flags                       []string
	epoch                       int64
	slots                       [][2]int
	leaving                     []int
	importing                   bool
}

func parseNodes(table string) (nodes []clusterNode) {
	for line := range strings.Lines(table) {
		f := strings.Fields(line)
		if len(f) < 8 {
			continue
		}
		n := clusterNode{id: f[0], flags: strings.Split(f[2], ","), primary: f[3], epoch: number(f[6])}
		n.addr, _, _ = strings.Cut(f[1], "@") // ip:port@port,hostname,more
		n.hostname = append(strings.Split(f[1], ","), "")[1]
		for _, s := range f[8:] {
			from, to, _ := strings.Cut(s, "-")
			first, last := number(from), number(cmp.Or(to, from))
			switch {
			case strings.Contains(s, "->-"): // [slot->-node]
				n.leaving = append(n.leaving, int(number(strings.TrimPrefix(from, "["))))
			case s[0] == '[':
				n.importing = true
			case first >= 0 && first <= last && last < slotCount:
				n.slots = append(n.slots, [2]int{int(first), int(last)})
			}
		}
		nodes = append(nodes, n)
	}
	return nodes
}

func (n clusterNode) is(flag string) bool { return slices.Contains(n.flags, flag) }

func (n clusterNode) isUp() bool { return !n.is("fail") && !n.is("fail?") && !n.is("noaddr") }
