package conn

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
	"github.com/holdfast/holdfast/conn/internal/topology"
)

// This file gathers the facts for rule 5 of package term.

// askOldWithin bounds the question to an old primary, which holds up its successor's beat.
const askOldWithin = time.Second

// witnessed is the way to the server whose term the guard is a witness of.
type witnessed struct {
	addr string
	// cn is kept open on a plain URL, since that leads to the successor afterwards.
	cn *connection
}

// prolongWitness hears that the authority has named a replica.
func (b *beat) prolongWitness() {
	c := b.client
	b.update(func(s *standing) {
		s.witness = c.rules.Prolong(s.witness, b.Server, b.Asked, c.clock(s, time.Now()))
	})
}

// seesHandover reports whether the beat's server has every write of the term that
// s is a witness of.
func (b *beat) seesHandover(s *standing) bool {
	if !b.mayBeHandover(s) || b.Marker.State == term.Lifted && b.Server.Term.Is(b.Marker.Term) {
		return false
	}
	old, err := b.askWitnessed()
	return err == nil && s.witness.Proves(old.Server, b.Server, b.client.clock(s, time.Now()))
}

func (b *beat) mayBeHandover(s *standing) bool {
	return s.witness.IsLive(b.client.clock(s, time.Now())) && b.Server.Term.PrevReplID == s.witness.ReplID
}

// askWitnessed returns what the old primary says of itself now.
func (b *beat) askWitnessed() (topology.Server, error) {
	ctx, cancel := context.WithTimeout(b.client.ctx, askOldWithin)
	defer cancel() // which closes a connection that is opened here
	w := &b.memory.witnessed
	cn := w.cn
	if cn == nil && (b.view.Mode == Single || w.addr == "") {
		return topology.Server{}, errHungUp
	}
	if cn == nil {
		var err error
		if cn, err = (&node{client: b.client, ctx: ctx, endpoint: endpoint{addr: w.addr}}).open(); err != nil {
			return topology.Server{}, err
		}
	}
	deadline, _ := ctx.Deadline()
	replies, err := cn.exchange(deadline, command{"INFO", "server"}, command{"INFO", "replication"})
	if err != nil {
		w.keep(nil)
		return topology.Server{}, err
	}
	return topology.ParseServer(info(replies[0]), info(replies[1]), time.Now()), nil
}

// keep closes the connection that was kept, and keeps cn, which may be nil.
func (w *witnessed) keep(cn *connection) {
	if w.cn != nil {
		w.cn.close()
	}
	w.cn = cn
}
