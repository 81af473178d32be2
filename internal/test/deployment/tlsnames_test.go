//go:build !holdfast_notls

package deployment

import (
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestEachNodeHasACertificateForItsOwnName(t *testing.T) {
	harness.Slow(t)
	t.Parallel()
	ca := redistest.NewCA(t)
	cluster := redistest.ClusterConfig{Node: redistest.Config{TLS: ca}}.Start(t)
	certify := func(node *redistest.Server, name string) {
		own := ca.Issue(t, name)
		if _, err := node.Do("CONFIG", "SET", "tls-cert-file", own.CertFile, "tls-key-file", own.KeyFile); err != nil {
			t.Skipf("before Redis 7, a certificate and its key cannot be set at once: %v", err)
		}
	}
	var seeds []string
	for i, node := range cluster.Nodes {
		name := fmt.Sprintf("node%d.test", i)
		certify(node, name)
		seeds = append(seeds, strings.Replace(node.TLSAddr, "127.0.0.1", name, 1))
	}
	config := lock.Config{
		TLS: &tls.Config{RootCAs: ca.Pool},
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			_, port, _ := net.SplitHostPort(addr)
			return new(net.Dialer).DialContext(ctx, network, "127.0.0.1:"+port)
		},
	}
	// lockAll returns the first error in taking a lock on each primary.
	lockAll := func(url string) error {
		c, err := config.Dial(t.Context(), url)
		if err != nil {
			return err
		}
		defer c.Close()
		for _, name := range spread {
			if err := c.Mutex(name).Do(t.Context(), func(context.Context) error { return nil }); err != nil {
				return err
			}
		}
		return nil
	}
	url := "rediss://" + strings.Join(seeds, ",")
	harness.Must(t, lockAll(url))
	harness.WantFailure(t, lockAll(url+"?tls_verify_node_host=true"), "certificate")

	certify(cluster.Nodes[2], "127.0.0.1")
	harness.Must(t, lockAll("rediss://"+strings.Join(seeds[:2], ",")))
	certify(cluster.Nodes[2], "stranger.test")
	harness.WantFailure(t, lockAll("rediss://"+strings.Join(seeds[:2], ",")), "stranger.test")

	cluster.Nodes[2].Must(t, "CONFIG", "SET", "cluster-announce-hostname", "stranger.test")
	redistest.Eventually(t, "the name to spread", func() bool {
		return !slices.ContainsFunc(cluster.Nodes, func(s *redistest.Server) bool {
			return !strings.Contains(s.Must(t, "CLUSTER", "NODES").Str, "stranger.test")
		})
	})
	harness.Must(t, lockAll("rediss://"+strings.Join(seeds[:2], ",")))
}
