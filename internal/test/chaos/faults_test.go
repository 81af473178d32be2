package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// linger leaves a fault in place for a time that a lease may or may not survive.
func (r *run) linger(random *rand.Rand) {
	time.Sleep(between(random, r.habits.Lease/5, 2*r.habits.Lease))
}

// partition holds back a worker's traffic, which then arrives late.
var partition = onRoutes("partition a worker", proxy.Any, proxy.Hold)

// workerFaults each strike one worker, or its connections.
var workerFaults = []fault{
	partition,
	onRoutes("hold back a worker's replies", func(pk *proxy.Packet) bool { return pk.Reply }, proxy.Hold),
	onRoutes("close a worker's connections as they are used", proxy.Any, proxy.Cut),
	onRoutes("slow a worker's traffic", proxy.Any, proxy.Delay(150*time.Millisecond)),
	onRoutes("lose replies to acquires", proxy.ReplyTo(proxy.Word("fenced")), proxy.Cut),
	onRoutes("lose replies to renewals", proxy.ReplyTo(proxy.Word("renew")), proxy.Cut),
	onRoutes("lose replies to releases", proxy.ReplyTo(proxy.Word("release")), proxy.Cut),
	{"partition a worker from half the servers", func(r *run, random *rand.Rand) error {
		half := slices.DeleteFunc(r.everyServer(), func(*redistest.Server) bool { return random.IntN(2) == 0 })
		defer r.anyHost(random).impair(half, proxy.Any, proxy.Hold)()
		r.linger(random)
		return nil
	}},
	{"cut a worker's connections", func(r *run, random *rand.Rand) error {
		for _, route := range r.anyHost(random).routes {
			route.Cut()
		}
		return nil
	}},
	{"pause a worker", func(r *run, random *rand.Rand) error {
		process := r.anyHost(random).cmd.Process
		if err := redistest.Pause(process); err != nil {
			return err
		}
		r.linger(random)
		return redistest.Resume(process)
	}},
	{"kill a worker", func(r *run, random *rand.Rand) error { return r.anyHost(random).crash() }},
}

// onRoutes is a fault that applies a proxy rule to all of one worker's traffic.
func onRoutes(name string, match proxy.Match, action proxy.Action) fault {
	return fault{name, func(r *run, random *rand.Rand) error {
		defer r.anyHost(random).impair(r.everyServer(), match, action)()
		r.linger(random)
		return nil
	}}
}

// outage takes a server out of service, and returns the way to bring it back.
type outage func(*redistest.Server) (mend func() error, err error)

func kill(s *redistest.Server) (func() error, error) {
	s.Kill()
	return s.Restart, nil
}

func pause(s *redistest.Server) (func() error, error) { return s.Resume, s.Pause() }
func stall(s *redistest.Server) (func() error, error) { return s.Unstall, s.Stall() }

// during keeps a server out of service while fn runs.
func (o outage) during(s *redistest.Server, fn func() error) error {
	mend, err := o(s)
	if err != nil {
		return err
	}
	if err := fn(); err != nil {
		return err
	}
	return mend()
}

// onServer is a fault that takes one of some servers out of service for a while.
func onServer(name string, o outage, candidates func() (redistest.Servers, error)) fault {
	return fault{name, func(r *run, random *rand.Rand) error {
		servers, err := candidates()
		if err != nil {
			return err
		}
		return o.during(pick(random, servers), func() error {
			r.linger(random)
			return nil
		})
	}}
}

func always(servers ...*redistest.Server) func() (redistest.Servers, error) {
	return func() (redistest.Servers, error) { return servers, nil }
}

var flushScripts = fault{"flush the script cache", func(r *run, _ *rand.Rand) error {
	return r.onPrimaries("SCRIPT", "FLUSH")
}}

func (r *run) onPrimaries(args ...string) error {
	primaries, err := r.primaries()
	if err != nil {
		return err
	}
	for _, s := range primaries {
		if _, err := s.Do(args...); err != nil {
			return err
		}
	}
	return nil
}

// awaitConfirming waits until every worker has asked a primary to confirm a
// write on all its replicas. One that still goes by the smaller count of an
// earlier fault has no promise of surviving the next failover.
func (r *run) awaitConfirming(primary *redistest.Server, replicas int) error {
	if r.habits.Replicas == lock.NoReplicas {
		return nil
	}
	wait := proxy.Request(fmt.Sprintf("WAIT\r\n$1\r\n%d\r\n", replicas))
	var rules []*proxy.Rule
	for _, h := range r.hosts {
		rule := h.routes[primary].Once(wait, proxy.Pass)
		defer rule.Remove()
		rules = append(rules, rule)
	}
	for i, rule := range rules {
		if !redistest.Poll(3*redistest.Patience, rule.Fired) {
			return fmt.Errorf("worker %d never sent WAIT %d to %s", i, replicas, primary.Addr)
		}
	}
	return nil
}
