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
		if spare, _ := n.probeIdle(n.spare()); spare != nil {
			return spare, nil
		}
	}
	return cn, err
}

// dialPrimary dials. If n is a primary's address, the connection leads to it.
func (n *node) dialPrimary() (*connection, error) {
	began, redials := time.Now(), maxRedials
	if n.silentSince.Load() != nil {
		redials = 1 // it is being retried anyway
	}
	for ; ; redials-- {
		cn, err := n.dial()
		if err != nil || !n.isAstray(cn) {
			return cn, err
		}
		cn.close()
		if redials == 0 || n.client.Mode() != Single || time.Since(began) > n.client.config.Timeout {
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
	if !errors.Is(err, errHungUp) || n.dialect.Load() != untested || n.client.Mode() == Sentinel || n.client.Mode() == Cluster {
		return cn, err
	}
	// Either it is going away, or it takes offence at the probe. To tell
	// which, have it answer something first.
	if cn, err = n.openAndProbe(true); errors.Is(err, errHungUp) {
		n.dialect.CompareAndSwap(untested, hangsUp)
		n.client.warnOnce("the proxy hangs up on INFO, so restarts and failovers behind it go unnoticed", err)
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
