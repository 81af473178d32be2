package model

// This file is the abstract Redis: its state, and what happens to it.

// config is one case to check. Lengths of time are in ticks.
type config struct {
	replicas int
	v, l, s  uint8 // as in package term

	sentinel bool // each naming has a new epoch, so the authority may name any primary
	extends  bool // rule 4 is in use
	rewinds  bool // a demoted primary may copy its own replica, against term's assumptions
}

const maxServers = 3

type state struct {
	servers [maxServers]server
	named   uint8 // by the authority
	lease   uint8 // how long the followed hold is live; 0 until it is granted
}

type server struct {
	role        role
	key         uint8   // how long it keeps the followed hold's key
	replID      history // master_replid
	replID2     history // master_replid2, up to the point where it left that
	namedLate   uint8   // how long late answers of the authority still name it
	answer      uint8   // how long the last answer that named it is good for
	answerIsOld bool    // that answer came before its present term

	marker       marker
	age          uint8 // of a paused marker
	renew, grant timer // the longest permits that allow each
	witness      witness
}

type role uint8

const (
	replica role = iota
	unnamed      // a primary that the authority has never named in this term
	named
)

func (s *server) isPrimary() bool { return s.role != replica }

// marker is what a primary has in its marker key.
type marker uint8

const (
	absent marker = iota
	beforeRestart
	beforePromotion
	beforeEpoch
	paused
	lifted
)

// id is a replication ID, named after the server that made it.
type id uint8

const forgotten id = 0

// present is the ID under which server i is writing.
func present(i int) id { return id(1 + i) }

// past is the ID of an ended term of server i, which a witness remembers.
func past(i int) id { return id(1 + maxServers + i) }

// history is the part that a server has of the writes under one ID.
type history struct {
	id     id
	behind bool // it lacks some
}

// timer is the life of a permit or a witness: 0 if there is none, and otherwise
// one more than the ticks that are left.
type timer uint8

const lapsed timer = 1

type witness struct {
	life      timer
	replID    id
	restarted bool // its server has, since
}

// step names a change of state, by a format and two servers.
type step struct {
	format string
	i, j   int
}

// model is a case, with the clients' side of it.
type model struct {
	config
	clients
	count int // of servers
}

func newModel(c config) *model {
	return &model{config: c, clients: newClients(c), count: c.replicas + 1}
}

// first returns an open primary with replicas that have all its data.
func (m *model) first() (t state) {
	for i := range m.count {
		t.servers[i].replID.id = present(0)
	}
	t.servers[0].role, t.servers[0].marker = named, lifted
	m.settle(&t)
	return t
}

func (m *model) hasTwoHolders(t *state) bool {
	for i := range m.count {
		if s := &t.servers[i]; t.lease > 0 && s.key == 0 && m.counts(s, s.grant) {
			return true
		}
	}
	return false
}

// The steps that show that a safe result is not an empty one.
const (
	holds = "the holder is granted its lock, or renews it, on s%[1]d"
	lifts = "a witness of s%[2]d lifts s%[1]d's pause"
)

// next calls visit with each state that can follow from.
func (m *model) next(from *state, visit func(*state, step)) {
	t := *from
	take := func(format string, i, j int) {
		m.settle(&t)
		if holdHasEnded := from.lease > 0 && t.lease == 0; !holdHasEnded && t != *from {
			visit(&t, step{format, i, j})
		}
		t = *from
	}
	m.tick(&t)
	take("a tick passes", 0, 0)
	for i := range m.count {
		m.faults(&t, i, take)
		if t.servers[i].isPrimary() {
			m.actions(&t, i, take)
		}
	}
}

// faults takes each step that can befall server i. take puts t back as it was.
func (m *model) faults(t *state, i int, take func(format string, i, j int)) {
	s := &t.servers[i]
	if s.isPrimary() {
		m.endTerm(t, i)
		take("s%[1]d is demoted", i, 0)
		s.marker, s.age = absent, 0
		take("s%[1]d's marker is lost", i, 0)
	} else {
		s.beginTerm(i, beforePromotion)
		take("s%[1]d is promoted", i, 0)
	}
	if i != int(t.named) && (s.role != named || m.sentinel) {
		m.name(t, i)
		take("the authority names s%[1]d", i, 0)
	}
	for j := range m.count {
		source := &t.servers[j]
		isOwnReplica := m.rewinds && j != i && source.replID.id == s.replID.id
		if !s.isPrimary() && (source.isPrimary() || isOwnReplica) {
			s.resync(source, s.canResume(source))
			take("s%[1]d gets s%[2]d's data", i, j)
			s.resync(source, false)
			take("s%[1]d has a full resync from s%[2]d", i, j)
		}
		for _, asPrimary := range []bool{false, true} {
			m.restart(t, i, j, false, asPrimary)
			take("s%[1]d restarts from a snapshot of s%[2]d", i, j)
			m.restart(t, i, j, true, asPrimary)
			take("s%[1]d restarts from an older snapshot of s%[2]d", i, j)
		}
	}
	for _, asPrimary := range []bool{false, true} {
		m.restart(t, i, -1, true, asPrimary)
		take("s%[1]d restarts empty", i, 0)
	}
}

// actions takes each step that clients can take on primary i.
func (m *model) actions(t *state, i int, take func(format string, i, j int)) {
	s := &t.servers[i]
	if s.answer > 0 {
		m.stamp(s, false)
		take("s%[1]d is stamped", i, 0)
	}
	for j := range m.count {
		if s.answer > 0 && m.proves(t, j, i) {
			m.stamp(s, true)
			take(lifts, i, j)
		}
	}
	if t.lease == 0 && m.counts(s, s.grant) || t.lease > 0 && m.counts(s, s.renew) {
		m.write(t, i)
		take(holds, i, 0)
	}
	if m.extends && m.isOnlyPrimary(t, i) {
		for j := range m.count {
			if follower := &t.servers[j]; j != i {
				follower.resync(s, follower.canResume(s))
			}
		}
		m.extend(s, i)
		take("every replica confirms a write to s%[1]d", i, 0)
	}
}

func (m *model) isOnlyPrimary(t *state, i int) bool {
	for j := range m.count {
		if j != i && t.servers[j].isPrimary() {
			return false
		}
	}
	return true
}

func countDown(n *uint8) { *n -= min(*n, 1) }

func (t *timer) tick() {
	if *t > lapsed {
		*t--
	}
}

func (m *model) tick(t *state) {
	countDown(&t.lease)
	for i := range m.count {
		s := &t.servers[i]
		countDown(&s.key)
		countDown(&s.namedLate)
		countDown(&s.answer)
		s.renew.tick()
		s.grant.tick()
		s.witness.life.tick()
		if s.marker == paused {
			s.age = min(s.age+1, m.oldest)
		}
	}
}

func (m *model) write(t *state, i int) {
	t.lease, t.servers[i].key = m.l, m.l
	m.eachHistory(t, func(h *history) {
		if h.id == present(i) && h != &t.servers[i].replID {
			h.behind = true
		}
	})
}

func (m *model) name(t *state, i int) {
	if m.s > 0 {
		t.servers[t.named].namedLate = m.s + 1 // which is S whole ticks
	}
	t.named = uint8(i)
	if s := &t.servers[i]; m.sentinel && s.isPrimary() {
		s.marker, s.age = beforeEpoch, 0
	}
}

// beginTerm makes server i a primary, with a new ID that continues its old one.
func (s *server) beginTerm(i int, leftover marker) {
	s.role, s.marker = unnamed, leftover
	s.replID, s.replID2 = history{id: present(i)}, s.replID
}

// endTerm makes server i a replica, which keeps its IDs.
func (m *model) endTerm(t *state, i int) {
	s := &t.servers[i]
	ended := forgotten
	if s.witness.replID == present(i) {
		s.witness.replID, ended = past(i), past(i)
	}
	m.eachHistory(t, func(h *history) {
		if h.id == present(i) {
			h.id = ended
		}
	})
	s.role, s.marker, s.age, s.answerIsOld = replica, absent, 0, true
	if !m.permitsOutliveTerms {
		s.renew, s.grant = 0, 0
	}
}

// restart starts server i from a snapshot of server j, or with no data if j is -1.
func (m *model) restart(t *state, i, j int, older, asPrimary bool) {
	m.endTerm(t, i)
	s := &t.servers[i]
	var saved server
	if j >= 0 {
		saved = t.servers[j]
	}
	if older {
		saved.key, saved.replID.behind = 0, true
	}
	s.key, s.replID, s.replID2 = saved.key, saved.replID, history{}
	s.renew, s.grant, s.witness.restarted = 0, 0, true // every connection is closed
	if asPrimary {
		s.beginTerm(i, beforeRestart)
	}
}

// canResume reports whether Redis may allow s a partial resync from the source,
// which is so if that has every write that s has.
func (s *server) canResume(source *server) bool {
	covers := func(h history) bool { return h.id == s.replID.id && (s.replID.behind || !h.behind) }
	return covers(source.replID) || covers(source.replID2)
}

func (s *server) resync(source *server, partial bool) {
	if !partial {
		s.replID2 = history{}
	} else if s.replID.id != source.replID.id {
		s.replID2 = s.replID
	}
	s.key, s.replID = source.key, source.replID
}

func (m *model) eachHistory(t *state, f func(*history)) {
	for i := range m.count {
		f(&t.servers[i].replID)
		f(&t.servers[i].replID2)
	}
}

// settle has clients learn all that they can now, and then forgets what no rule
// can read any more.
func (m *model) settle(t *state) {
	for i := range m.count {
		s := &t.servers[i]
		if i == int(t.named) {
			s.namedLate = 0
		}
		if i == int(t.named) || s.namedLate > 0 {
			if s.answer, s.answerIsOld = m.v, !s.isPrimary(); s.isPrimary() {
				s.role = named
			}
			m.prolong(t, i)
		}
		if s.isPrimary() && s.answer > 0 {
			m.beat(s, i)
		}
	}
	for i := range m.count {
		s := &t.servers[i]
		if m.sentinel && s.isPrimary() {
			s.role = named // since sentinels may name it either way
		}
		m.forgetUseless(s)
		s.answerIsOld = s.answerIsOld && s.answer > 0
	}
	m.eachHistory(t, func(h *history) {
		isPast := h.id >= past(0)
		if h.id == forgotten || isPast && t.servers[h.id-past(0)].witness.replID != h.id {
			*h = history{}
		}
	})
}
