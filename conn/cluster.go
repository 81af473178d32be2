package conn

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

const (
	slotCount = 16384
	maxHops   = 2 // redirects for one call: MOVED, then ASK
)

// Slot returns the CRC-16 (XMODEM) of a key, or of its hash tag, as a slot.
func Slot(key string) int {
	if _, rest, ok := strings.Cut(key, "{"); ok {
		if tag, _, ok := strings.Cut(rest, "}"); ok && tag != "" {
			key = tag
		}
	}
	var crc uint16
	for i := range len(key) {
		crc ^= uint16(key[i]) << 8
		for range 8 {
			crc = crc<<1 ^ crc>>15*0x1021
		}
	}
	return int(crc) % slotCount
}

// redirect returns the pool that a MOVED or ASK error points calls to, or nil.
// It follows only to a known primary, since a write there needs its replica
// count; a new one is known after the next survey.
func (c *Client) redirect(from *node, calls []*Call, err error) *pool {
	words := strings.Fields(err.Error()) // code, slot, host:port
	target := c.view.Load().primaryAt(from.resolve(words[len(words)-1]))
	if words[0] == "MOVED" || target == nil {
		c.resurvey()
	}
	if target == nil || target.node == from || calls[0].hops >= maxHops {
		return nil
	}
	for _, call := range calls {
		call.hops++
		call.asking = words[0] == "ASK"
	}
	return target.pool(calls)
}

// resolve completes an address that n gave. IPv6 hosts come without brackets,
// and no host means n's own.
func (n *node) resolve(addr string) string {
	colon := strings.LastIndexByte(addr, ':')
	host := strings.Trim(addr[:max(0, colon)], "[]?")
	own, _, _ := net.SplitHostPort(n.addr)
	return net.JoinHostPort(cmp.Or(host, own), addr[colon+1:])
}

// askCluster asks a node of a cluster about all of them. CLUSTER NODES has the
// epochs and each node's health; only CLUSTER SLOTS has the addresses that
// redirects use.
func (c *Client) askCluster(n *node) report {
	table, err := n.command(c.ctx, "CLUSTER", "NODES")
	if err != nil {
		return report{err: fmt.Errorf("CLUSTER NODES: %w", err)}
	}
	slots, err := n.command(c.ctx, "CLUSTER", "SLOTS")
	if err != nil {
		return report{err: fmt.Errorf("CLUSTER SLOTS: %w", err)}
	}
	r := n.readCluster(parseMembers(table.Str), slots)
	if r.electorate == 0 {
		return report{err: n.noAnswer(errors.New("the cluster has no slots assigned"))}
	}
	// The cluster's links are not replication's. A replica that answers the one
	// but is off the other is still syncing, or cannot, and will confirm nothing.
	info, err := n.command(c.ctx, "INFO", "replication")
	_, attached := countReplicas(info.Str)
	if r.detached = max(0, r.detached-attached); err != nil {
		r.detached = 0
	}
	return r
}

func (n *node) readCluster(members []member, slots resp.Value) (r report) {
	addrs := map[string]string{}
	for _, slotRange := range slots.Elems {
		for _, e := range slotRange.Elems[min(2, len(slotRange.Elems)):] { // host, port, id
			addrs[e.At(2).Str] = e.At(0).Str + ":" + strconv.FormatInt(e.At(1).Int, 10)
		}
	}
	var now int64 // by the voter's clock: when it last heard from anyone
	for _, m := range members {
		now = max(now, m.pinged, m.ponged)
	}
	for _, m := range members {
		addr := n.resolve(cmp.Or(addrs[m.id], m.addr))
		if addrs[m.id] != "" {
			r.peers = append(r.peers, addr)
		}
		if !m.is("master") || len(m.slots) == 0 && (m.is("fail") || m.is("noaddr")) {
			continue
		}
		p := claim{addr: addr, id: m.id, epoch: m.epoch, slots: m.slots}
		for _, replica := range members {
			if replica.primary == m.id {
				p.listed++
				if replica.isUp(now) {
					p.replicas++
				}
				if m.is("myself") && replica.linked && replica.pinged == 0 {
					r.detached++ // unless INFO says otherwise
				}
			}
		}
		r.claims = append(r.claims, p)
		if len(m.slots) > 0 {
			r.electorate++
			if m.is("myself") {
				r.weight = 1
			}
		}
	}
	return r
}

// member is one line of CLUSTER NODES.
type member struct {
	id, addr, primary string
	flags             []string
	pinged, ponged    int64 // in ms; pinged is 0 unless a ping is unanswered
	epoch             int64
	linked            bool
	slots             [][2]int
}

func parseMembers(table string) (members []member) {
	for line := range strings.Lines(table) {
		f := strings.Fields(line)
		if len(f) < 8 {
			continue
		}
		m := member{
			id: f[0], flags: strings.Split(f[2], ","), primary: f[3],
			pinged: number(f[4]), ponged: number(f[5]), epoch: number(f[6]), linked: f[7] == "connected",
		}
		m.addr, _, _ = strings.Cut(f[1], "@")
		for _, s := range f[8:] {
			from, to, _ := strings.Cut(s, "-")
			first, last := number(from), number(cmp.Or(to, from))
			if s[0] != '[' && first >= 0 && first <= last && last < slotCount { // [ marks a slot on the move
				m.slots = append(m.slots, [2]int{int(first), int(last)})
			}
		}
		members = append(members, m)
	}
	return members
}

func (m member) is(flag string) bool { return slices.Contains(m.flags, flag) }

func (m member) isUp(now int64) bool {
	return !m.is("fail") && !m.is("fail?") && !m.is("noaddr") &&
		(m.pinged == 0 || !gone(time.Duration(now-m.pinged)*time.Millisecond, !m.linked))
}
