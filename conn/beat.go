package conn

import (
	"cmp"
	"errors"
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
	"github.com/holdfast/holdfast/conn/internal/topology"
	"github.com/holdfast/holdfast/resp"
)

// This file gathers the facts for rule 1 of package term, and does as it says.

// redialAfter is for how long after a dial the open connection to a lone server
// stands in for the authority.
const redialAfter = 20 * time.Second

// forever is older than any pause is long.
const forever = 100 * 365 * 24 * time.Hour

var (
	errNoMajority  = errors.New("no majority of the sentinels, or of the cluster's primaries, can be reached and names it as the primary")
	errDisowned    = errors.New("the sentinels know another server by its address, as they do for some seconds after a restart")
	errManyServers = errors.New("each connection leads to another server, or to a proxy with an identity of its own")
	errChanged     = errors.New("its replication ID has changed")
)

// beatMemory is what one beat leaves for the next.
type beatMemory struct {
	server    term.Server // as it was first read in its present term
	firstRead time.Time   // when that was; zero before the first beat
	dialled   time.Time   // when a dial last reached that server
	newTerms  int         // how many beats in a row have each found a new term
	mustDial  bool        // an open connection will not do for the next beat

	firstRunID string // see [term.Beat]

	// marker was the marker at markerAt. It is used where the server keeps none.
	marker   term.Marker
	markerAt term.Time

	witnessed witnessed
	warnedOf  term.Term
}

// beat is one attempt to get a permit.
type beat struct {
	*guard
	node      *node
	cn        *connection
	mustBeNew bool // cn had to be dialled, though there may be idle ones

	view    *view // from before the server was read
	primary *topology.Primary
	key     string // of the marker; empty if the server is to keep none

	term.Beat           // the facts so far
	asked     time.Time // Asked, with the wall clock's reading
	stored    storedMarker
	donor     term.Permit // whose pause the marker has taken over
	followers []topology.Follower
	eviction  topology.Info
}

// beat tries to get a permit from n, as part of the refresh that began then. It
// returns an error only if n could not be reached.
func (g *guard) beat(n *node, began time.Time) error {
	b := &beat{guard: g, node: n}
	permit, err := b.run()
	if errors.Is(err, errChanged) || isHangUp(err) && b.cn != nil {
		b.hangUp() // an idle connection was out of date
		g.memory.mustDial = true
		b = &beat{guard: g, node: n}
		permit, err = b.run()
	}
	return b.finish(began, permit, err)
}

// run returns the permit, which is zero if another beat must follow.
func (b *beat) run() (term.Permit, error) {
	c, m := b.client, &b.memory
	if err := b.connect(); err != nil {
		return term.Permit{}, err
	}
	b.view = c.view.Load()
	i := b.view.indexAt(b.node.addr)
	if i < 0 || b.view.guards[i] != b.guard {
		return term.Permit{}, nil
	}
	if b.primary = &b.view.Primaries[i]; c.rules.Quarantine >= 0 && b.cn.server.Term.RunID != "" {
		b.key = b.view.markerKey(i)
	}
	if m.firstRunID == "" && !b.cn.server.Replica {
		m.firstRunID = b.cn.server.Term.RunID
	}
	b.FirstRunID = m.firstRunID

	// The authority's answer must be in hand before the server and its marker are
	// read. Rule 1 also wants the term read before the question: an earlier beat has
	// done that, or else this one is not [term.Beat.Settled] and stamps no pause.
	naming, err := b.askAuthority()
	if err != nil {
		return term.Permit{}, err
	}
	reached := time.Now()
	b.asked, b.Asked = naming.Asked, c.at(naming.Asked)
	if err := b.read(); err != nil {
		return term.Permit{}, err
	}
	b.FirstRead, b.Contested = c.at(m.firstRead), naming.Undisputed.Before(m.firstRead)
	if err := b.readSignsOfPromotion(); err != nil {
		return term.Permit{}, err
	}
	s := b.standing.Load()
	b.HandedOver = s.donor.State == term.None && b.seesHandover(s)
	if b.view.Mode == Single && c.rules.IsLone(b.Beat, s.permit) && reached.Sub(m.dialled) < redialAfter {
		b.asked, b.Asked = reached, c.at(reached)
	}
	return b.stamp(s)
}

// connect gets the beat its connection. On a plain URL that is a new one, unless
// the server is lone. The first beat has the one that has just been dialled.
func (b *beat) connect() (err error) {
	m := &b.memory
	overdue := b.client.Mode() == Single && !m.firstRead.IsZero() && time.Since(m.dialled) > redialAfter-time.Second
	if b.mustBeNew = m.mustDial || overdue; !b.mustBeNew {
		b.cn = b.node.takeForBeat()
	}
	if b.cn == nil {
		b.cn, err = b.node.dialUntilPrimary()
	}
	if Code(err) != "" && !b.mustBeNew { // it takes no more connections, but serves those that it has
		if b.cn = b.node.spare(); b.cn != nil {
			return nil
		}
	}
	return err
}

// askAuthority returns when the authority was asked, and named the server that the
// beat's connection leads to. A dial's time is from before its DNS lookup.
func (b *beat) askAuthority() (topology.Naming, error) {
	if b.view.Mode == Single {
		return topology.Naming{Asked: b.cn.dialled, Undisputed: b.cn.dialled}, nil
	}
	var runID string
	if b.cn.server.HasRunID {
		runID = b.cn.server.Term.RunID
	}
	naming := b.view.Naming(b.primary, runID)
	switch recent := time.Since(naming.Asked) < permitLife; {
	case !recent && naming.Stranger:
		return naming, errDisowned
	case !recent:
		return naming, errNoMajority
	case b.view.Mode == Cluster && b.cn.nodeID != b.primary.ID:
		return naming, errStranger
	}
	return naming, nil
}

// read fills in the server and its marker.
func (b *beat) read() error {
	replies, err := b.readServer()
	if err != nil {
		return err
	}
	if b.Server.Replica {
		b.prolongWitness()
		return errReplica
	}
	if b.key == "" {
		return b.useMarker(storedMarker{}, nil)
	}
	return b.useMarker(parseMarker(replies))
}

// readServer fills in the server, and returns the replies about its marker.
func (b *beat) readServer() ([]resp.Value, error) {
	c, m, dialled := b.client, &b.memory, b.cn.server
	if b.view.Mode == Sentinel {
		dialled.Term.Epoch = b.primary.Epoch
	}
	commands := []command{{"INFO", "replication"}, {"INFO", "memory"}}
	if b.node.dialect.Load() == hangsUp {
		commands = []command{{"PING"}, {"PING"}}
	}
	if b.key != "" {
		commands = append(commands, readMarker(b.key)...)
	}
	// What the server has loaded and received does not change within a term.
	newTerm := m.firstRead.IsZero() || !dialled.Term.Is(m.server.Term)
	history := len(commands)
	if newTerm && b.key != "" {
		commands = append(commands, command{"INFO", "persistence"})
		if c.rules.TrustReplicas {
			commands = append(commands, command{"INFO", "stats"})
		}
	}
	replies, err := b.exchange(commands...)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(b.node.outage(replies[0]), proxyFailure(replies[0])); err != nil {
		return nil, err
	}
	now, server := time.Now(), dialled.With(info(replies[0]))
	b.Server, b.followers, b.eviction = server.Server, server.Followers, info(replies[1])
	if b.Server.Replica || dialled.Replica && server.ReplID == "" {
		b.Server.Replica = true
		return nil, nil
	}
	// The run ID is asked only when a connection is opened. If a proxy has changed
	// servers under this one since, the replication ID shows it.
	if server.ReplID != dialled.ReplID {
		return nil, errChanged
	}
	b.Server.Term.Epoch = dialled.Term.Epoch
	if newTerm {
		extra := resp.Value{Elems: replies[history:]}
		m.server, m.firstRead, m.dialled, m.newTerms = b.Server, now, b.cn.dialled, m.newTerms+1
		m.server.Loaded, m.server.Followed = info(extra.At(0)).Loaded(), info(extra.At(1)).Followed()
	} else {
		m.newTerms = 0
	}
	if b.cn.dialled.After(m.dialled) {
		m.dialled = b.cn.dialled
	}
	b.Server.Loaded, b.Server.Followed, b.Server.Uptime = m.server.Loaded, m.server.Followed, now.Sub(server.Boot)
	if b.Server.Term.RunID == "" {
		b.Server.Uptime = forever // it cannot tell of a restart, so there is nothing to wait for
	}
	b.replicas.observe(countLive(b.followers), newTerm, now)
	return replies[2:], nil
}

// exchange gives up once a permit from this beat would have ended.
func (b *beat) exchange(commands ...command) ([]resp.Value, error) {
	b.cn.used = time.Now()
	return b.cn.exchange(b.cn.used.Add(min(b.client.config.Timeout, permitLife)), commands...)
}

// useMarker takes in the marker that has just been read. If the server keeps none,
// or refused with err, the one in this client's memory stands in.
func (b *beat) useMarker(stored storedMarker, err error) error {
	if Transient(err) {
		return err
	}
	if err != nil {
		b.key = ""
		b.client.warnOnce("the key "+MarkerKey+" is refused, so only clients that see a restart or failover pause for it", err)
	}
	b.stored, b.Marker, b.Now = stored, stored.decode(), b.client.at(time.Now())
	if b.view.Mode != Sentinel {
		// This client knows no epoch. If it took a Sentinel client's marker for another term's,
		// the two would restart the pause for ever.
		b.Marker.Term.Epoch = 0
	}
	if b.Private = b.key == ""; b.Private {
		b.Marker = b.memory.marker
		b.Marker.Age += b.Now - b.memory.markerAt
	}
	return nil
}

// readSignsOfPromotion asks what only rule 6 needs, of a server that has no marker.
func (b *beat) readSignsOfPromotion() error {
	if b.Private || b.Marker.State != term.None || !b.Server.Backlog {
		return nil
	}
	if !b.Server.WasPromoted() {
		// Redis forgets its predecessor when a first replica makes it create a backlog.
		replies, err := b.exchange(command{"INFO", "commandstats"})
		if err != nil {
			return err
		}
		b.Server.Repointed = info(replies[0]).Repointed()
	}
	if b.Server.WasPromoted() && !b.client.rules.Strict {
		replies, err := b.exchange(command{"CLIENT", "LIST", "TYPE", "replica"})
		if err != nil {
			return err
		}
		b.Server.FollowerAge = topology.ParseOldestClient(replies[0].Str)
	}
	return nil
}

// stamp writes the marker until the rules are content with it, and returns the permit.
func (b *beat) stamp(s *standing) (term.Permit, error) {
	rules := b.client.rules
	for range 4 { // more only if other clients keep changing it
		next, action := rules.Stamp(b.Beat, s.permit)
		if action == term.Proceed {
			next, action = rules.TakeOver(b.Beat, s.donor)
		}
		switch action {
		case term.Proceed:
			b.memory.marker, b.memory.markerAt, b.donor = b.Marker, b.Now, s.donor
			return rules.Issue(b.Beat, s.permit), nil
		case term.AskAgain:
			return term.Permit{}, b.whyUnsettled()
		case term.Write:
			if err := b.write(next); err != nil {
				return term.Permit{}, err
			}
		}
	}
	return term.Permit{}, nil
}

// whyUnsettled returns nil if the next beat is likely to be able to stamp the marker.
func (b *beat) whyUnsettled() error {
	switch {
	case b.memory.newTerms > 2:
		return errManyServers
	case b.Contested && b.FirstRead <= b.Asked:
		return errNoMajority
	}
	return nil
}

func (b *beat) write(next term.Marker) error {
	if b.Private {
		b.Marker, b.memory.marker, b.memory.markerAt = next, next, b.Now
		return nil
	}
	replies, err := b.exchange(b.stored.replace(b.key, next)...)
	if err != nil {
		return err
	}
	stored, err := parseMarker(replies[1:])
	return b.useMarker(stored, cmp.Or(replies[0].Err(), err))
}

// finish publishes the outcome. A beat that fails leaves the last permit to run
// out, unless it has found that permit's term to be over.
func (b *beat) finish(began time.Time, permit term.Permit, err error) error {
	c, before := b.client, b.standing.Load().permit
	reason, unreached := b.putAway(permit, err)
	b.update(func(s *standing) {
		s.began, s.err = began, reason
		if !s.witness.IsLive(c.clock(s, time.Now())) {
			s.witness = term.Witness{}
		}
		if s.donor != b.donor {
			permit = term.Permit{} // slots have arrived during the beat
		}
		if permit.State == term.None {
			if b.Server.Replica || !b.memory.server.Term.Is(s.permit.Term) {
				s.permit.End = 0
			}
			return
		}
		s.permit, s.asked, s.donor = permit, b.asked, term.Permit{}
		s.witness = c.rules.Observe(s.witness, permit)
		if len(b.primary.Leaving) > 0 || b.primary.Importing {
			// A replica knows nothing of a slot's move. Once promoted, it would take a
			// key that is on the other primary for a free lock.
			s.witness = term.Witness{}
		}
		s.evicts, s.policy = b.eviction.Eviction()
		s.hasMarker, s.hasReplica = !b.Private, b.replicas.any()
	})
	b.followUp(before, permit, err)
	return unreached
}
