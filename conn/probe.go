package conn

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

// recountAfter is how often WAIT is left to time out, where only that counts replicas.
const recountAfter = 25 * time.Second

// probeIdle probes cn, which may be nil, and returns it if it is still of use.
func (n *node) probeIdle(cn *connection) (*connection, error) {
	if cn == nil {
		return nil, nil
	}
	err := n.probe(cn, topology.Probe{At: time.Now()})
	if err == nil && !n.isAstray(cn) {
		return cn, nil
	}
	cn.close()
	n.broke(cn)
	return nil, err
}

// probe asks cn's server about itself and its deployment, updates the view, and
// sets cn.generation by it.
func (n *node) probe(cn *connection, r topology.Probe) (err error) {
	r.Addr, r.Breaks = n.addr, cn.breaks
	if n.sentinel {
		r.Opinion, err = n.askSentinel(cn)
	} else if r.Server, err = n.askServer(cn, r.Dialled); err == nil {
		// A proxy can change servers under an open connection.
		r.Dialled, cn.server = r.Dialled || r.Server.ID != cn.server.ID, *r.Server
		r.Opinion, err = n.askDeployment(cn, r.Server)
	}
	if err != nil {
		return err
	}
	v := n.client.apply(r)
	cn.generation = 0
	if p := v.Admit(r); p != nil {
		cn.generation = p.Generation
		err = n.exchangeNotices(cn, v, p)
	}
	cn.used = time.Now()
	return err
}

// ask is an exchange in which only a lasting refusal is a reply.
func (n *node) ask(cn *connection, commands ...command) ([]resp.Value, error) {
	replies, err := cn.exchange(time.Now().Add(n.client.config.Timeout), commands...)
	for _, reply := range replies {
		switch refusal := reply.Err(); {
		case Code(refusal) == "NOAUTH":
			return nil, n.wantsPassword()
		case Transient(refusal) && Code(refusal) != "MISCONF": // which PING gets, though reads work
			return nil, refusal
		}
	}
	return replies, err
}

func (n *node) wantsPassword() error {
	if n.sentinel {
		return resp.Error("NOAUTH the sentinel wants a password: give it as sentinel_password in the URL")
	}
	return resp.Error("NOAUTH the server wants a password")
}

// askServer asks INFO, and makes up from other commands what that leaves out.
func (n *node) askServer(cn *connection, dialled bool) (*topology.Server, error) {
	if n.dialect.Load() == hangsUp {
		_, err := n.ask(cn, command{"PING"})
		return &topology.Server{}, err
	}
	// A bare INFO can crash a miniredis that is closing, but some servers know
	// no other name for the default sections.
	replies, err := n.ask(cn, command{"INFO", "default"})
	if err == nil && strings.TrimSpace(replies[0].Str) == "" {
		replies, err = n.ask(cn, command{"INFO"})
	}
	if err != nil {
		return nil, err
	}
	if err := proxyFailure(replies[0]); err != nil {
		return nil, err
	}
	denied, s := replies[0].Err(), topology.ParseInfo(replies[0].Str, time.Now())
	if code := Code(denied); code != "NOPERM" && code != "ERR" {
		denied = nil // that is not how Redis refuses
	}
	if denied == nil && (s.Kind != "" || !dialled) {
		s.Kind = cmp.Or(s.Kind, cn.server.Kind)
		return &s, nil
	}
	if replies, err = n.ask(cn, command{"HELLO", "2"}); err != nil {
		return nil, err
	}
	if s.ReadHello(replies[0]); denied == nil {
		s.ClientID = 0 // an imitation, whose IDs need not grow
		return &s, nil
	}
	n.client.warnOnce("INFO is denied, so a restart of Redis can go unnoticed and free a lock early", denied)
	if replies, err = n.ask(cn, command{"TIME"}, command{"ROLE"}, command{"SCRIPT", "EXISTS", n.client.mark.sha}); err != nil {
		return nil, err
	}
	s.ReadTime(replies[0], time.Now())
	s.ReadRole(replies[1])
	s.Unmarked = dialled && replies[2].Kind == resp.Array && replies[2].At(0).Int == 0
	if s.Counted || s.Replica || s.Kind == "cluster" || n.client.Mode() == Sentinel {
		return &s, nil
	}
	return &s, n.countByWait(cn, &s)
}

func (n *node) countByWait(cn *connection, s *topology.Server) error {
	// WAIT counts the followers that are up to date. To be sure of them all it
	// must ask for one too many, and so time out, which is done only now and then.
	want, now := 0, time.Now()
	if p := n.client.view.Load().At(n.addr); p != nil {
		want = len(p.Server.Followers)
	}
	if last := n.recountedAt.Load(); last == nil || now.Sub(*last) > recountAfter {
		want = math.MaxInt16
		defer n.recountedAt.Store(&now)
	}
	replies, err := n.ask(cn, command{"WAIT", strconv.Itoa(want), "50"})
	if err != nil {
		return err
	}
	if s.ReadWait(replies[0]); !s.Counted && n.client.config.Replicas == 0 {
		n.client.warnOnce("replicas cannot be counted, so a failover can lose a lock", replies[0].Err())
	}
	return nil
}

// askDeployment returns s's opinion if it is a node of a cluster. It fails if s
// is not what the URL should lead to.
func (n *node) askDeployment(cn *connection, s *topology.Server) (*topology.Opinion, error) {
	switch mode := n.client.Mode(); {
	case s.Kind == "sentinel":
		return nil, errIsSentinel
	case mode == "" && s.Kind != "cluster" && len(n.client.target.Addrs) > 1:
		return nil, errNotCluster
	case s.Kind != "cluster" || mode == Single || mode == Sentinel:
		return nil, nil
	}
	replies, err := n.ask(cn, command{"CLUSTER", "NODES"}, command{"CLUSTER", "SLOTS"})
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(replies[0].Err(), replies[1].Err()); err != nil {
		return nil, fmt.Errorf("CLUSTER NODES and CLUSTER SLOTS are needed: %w", err)
	}
	opinion := topology.ParseCluster(n.addr, replies[0].Str, replies[1])
	if opinion.Electorate == 0 {
		return nil, errors.New("the cluster has no slots assigned")
	}
	return opinion, nil
}

func (n *node) askSentinel(cn *connection) (*topology.Opinion, error) {
	about := func(what string) command { return command{"SENTINEL", what, n.client.target.Master} }
	r, err := n.ask(cn, about("MASTER"), about("REPLICAS"), about("SENTINELS"), command{"SENTINEL", "MYID"}, about("MASTER"))
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(r[0].Err(), r[1].Err(), r[4].Err()); err != nil {
		return nil, fmt.Errorf("asked for the primary %q: %w", n.client.target.Master, err)
	}
	return topology.ParseSentinel(n.addr, topology.SentinelReplies{Before: r[0], Replicas: r[1], Sentinels: r[2], MyID: r[3], After: r[4]}), nil
}
