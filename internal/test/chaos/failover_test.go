package chaos

import (
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// election is how long sentinels, or a cluster, have to replace a primary.
const election = 7 * time.Second

// awaitElection is a miss if nobody is elected in time.
func (r *run) awaitElection(random *rand.Rand, elected func() bool) error {
	if !redistest.Poll(election, elected) {
		return errMissed
	}
	return r.welcomeNewcomer(random)
}

// lagging promotes a replica that has been missing writes.
func lagging(o outage, wait func(*rand.Rand), promote strike) strike {
	return func(r *run, random *rand.Rand, replica *redistest.Server) error {
		return o(r, replica, func() error {
			wait(random)
			return promote(r, random, replica)
		})
	}
}

// justRestarted promotes a replica that has forgotten writes which it confirmed.
func justRestarted(promote strike) strike {
	return func(r *run, random *rand.Rand, replica *redistest.Server) error {
		// The password is saved, so the replica comes back without its link.
		if err := reconfigure(replica, []string{"CONFIG", "SET", "masterauth", "wrong"}); err != nil {
			return err
		}
		err := rewound(r, replica, func() error { return nil })
		if err == nil {
			time.Sleep(between(random, 0, lease))
			err = promote(r, random, replica)
		}
		return both(err, reconfigure(replica, []string{"CONFIG", "SET", "masterauth", ""}))
	}
}

// twice is one failover on the heels of another.
func twice(f fault) func(*run, *rand.Rand) error {
	return func(r *run, random *rand.Rand) error {
		if err := f.inject(r, random); err != nil {
			return err
		}
		return f.inject(r, random)
	}
}
