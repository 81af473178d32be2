package model

// This file is the clients. Each function shows a part of the abstract state to
// package term, and keeps what that decides. The time is always 0, and a tick is
// one unit of a Duration.

import (
	"time"

	"github.com/holdfast/holdfast/conn/internal/term"
)

type clients struct {
	rules  term.Rules
	oldest uint8 // an age past which all markers are alike
	beats  map[sight]outcome

	// isIgnored says which leftover markers term treats just like none.
	isIgnored [lifted + 1]bool

	// What term would still make use of. Each is false unless term has been
	// weakened, and then the state need not keep it.
	permitsOutliveTerms      bool
	usesLapsedPermits        bool
	usesLapsedWitnesses      bool
	usesWitnessesOfOtherRuns bool
	usesOldAnswers           bool
}

// The names by which a beat knows its server. Only a witness compares servers.
var (
	thisTerm   = term.Term{RunID: "run", PrevReplID: "earlier", PrevOffset: 1, Epoch: 1}
	thisServer = term.Server{Term: thisTerm, ReplID: "present", Backlog: true, Repointed: true}

	runIDs  = [maxServers]string{"run0", "run1", "run2"}
	replIDs = [...]string{"", "present0", "present1", "present2", "past0", "past1", "past2"}
)

func ticks[N uint8 | timer](n N) time.Duration { return time.Duration(n) }

func (t timer) end() term.Time { return ticks(t - lapsed) }

func timerUntil(end term.Time) timer { return lapsed + timer(max(0, end)) }

func newClients(c config) clients {
	rules := term.Rules{V: ticks(c.v), S: ticks(c.s), Quarantine: ticks(c.l), LongAgo: time.Hour}
	k := clients{rules: rules, oldest: c.v + 2*c.s + c.l + c.v - 1, beats: map[sight]outcome{}}

	nextTerm := thisServer
	nextTerm.ReplID = "next"
	k.permitsOutliveTerms = permit(timerUntil(rules.V), 0).Counts(nextTerm, 0)
	k.usesLapsedPermits = rules.Extend(permit(lapsed, 0), 0, thisServer, 0).Counts(thisServer, 0)

	old := term.Server{Term: term.Term{RunID: "old", PrevReplID: "past"}, ReplID: "present", Replica: true}
	successor := term.Server{Term: term.Term{RunID: "new", PrevReplID: "past"}, ReplID: "present"}
	useful := func(w term.Witness) bool { return rules.Prolong(w, old, 0, 0).Proves(old, successor, 0) }
	k.usesLapsedWitnesses = useful(term.Witness{RunID: "old", ReplID: "past"})
	k.usesWitnessesOfOtherRuns = useful(term.Witness{RunID: "gone", ReplID: "past", Deadline: rules.V})

	for _, handedOver := range []bool{false, true} {
		_, action := rules.Stamp(k.describe(sight{marker: beforePromotion, answer: c.v, answerIsOld: true}, handedOver), term.Permit{})
		k.usesOldAnswers = k.usesOldAnswers || action != term.AskAgain
	}
	for _, leftover := range []marker{beforeRestart, beforePromotion, beforeEpoch} {
		k.isIgnored[leftover] = true
		for _, handedOver := range []bool{false, true} {
			got, action := rules.Stamp(k.describe(sight{marker: leftover, answer: c.v}, handedOver), term.Permit{})
			want, _ := rules.Stamp(k.describe(sight{marker: absent, answer: c.v}, handedOver), term.Permit{})
			k.isIgnored[leftover] = k.isIgnored[leftover] && action == term.Write && got == want
		}
	}
	return k
}

func (k *clients) forgetUseless(s *server) {
	for _, permit := range []*timer{&s.renew, &s.grant} {
		if *permit == lapsed && !k.usesLapsedPermits {
			*permit = 0
		}
	}
	if w := s.witness; w.life == 0 || w.life == lapsed && !k.usesLapsedWitnesses || w.restarted && !k.usesWitnessesOfOtherRuns {
		s.witness = witness{}
	}
	if s.answerIsOld && !k.usesOldAnswers {
		s.answer = 0
	}
	// Nobody reads a deposed primary's marker again in this term.
	if isDeposed := s.role == named && s.answer == 0; isDeposed || k.isIgnored[s.marker] {
		s.marker, s.age = absent, 0
	}
}

// sight is all that a beat can see of a primary.
type sight struct {
	marker      marker
	age, answer uint8
	answerIsOld bool
}

func (s *server) sight() sight { return sight{s.marker, s.age, s.answer, s.answerIsOld} }

// describe returns a beat that ends now, and began with the authority's last
// answer to name the server.
func (k *clients) describe(s sight, handedOver bool) term.Beat {
	asked := ticks(s.answer) - k.rules.V
	b := term.Beat{Asked: asked, FirstRead: asked, Server: thisServer, HandedOver: handedOver}
	if s.answerIsOld {
		b.FirstRead++
	}
	b.Marker = term.Marker{Term: thisTerm, Age: ticks(k.oldest), State: term.Lifted}
	switch s.marker {
	case absent:
		b.Marker = term.Marker{}
	case beforeRestart:
		b.Marker.Term.RunID = "earlier run"
	case beforePromotion:
		b.Marker.Term.PrevReplID, b.Marker.Term.PrevOffset = "still earlier", 0
	case beforeEpoch:
		b.Marker.Term.Epoch--
	case paused:
		b.Marker.State, b.Marker.Age = term.Paused, ticks(s.age)
	case lifted:
	}
	return b
}

// stamp is the first half of a beat, by a client that may have proof of a handover.
func (k *clients) stamp(s *server, handedOver bool) {
	next, action := k.rules.Stamp(k.describe(s.sight(), handedOver), term.Permit{})
	switch {
	case action != term.Write:
	case next.State == term.Paused:
		s.marker, s.age = paused, uint8(next.Age)
	default:
		s.marker, s.age = lifted, 0
	}
}

// outcome is how long one permit lets its client renew, grant and be a witness.
type outcome struct{ renew, grant, witness timer }

// beat is the second half, on server i.
func (k *clients) beat(s *server, i int) {
	o, known := k.beats[s.sight()]
	if !known {
		o = k.outcomeOf(k.rules.Issue(k.describe(s.sight(), false), term.Permit{}))
		k.beats[s.sight()] = o
	}
	s.gain(i, o)
}

func (k *clients) outcomeOf(p term.Permit) (o outcome) {
	if k.rules.Allows(p, 0) {
		o.renew = timerUntil(p.End)
	}
	if k.rules.Allows(p, k.rules.Quarantine) {
		o.grant = timerUntil(p.End)
	}
	if w := k.rules.Observe(term.Witness{}, p); w.ReplID == thisServer.ReplID && w.RunID == thisTerm.RunID {
		o.witness = timerUntil(w.Deadline)
	}
	return o
}

func (s *server) gain(i int, o outcome) {
	s.renew, s.grant = max(s.renew, o.renew), max(s.grant, o.grant)
	if o.witness > 0 && (s.witness.replID != present(i) || o.witness > s.witness.life) {
		s.witness = witness{life: o.witness, replID: present(i)}
	}
}

func permit(life timer, age time.Duration) term.Permit {
	return term.Permit{Term: thisTerm, ReplID: thisServer.ReplID, State: term.Paused, Age: age, End: life.end()}
}

// counts reports whether a write to s counts under a permit that allows it.
func (k *clients) counts(s *server, life timer) bool {
	return s.isPrimary() && life > 0 && permit(life, 0).Counts(thisServer, 0)
}

// extend is told that every other server has confirmed a write to server i.
func (k *clients) extend(s *server, i int) {
	extend := func(life timer, age time.Duration) {
		if life > 0 {
			s.gain(i, k.outcomeOf(k.rules.Extend(permit(life, age), 0, thisServer, 0)))
		}
	}
	renew, grant := s.renew, s.grant
	extend(renew, k.rules.R())
	extend(grant, k.rules.R()+k.rules.Quarantine)
}

// info returns what server i says of itself. A forgotten ID equals no other.
func info(t *state, i int) term.Server {
	s := &t.servers[i]
	replID := replIDs[s.replID.id]
	if replID == "" {
		replID = runIDs[i]
	}
	return term.Server{Term: term.Term{RunID: runIDs[i], PrevReplID: replIDs[s.replID2.id]}, ReplID: replID, Replica: !s.isPrimary()}
}

// of returns the witness of server i as its client has it.
func (w witness) of(i int) term.Witness {
	runID := runIDs[i]
	if w.restarted {
		runID = "earlier run"
	}
	return term.Witness{RunID: runID, ReplID: replIDs[w.replID], Deadline: w.life.end()}
}

// prolong tells every witness that the authority names a server.
func (m *model) prolong(t *state, named int) {
	for i := range m.count {
		if w := &t.servers[i].witness; w.life > 0 {
			w.life = timerUntil(m.rules.Prolong(w.of(i), info(t, named), 0, 0).Deadline)
		}
	}
}

// proves reports whether the witness of one server has proof of a handover to another.
func (m *model) proves(t *state, old, successor int) bool {
	w := t.servers[old].witness
	return w.life > 0 && w.of(old).Proves(info(t, old), info(t, successor), 0)
}
