package conn

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

// maxRedials is how often a dial is repeated when it reaches a replica, since
// one address may spread connections over a primary and its replicas.
const maxRedials = 12

// recountAfter is how often WAIT is left to time out, where only that counts replicas.
const recountAfter = 25 * time.Second

// What a node does with a command that it does not know.
const (
	untested int32 = iota
	refuses
	hangsUp // as twemproxy does, so it is sent nothing optional
)

// connect returns a probed connection. A server that takes no more connections
// still serves the old ones, so failing a dial it takes one from a pool.
func (n *node) connect() (*connection, error) {
	cn, err := n.dialPrimary()
	if err != nil && !errors.Is(err, errReplica) && !errors.Is(err, errStranger) {
		if spare, _ := n.probeIdle(n.spare()); spare != nil {
			return spare, nil
		}
	}
	return cn, err
}

// dialPrimary dials. If n is a primary's address, the connection leads to it.
func (n *node) dialPrimary() (*connection, error) {
	began := time.Now()
	for redials := 0; ; redials++ {
		cn, err := n.dial()
		if err != nil || !n.isAstray(cn) {
			return cn, err
		}
		cn.close()
		if redials == maxRedials || n.client.Mode() != Single || time.Since(began) > n.client.config.Timeout {
			if cn.server.Replica {
				return nil, errReplica
			}
			return nil, errStranger
		}
	}
}

// isAstray reports whether cn should lead to a primary, and does not.
func (n *node) isAstray(cn *connection) bool {
	return cn.generation == 0 && n.client.view.Load().primaryOf(n) != nil
}

// dial opens a connection and learns whom it has reached.
func (n *node) dial() (*connection, error) {
	cn, err := n.openAndProbe(false)
	if !errors.Is(err, errHungUp) || n.sentinel || n.dialect.Load() != untested {
		return cn, err
	}
	// Either it is going away, or it takes offence at the probe. To tell
	// which, have it answer something first.
	if cn, err = n.openAndProbe(true); errors.Is(err, errHungUp) {
		n.dialect.CompareAndSwap(untested, hangsUp)
		return n.openAndProbe(false)
	}
	return cn, err
}

func (n *node) openAndProbe(pingFirst bool) (*connection, error) {
	began := time.Now()
	cn, err := n.open()
	if err != nil {
		return nil, err
	}
	if pingFirst {
		_, err = n.ask(cn, command{"PING"})
	}
	if err == nil {
		if err = n.probe(cn, topology.Probe{At: began, Dialled: true}); isHangUp(err) {
			err = fmt.Errorf("%w: %w", errHungUp, err)
		}
	}
	if err != nil {
		cn.close()
		return nil, err
	}
	n.dialect.CompareAndSwap(untested, refuses)
	return cn, nil
}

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
	replies, err := n.ask(cn, command{"INFO"})
	if err != nil {
		return nil, err
	}
	if err := proxyFailure(replies[0]); err != nil {
		return nil, err
	}
	denied, s := replies[0].Err(), topology.ParseInfo(replies[0].Str, time.Now())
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
	if s.Replica {
		return &s, nil
	}
	// Assume the worst of its policy, unless the user has so few rights that
	// nothing could be done about it.
	if replies, err = n.ask(cn, command{"TIME"}); err != nil {
		return nil, err
	}
	s.Evicts = replies[0].Err() == nil
	return &s, n.countFollowers(cn, &s)
}

func (n *node) countFollowers(cn *connection, s *topology.Server) error {
	replies, err := n.ask(cn, command{"ROLE"})
	if err != nil {
		return err
	}
	if s.ReadRole(replies[0]); s.Counted || s.Kind == "cluster" || n.client.Mode() == Sentinel {
		return nil
	}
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
	if replies, err = n.ask(cn, command{"WAIT", strconv.Itoa(want), "50"}); err != nil {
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
