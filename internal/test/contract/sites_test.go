package contract

import (
	"slices"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// calls are the promises of the calls that go beyond Lock and Unlock. They need
// nothing but a working deployment, so they run on every site.
var calls = slices.Concat(noteCalls, watchCalls, revokeCalls, handOffCalls, anyCalls, serviceCalls)

// localCalls add nothing to what is sent, so on most sites one kind stands for all.
var localCalls = []clause{
	{"has no note unless asked", hasNoNote},
	{"TryDo", triesToDo},
	{"has its token at any depth", hasItsToken},
	{"is traced and counted", isTraced},
}

// callFaults need a proxy before each server.
var callFaults = slices.Concat(noteFaults, watchFaults, revokeFaults, anyFaults)

func TestCalls(t *testing.T) {
	t.Parallel()
	site := harness.Servers(t, 3)
	check(t, site, slices.Concat(calls, localCalls))
	if !testing.Short() {
		check(t, site, callFaults)
	}
}

func TestCallsOnMiniredis(t *testing.T) {
	checkCalls(t, func() (site harness.Site) {
		site.Add(redistest.StartMini(t).Endpoint)
		return site
	})
}

func TestCallsOnSentinel(t *testing.T) {
	checkCalls(t, func() harness.Site {
		return sentinelSite(redistest.SentinelConfig{DownAfter: redistest.Patience}.Start(t))
	})
}

func TestCallsOnCluster(t *testing.T) {
	checkCalls(t, func() harness.Site {
		return clusterSite(redistest.ClusterConfig{NodeTimeout: redistest.Patience}.Start(t))
	})
}

func TestCallsOnAnEvictingServer(t *testing.T) {
	checkCalls(t, func() (site harness.Site) {
		server := redistest.Start(t, redistest.Evicting("volatile-lru")...)
		site.Add(server.Endpoint)
		t.Cleanup(func() { // a record's key has no lock's name in it, so no scene sees it
			if keys := harness.WithoutCounters(server.Keys(t)); len(keys) > 0 {
				t.Errorf("left behind: %q", keys) // after parallel subtests, Go would not print a Fatal
			}
		})
		return site
	})
}

func TestCallsWhereTrackingIsDenied(t *testing.T) {
	checkCalls(t, func() (site harness.Site) {
		server := redistest.Start(t)
		server.Must(t, "ACL", "SETUSER", "default", "-client")
		site.Add(server.Endpoint)
		return site
	})
}

// checkCalls adds a plain server to a site, for a quorum's second member.
func checkCalls(t *testing.T, start func() harness.Site) {
	harness.Slow(t)
	t.Parallel()
	site := start()
	site.Add(redistest.Start(t).Endpoint)
	check(t, site, calls)
	for _, c := range localCalls {
		site.Run(t, c.label, func(s *harness.Scene) { c.test(s, kinds[0]) })
	}
}

func sentinelSite(sentinel *redistest.Sentinel) harness.Site {
	return harness.Site{URLs: []string{sentinel.URL()}, Primaries: []redistest.Endpoint{sentinel.Nodes[0].Endpoint}}
}

func clusterSite(cluster *redistest.Cluster) harness.Site {
	site := harness.Site{URLs: []string{cluster.URL()}}
	for _, node := range cluster.Primaries() {
		site.Primaries = append(site.Primaries, node.Endpoint)
	}
	return site
}

// inBackground runs call, and returns a function that waits for its error.
func inBackground(s *harness.Scene, call func() error) (result func() error) {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return func() error {
		s.Helper()
		return redistest.Receive(s, "the call to return", done)
	}
}
