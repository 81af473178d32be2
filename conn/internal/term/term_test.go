package term

import (
	"testing"
	"time"
)

// Rules 1 to 5 are checked exhaustively by the model. These tests are of what it leaves out.

const (
	now   = time.Hour
	lease = 30 * time.Second
)

var (
	defaults = Rules{V: 3 * time.Second, FirstUseWait: 400 * time.Millisecond, LongAgo: time.Hour, Quarantine: 2 * time.Minute}

	first    = Server{Term: Term{RunID: "a"}, ReplID: "1", Uptime: time.Hour}
	promoted = Server{Term: Term{RunID: "b", PrevReplID: "1", PrevOffset: 9}, ReplID: "2", Backlog: true, Followed: true, Uptime: time.Hour}

	knewFirst       = Permit{Term: first.Term, ReplID: "1", State: Assumed, Asked: now - time.Minute}
	knewFirstPaused = Permit{Term: first.Term, ReplID: "1", State: Paused, Asked: now - time.Second}
)

// scene is all that one beat depends on.
type scene struct {
	Rules
	Beat
	last Permit
}

// outcome is the marker's state after a beat, and whether the permit grants the lease.
type outcome struct {
	marker State
	grants bool
}

func (s scene) play(t *testing.T) outcome {
	for range 3 {
		marker, action := s.Stamp(s.Beat, s.last)
		if action != Write {
			return outcome{s.Marker.State, s.Allows(s.Issue(s.Beat, s.last), lease)}
		}
		s.Marker = marker
	}
	t.Fatal("the marker is stamped again and again")
	return outcome{}
}

func TestFirstUseAndTheSettings(t *testing.T) {
	young := func(s *scene) { s.Server.Uptime = time.Second }
	replicated := func(s *scene) { s.Server.Backlog = true }
	promote := func(s *scene) { s.Server = promoted }
	restart := func(s *scene) { s.Server.Term.RunID, s.Server.Uptime = "c", time.Second }
	veteran := func(s *scene) { s.last = knewFirst }
	met := func(s *scene) { s.FirstRunID = first.Term.RunID }
	watched := func(s *scene) { s.FirstRead -= s.FirstUseWait }
	longAgo := func(s *scene) { s.Server.FollowerAge = time.Hour }
	assumed := func(s *scene) { s.Marker = Marker{Term: s.Server.Term, State: Assumed} }
	strict := func(s *scene) { s.Strict = true }
	trusting := func(s *scene) { s.TrustReplicas = true }
	private := func(s *scene) { s.Private = true }
	type steps = []func(*scene)

	for name, test := range map[string]struct {
		steps steps
		want  outcome
	}{
		"an old lone server":                   {nil, outcome{None, true}},
		"a young one":                          {steps{young}, outcome{None, false}},
		"a young one that has been watched":    {steps{young, watched}, outcome{None, true}},
		"one that has loaded keys":             {steps{young, watched, func(s *scene) { s.Server.Loaded = true }}, outcome{None, false}},
		"a first primary":                      {steps{replicated}, outcome{Assumed, true}},
		"a young first primary":                {steps{replicated, young}, outcome{None, false}},
		"one that has run REPLICAOF":           {steps{replicated, func(s *scene) { s.Server.Repointed = true }}, outcome{Paused, false}},
		"one that sentinels have chosen":       {steps{func(s *scene) { s.Server.Term.Epoch = 1 }}, outcome{Paused, false}},
		"a restart that this client sees":      {steps{restart, veteran}, outcome{Paused, false}},
		"the same, after another assumed it":   {steps{restart, assumed, veteran}, outcome{Paused, false}},
		"a restart before the first permit":    {steps{restart, watched, met}, outcome{Paused, false}},
		"the same, once it has had a permit":   {steps{restart, assumed, met, func(s *scene) { s.last = Permit{Term: s.Server.Term, State: Assumed} }}, outcome{Assumed, true}},
		"a marker that is lost in its pause":   {steps{func(s *scene) { s.last = knewFirstPaused }}, outcome{Paused, false}},
		"a marker from the future":             {steps{func(s *scene) { s.Marker = Marker{first.Term, -time.Hour, Lifted} }}, outcome{Paused, false}},
		"a promoted replica":                   {steps{promote}, outcome{Paused, false}},
		"one promoted long ago":                {steps{promote, longAgo}, outcome{Assumed, true}},
		"the same, with an earlier marker":     {steps{assumed, promote, longAgo}, outcome{Paused, false}},
		"one that is contested":                {steps{promote, func(s *scene) { s.Contested = true }}, outcome{None, false}},
		"one that keeps no marker":             {steps{promote, private}, outcome{Assumed, true}},
		"the same, if this client saw it":      {steps{promote, private, veteran}, outcome{Paused, false}},
		"one that this client's DNS gave late": {steps{promote, veteran, func(s *scene) { s.Marker = Marker{promoted.Term, 2 * time.Minute, Paused} }}, outcome{Paused, false}},

		"strict: an old server":         {steps{strict}, outcome{None, true}},
		"strict: a young one":           {steps{strict, young, watched}, outcome{None, false}},
		"strict: one promoted long ago": {steps{strict, promote, longAgo, assumed}, outcome{Paused, false}},
		"trusting: a promoted replica":  {steps{trusting, promote, veteran}, outcome{Paused, true}},
		"trusting: a restart":           {steps{trusting, promote, func(s *scene) { s.Server.Followed = false }}, outcome{Paused, false}},
		"trusting: another's replica":   {steps{trusting, promote, veteran, func(s *scene) { s.last.ReplID = "0" }}, outcome{Paused, false}},
		"trusting: a paused one's heir": {steps{trusting, promote, func(s *scene) { s.last = knewFirstPaused }}, outcome{Paused, false}},
		"with no quarantine, a restart": {steps{restart, veteran, func(s *scene) { s.Quarantine = -1 }}, outcome{None, true}},
	} {
		t.Run(name, func(t *testing.T) {
			s := scene{Rules: defaults, Beat: Beat{Asked: now, Now: now, FirstRead: now, Server: first}}
			for _, step := range test.steps {
				step(&s)
			}
			if got := s.play(t); got != test.want {
				t.Errorf("got %+v, want %+v", got, test.want)
			}
		})
	}
}

func TestTrustedPermitIsNoWitness(t *testing.T) {
	if w := defaults.Observe(Witness{}, Permit{Term: promoted.Term, ReplID: "2", State: Trusted, End: now}); w != (Witness{}) {
		t.Errorf("got %+v, which could lift a pause for clients that trust no replica", w)
	}
}

func TestPauseIsTakenOverOnce(t *testing.T) {
	donor := Permit{Term: first.Term, State: Paused, Asked: now, Age: 10 * time.Second}
	b := Beat{Now: now, Server: promoted, Marker: Marker{promoted.Term, time.Hour, Lifted}}
	marker, action := defaults.TakeOver(b, donor)
	if action != Write || marker.State != Paused || marker.Age > donor.Age || marker.Age < donor.Age-defaults.V {
		t.Fatalf("got %+v and action %d, want a pause of about the donor's age", marker, action)
	}
	b.Marker = marker
	if _, action := defaults.TakeOver(b, donor); action != Proceed {
		t.Errorf("got action %d for a pause that has been taken over", action)
	}
}
