package deployment

import (
	"context"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// The old primary takes writes for ten seconds after SENTINEL FAILOVER, and for
// the first of them the sentinels still name it. A client that knew the replica
// counts none of those, so all its holds survive.
func TestForcedFailoverKeepsEveryHold(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	for _, replicas := range []int{1, 2} {
		t.Run(fmt.Sprint(replicas, " replicas"), func(t *testing.T) {
			t.Parallel()
			s := redistest.SentinelConfig{Replicas: replicas}.Start(t)
			veteran := harness.Dial(t, s.URL())
			h := harness.Take(t.Context(), t, veteran.Mutex("a"))

			stop := lockThroughout(t, veteran)
			primary, err := s.Failover()
			harness.Must(t, err)
			harness.AwaitRenewal(t, h, 30*time.Second)
			for name, held := range stop() {
				wantOn(t, primary, name, held)
			}
			harness.Release(t, h)
		})
	}
}

// lockThroughout keeps trying new names until stopped. It unlocks none.
func lockThroughout(t *testing.T, c *lock.Client) (stop func() map[string]*lock.Held) {
	holds := map[string]*lock.Held{}
	var tries sync.WaitGroup
	ctx, cancel := context.WithTimeout(t.Context(), 2*redistest.Patience)
	tries.Go(func() {
		for n := 0; ctx.Err() == nil; n++ {
			name := fmt.Sprint("name", n)
			if h, err := c.Mutex(name).TryLock(ctx); err == nil {
				holds[name] = h
			}
			time.Sleep(20 * time.Millisecond)
		}
	})
	t.Cleanup(tries.Wait)
	return func() map[string]*lock.Held {
		cancel()
		tries.Wait()
		return holds
	}
}

// survivorLease outlasts a failover and its pause of renewals, and whose
// quarantine is within a test's patience.
const survivorLease = 12 * time.Second

var survivor = lock.Lease(survivorLease)

func TestHolderAndWaiterOutliveThePrimary(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	s := redistest.SentinelConfig{DownAfter: time.Second}.Start(t)
	h := harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("a", lock.Fenced(), survivor))
	waiter := harness.Wait(t.Context(), harness.Dial(t, s.URL()).Mutex("a", lock.Fenced(), survivor))
	harness.AwaitWaiter(t, s.Nodes[0].Endpoint, "a")

	s.Nodes[0].Kill()
	primary, err := s.Successor(s.Nodes[0])
	harness.Must(t, err)
	wantHandover(t, primary, h, waiter)
}

// wantHandover checks that a fenced hold of "a" and its waiter have both found
// the primary, and that the lock passes from one to the other there.
func wantHandover(t *testing.T, primary *redistest.Server, h *lock.Held, waiter *harness.Waiter) {
	t.Helper()
	harness.AwaitWaiter(t, primary.Endpoint, "a")
	wantOn(t, primary, "a", h)
	released := time.Now()
	harness.Release(t, h)
	next := waiter.Held(t)
	if waiter.GrantedAt(t).Before(released) {
		t.Error("the waiter got in before the unlock")
	}
	wantOn(t, primary, "a", next)
	if before, after := harness.Token(t, h), harness.Token(t, next); after <= before {
		t.Errorf("token %d follows %d", after, before)
	}
}

func TestClientFollowsTwoFailoversWithItsSentinelDark(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	s := redistest.SentinelConfig{Replicas: 2}.Start(t)
	network := harness.StartRoutes(t, slices.Concat(s.Nodes, s.Sentinels)...)
	config := lock.Config{Dialer: network.Dial, TrustReplicas: true} // so that there is no quarantine to wait for
	h := harness.Take(t.Context(), t, harness.DialWith(t, config, s.URL()).Mutex("a", lock.Fenced()))
	waiter := harness.Wait(t.Context(), harness.DialWith(t, config, s.URL()).Mutex("a", lock.Fenced()))
	harness.AwaitWaiter(t, s.Nodes[0].Endpoint, "a")
	inUse := slices.IndexFunc(s.Sentinels, func(s *redistest.Server) bool { return len(network[s.Addr].Conns()) > 0 })
	if inUse < 0 {
		t.Fatal("no sentinel is in use")
	}
	network[s.Sentinels[inUse].Addr].Blackhole()

	second, err := s.Failover()
	harness.Must(t, err)
	harness.AwaitWaiter(t, second.Endpoint, "a")
	// Without the first primary, the next failover cannot lead back to it.
	s.Nodes[0].Kill()
	third, err := s.Failover()
	harness.Must(t, err)

	harness.AwaitRenewal(t, h, 30*time.Second)
	wantHandover(t, third, h, waiter)
}

func TestSentinelURLsWithSeparateCredentials(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t)
	s := redistest.SentinelConfig{
		Node:     redistest.Config{Password: "data", TLS: ca, Lines: []string{"user app on >app-pw ~* &* +@all"}},
		Sentinel: redistest.Config{Password: "watch", TLS: ca, Lines: []string{"user ops on >ops-pw &* +@all"}},
	}.Start(t)
	expand := strings.NewReplacer("HOSTS", strings.Join(s.Sentinels.Addrs(), ","),
		"FIRST", s.Sentinels[0].Addr, "SECOND", s.Sentinels[1].Addr, "NAME", redistest.MasterName).Replace
	// The servers announce their plain ports, so these routes lead to the secure ones.
	secure := harness.StartRoutes(t, slices.Concat(s.Nodes, s.Sentinels)...)
	for _, server := range slices.Concat(s.Nodes, s.Sentinels) {
		secure[server.Addr].Retarget(server.TLSAddr)
	}
	withTLS := lock.Config{Dialer: secure.Dial, TLS: &tls.Config{RootCAs: ca.Pool}}
	login := func(user, password string) func(context.Context) (string, string, error) {
		return func(context.Context) (string, string, error) { return user, password, nil }
	}

	for _, test := range []struct {
		name, url, db string
		config        lock.Config
	}{
		{name: "ours", db: "0", url: "redis+sentinel://:data@HOSTS/NAME?sentinel_password=watch"},
		{name: "users and a database", db: "2", url: "redis+sentinel://app:app-pw@HOSTS/NAME/2?sentinel_username=ops&sentinel_password=ops-pw"},
		{name: "go-redis", db: "3", url: "redis://:watch@FIRST/3?master_name=NAME&addr=SECOND&username=app&password=app-pw"},
		{name: "rueidis", db: "0", url: "redis://app:app-pw@FIRST?master_set=NAME&addr=SECOND&sentinel_password=watch"},
		{name: "Lettuce", db: "1", url: "redis-sentinel://data@HOSTS/1?sentinel_password=watch#NAME"},
		{name: "Lettuce with a parameter", db: "0", url: "redis-sentinel://data@HOSTS?sentinelMasterId=NAME&sentinel_password=watch"},
		{name: "TLS", db: "0", url: "rediss+sentinel://:data@HOSTS/NAME?sentinel_password=watch", config: withTLS},
		{name: "Lettuce with TLS", db: "0", url: "rediss-sentinel://data@HOSTS?sentinel_password=watch#NAME", config: withTLS},
		{name: "callbacks", db: "0", url: "redis+sentinel://HOSTS/NAME",
			config: lock.Config{Credentials: login("app", "app-pw"), SentinelCredentials: login("ops", "ops-pw")}},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := harness.Take(t.Context(), t, harness.DialWith(t, test.config, expand(test.url)).Mutex(test.name))
			count, err := s.Nodes[1].Session([]string{"SELECT", test.db}, []string{"HGET", test.name, h.ID()})
			if err != nil || count.Str != "1" {
				t.Errorf("the replica's database %s has a count of %q (%v), want 1", test.db, count.Str, err)
			}
		})
	}

	for _, test := range []struct{ name, url, cause string }{
		{"no password for the sentinels", "redis+sentinel://:data@HOSTS/NAME", "NOAUTH"},
		{"wrong password for the sentinels", "redis+sentinel://:data@HOSTS/NAME?sentinel_password=s3cret", "WRONGPASS"},
		{"wrong password for the primary", "redis+sentinel://:s3cret@HOSTS/NAME?sentinel_password=watch", "WRONGPASS"},
		{"unknown name", "redis+sentinel://:data@HOSTS/typo?sentinel_password=watch", "No such master"},
	} {
		t.Run(test.name, func(t *testing.T) {
			_, err := lock.Dial(t.Context(), expand(test.url))
			harness.WantFailure(t, err, test.cause)
			if strings.Contains(err.Error(), "s3cret") {
				t.Errorf("error %q shows the password", err)
			}
		})
	}
}

func TestDialPassesOverADeadSentinel(t *testing.T) {
	t.Parallel()
	s := redistest.SentinelConfig{}.Start(t)
	s.Sentinels[0].Kill()
	wantOn(t, s.Nodes[0], "a", harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("a")))
}

// A leader that is reset after the promotion keeps the new epoch and the old address.
func TestSentinelThatWasResetInItsFailoverIsOutvoted(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	group := redistest.SentinelConfig{Replicas: 2}.Start(t)
	old, leader := group.Nodes[0], group.Sentinels[0]
	view := func(sentinel *redistest.Server, field string) string {
		return sentinel.Must(t, "SENTINEL", "MASTER", redistest.MasterName).Field(field).Str
	}
	// A replica that cannot follow the new primary keeps the failover going, and
	// the old primary is not to be demoted.
	group.Nodes[2].Must(t, "CONFIG", "SET", "masterauth", "wrong")
	group.Nodes[1].Must(t, "CONFIG", "SET", "masterauth", "wrong")
	old.Must(t, "ACL", "SETUSER", "default", "-slaveof", "-replicaof")
	redistest.Eventually(t, "the failover to start", func() bool {
		_, err := leader.Do("SENTINEL", "FAILOVER", redistest.MasterName)
		return err == nil
	})
	for _, s := range group.Sentinels[1:] {
		redistest.Eventually(t, "the others to hear of it", func() bool { return view(s, "config-epoch") != "0" })
	}
	redistest.Eventually(t, "the replicas to leave", func() bool { return len(old.Must(t, "ROLE").At(2).Elems) == 0 })
	leader.Must(t, "SENTINEL", "RESET", redistest.MasterName)
	if view(leader, "port") == view(group.Sentinels[1], "port") {
		t.Fatal("the failover was over before the reset")
	}

	network := harness.NewNetwork(t)
	network.Route(leader.Addr).On(proxy.Any, proxy.Delay(10*time.Millisecond))
	for range 10 {
		// A quarantine would only put it off.
		c := harness.DialWith(t, lock.Config{Dialer: network.Dial, Quarantine: -1}, group.URL())
		_, _ = c.Mutex("a").TryLock(t.Context()) // the new primary may have nobody to confirm
		if old.Exists(t, "a") {
			t.Fatal("the lock was taken on the old primary")
		}
	}
}
