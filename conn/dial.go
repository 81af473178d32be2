package conn

import (
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/conn/internal/topology"
)

// maxRedials is how often a dial is repeated when it reaches a replica, since
// one address may spread connections over a primary and its replicas.
const maxRedials = 12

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
		if spare := n.spare(); spare != nil && n.stillAnswers(spare) {
			return spare, nil
		}
	}
	return cn, err
}

// stillAnswers tests an idle connection, and closes it if it does not.
func (n *node) stillAnswers(cn *connection) bool {
	if _, err := n.ask(cn, command{"PING"}); err != nil {
		cn.close()
		n.broke(cn)
		return false
	}
	cn.used = time.Now()
	return true
}

// dialPrimary returns a new connection to n's primary.
func (n *node) dialPrimary() (*connection, error) {
	cn, err := n.dialUntilPrimary()
	switch {
	case err != nil:
		return nil, err
	case cn.server.Replica:
		err = errReplica
	case !n.leadsToPrimary(cn):
		err = errStranger
	default:
		return cn, nil
	}
	cn.close()
	return nil, err
}

// dialUntilPrimary dials again while a plain URL leads to replicas, and returns
// the last connection.
func (n *node) dialUntilPrimary() (*connection, error) {
	began, redials := time.Now(), maxRedials
	if n.silentSince.Load() != nil {
		redials = 1 // it is being retried anyway
	}
	for ; ; redials-- {
		cn, err := n.dial()
		if err != nil || !cn.server.Replica || redials == 0 || n.client.Mode() != Single || time.Since(began) > n.client.config.Timeout {
			return cn, err
		}
		cn.close()
	}
}

// leadsToPrimary reports whether cn leads to the server that the view has at n.
func (n *node) leadsToPrimary(cn *connection) bool {
	p := n.client.view.Load().primaryOf(n)
	return p != nil && cn.leadsTo(p)
}

func (cn *connection) leadsTo(p *topology.Primary) bool {
	return !p.Dialled.IsZero() && cn.server.Term.RunID == p.RunID && (cn.nodeID == "" || cn.nodeID == p.ID)
}

// dial opens a connection and learns whom it has reached.
func (n *node) dial() (*connection, error) {
	cn, err := n.openAndProbe(false)
	if !errors.Is(err, errHungUp) || n.dialect.Load() != untested || n.client.Mode() == Sentinel || n.client.Mode() == Cluster {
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
	cn, err := n.open()
	if err != nil {
		return nil, err
	}
	if pingFirst {
		_, err = n.ask(cn, command{"PING"})
	}
	if err == nil {
		if err = n.identify(cn); err == nil {
			err = n.probe(cn)
		}
		if isHangUp(err) {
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
