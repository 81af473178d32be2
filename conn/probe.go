package conn

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

// identify learns which server a new connection has reached. That cannot change
// while it stays open, as a restart would close it.
func (n *node) identify(cn *connection) error {
	if n.sentinel {
		return nil
	}
	if n.dialect.Load() == hangsUp {
		_, err := n.ask(cn, command{"PING"})
		return err
	}
	// One section at a time is all that Redis 6 takes.
	replies, err := n.ask(cn, command{"INFO", "server"}, command{"INFO", "replication"})
	if err != nil {
		return err
	}
	if err := proxyFailure(replies[0]); err != nil {
		return err
	}
	if cn.server = topology.ParseServer(info(replies[0]), info(replies[1]), time.Now()); cn.server.Kind != "" {
		return nil
	}
	if replies, err = n.ask(cn, command{"HELLO", "2"}); err != nil {
		return err
	}
	cn.server.ReadHello(replies[0])
	return nil
}

// probe tells the view whom cn leads to, and what that server says of its deployment.
func (n *node) probe(cn *connection) (err error) {
	r, asked := topology.Probe{Addr: n.addr, Dialled: cn.dialled}, time.Now()
	if n.sentinel {
		r.Opinion, err = n.askSentinel(cn)
	} else {
		r.Server = &cn.server
		r.Opinion, err = n.askDeployment(cn)
	}
	if err != nil {
		return err
	}
	if r.Opinion != nil {
		r.Opinion.Asked, cn.nodeID = asked, r.Opinion.Author
	}
	n.client.apply(r)
	cn.used = time.Now()
	return nil
}

// ask is an exchange in which only a lasting refusal is a reply.
func (n *node) ask(cn *connection, commands ...command) ([]resp.Value, error) {
	replies, err := cn.exchange(time.Now().Add(n.client.config.Timeout), commands...)
	for _, reply := range replies {
		if err := n.outage(reply); err != nil {
			return nil, err
		}
	}
	return replies, err
}

// outage returns reply's error, unless that is a lasting refusal of its command.
func (n *node) outage(reply resp.Value) error {
	switch refusal := reply.Err(); {
	case Code(refusal) == "NOAUTH" && n.sentinel:
		return resp.Error("NOAUTH the sentinel wants a password: give it as sentinel_password in the URL")
	case Code(refusal) == "NOAUTH":
		return resp.Error("NOAUTH the server wants a password")
	case Transient(refusal) && Code(refusal) != "MISCONF": // which PING gets, though reads work
		return refusal
	}
	return nil
}

// askDeployment returns the opinion of cn's server if it is a node of a cluster. It
// fails if that is not what the URL should lead to.
func (n *node) askDeployment(cn *connection) (*topology.Opinion, error) {
	switch mode, kind := n.client.Mode(), cn.server.Kind; {
	case kind == "sentinel":
		return nil, errIsSentinel
	case mode == "" && kind != "cluster" && len(n.client.target.Addrs) > 1:
		return nil, errNotCluster
	case kind != "cluster" || mode == Single || mode == Sentinel:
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
	r, err := n.ask(cn, about("MASTER"), about("REPLICAS"), about("SENTINELS"), command{"SENTINEL", "MYID"})
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(r[0].Err(), r[1].Err()); err != nil {
		return nil, fmt.Errorf("asked for the primary %q: %w", n.client.target.Master, err)
	}
	return topology.ParseSentinel(n.addr, topology.SentinelReplies{Master: r[0], Replicas: r[1], Sentinels: r[2], MyID: r[3]}), nil
}
