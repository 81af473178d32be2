package main

import (
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

// A site is a place to take locks.
type site struct {
	addr    string            // what clients dial
	cluster bool              // which go-redis has to be told
	tls     *tls.Config       // nil for plain TCP
	servers redistest.Servers // whose work is counted

	dialer func(ctx context.Context, network, addr string) (net.Conn, error) // holdfast's, if not the default
}

// config returns holdfast's default settings for the site, without warnings.
func (s site) config() lock.Config {
	config := quiet
	config.TLS, config.Dialer = s.tls, s.dialer
	return config
}

func (s site) dial() (net.Conn, error) {
	if s.tls != nil {
		return tls.Dial("tcp", s.addr, s.tls)
	}
	return net.Dial("tcp", s.addr)
}

func siteOf(servers ...*redistest.Server) site {
	return site{addr: servers[0].Addr, servers: servers}
}

func (s site) flush() error {
	for _, server := range s.servers {
		if _, err := server.Do("FLUSHALL"); err != nil {
			return err
		}
	}
	return nil
}

// deployments launches each kind of site when it is first asked for, and keeps
// it for the run. A site is returned once it grants without any start-up wait.
type deployments struct {
	sites    map[string]site
	cleanUps []func()
}

func (d *deployments) close() {
	for _, cleanUp := range slices.Backward(d.cleanUps) {
		cleanUp()
	}
}

func (d *deployments) get(name string, launch func() (site, error)) (site, error) {
	if s, ok := d.sites[name]; ok {
		return s, nil
	}
	s, err := launch()
	if err != nil {
		return site{}, err
	}
	if err := awaitGrants(s); err != nil {
		return site{}, err
	}
	if d.sites == nil {
		d.sites = map[string]site{}
	}
	d.sites[name] = s
	return s, nil
}

// awaitGrants takes names enough to reach every primary.
func awaitGrants(s site) error {
	ctx, cancel := context.WithTimeout(context.Background(), defaultLease+redistest.Patience)
	defer cancel()
	c, err := s.config().Dial(ctx, s.addr)
	if err != nil {
		return err
	}
	defer c.Close()
	const names = 64
	return inParallel(names, names, func(int) error { return c.Mutex(freshName()).Do(ctx, nothing) })
}

// youth is the uptime until which each new client of a lone server waits a moment,
// in case the server's start was a restart: a lease, and a few seconds.
const youth = defaultLease + 5*time.Second

// awaitMaturity returns once a dial to a lone server has no such wait.
func (s site) awaitMaturity() error {
	info, err := s.servers[0].Info("server")
	if err != nil {
		return err
	}
	uptime, err := time.ParseDuration(info["uptime_in_seconds"] + "s")
	if err == nil {
		time.Sleep(youth - uptime)
	}
	return err
}

// quiet is the default settings, without warnings in the midst of the tables.
var quiet = lock.Config{Logger: slog.New(slog.DiscardHandler)}

func nothing(context.Context) error { return nil }

// tempDir returns a new directory that lasts for the run.
func (d *deployments) tempDir() (string, error) {
	dir, err := os.MkdirTemp("", "holdfast-bench")
	if err == nil {
		d.cleanUps = append(d.cleanUps, func() { _ = os.RemoveAll(dir) })
	}
	return dir, err
}

func (d *deployments) launch(config redistest.Config) (*redistest.Server, error) {
	server, err := config.Launch()
	if err == nil {
		d.cleanUps = append(d.cleanUps, server.Close)
	}
	return server, err
}

func (d *deployments) single() (site, error) { return d.independent(0) }

func (d *deployments) independent(i int) (site, error) {
	return d.get("server "+strconv.Itoa(i), func() (site, error) { return d.launchPlain() })
}

// evicting returns a server that may evict locks, but has room for them all.
func (d *deployments) evicting() (site, error) {
	return d.get("evicting", func() (site, error) { return d.launchPlain("maxmemory 1gb", "maxmemory-policy volatile-lru") })
}

// secure returns a server that clients reach over TLS.
func (d *deployments) secure() (site, error) {
	return d.get("secure", d.launchSecure)
}

func (d *deployments) launchSecure() (site, error) {
	dir, err := d.tempDir()
	if err != nil {
		return site{}, err
	}
	ca, err := redistest.WriteCA(dir)
	if err != nil {
		return site{}, err
	}
	server, err := d.launch(redistest.Config{TLS: ca})
	if err != nil {
		return site{}, err
	}
	return site{addr: server.TLSAddr, tls: &tls.Config{RootCAs: ca.Pool}, servers: redistest.Servers{server}}, nil
}

func (d *deployments) launchPlain(lines ...string) (site, error) {
	server, err := d.launch(redistest.Config{Lines: lines})
	if err != nil {
		return site{}, err
	}
	return siteOf(server), nil
}

// three returns three independent servers, for a Quorum.
func (d *deployments) three() (site, error) {
	var servers redistest.Servers
	for i := range 3 {
		s, err := d.independent(i)
		if err != nil {
			return site{}, err
		}
		servers = append(servers, s.servers...)
	}
	return siteOf(servers...), nil
}

func (d *deployments) replicated() (site, error) {
	return d.withReplica("replicated", func() (site, error) { return d.launchPlain() })
}

func (d *deployments) secureReplicated() (site, error) {
	return d.withReplica("secure and replicated", d.launchSecure)
}

// withReplica returns a primary with one replica, whose own work is not counted.
func (d *deployments) withReplica(name string, launchPrimary func() (site, error)) (site, error) {
	return d.get(name, func() (site, error) {
		s, err := launchPrimary()
		if err != nil {
			return site{}, err
		}
		replica, err := d.launch(redistest.Config{})
		if err != nil {
			return site{}, err
		}
		primary := s.servers[0]
		_, err = primary.Do("CONFIG", "SET", "repl-diskless-sync", "no") // which waits 5 s for more replicas
		return s, errors.Join(err, replica.Follow(primary), primary.AwaitReplicas(1))
	})
}

func (d *deployments) cluster() (site, error) {
	return d.get("cluster", func() (site, error) {
		cluster, err := redistest.ClusterConfig{NodeTimeout: 15 * time.Second}.Launch()
		if err != nil {
			return site{}, err
		}
		d.cleanUps = append(d.cleanUps, cluster.Close)
		s := siteOf(cluster.Nodes...)
		s.cluster = true
		return s, nil
	})
}

// sentinel returns a site that only holdfast can dial.
func (d *deployments) sentinel() (site, error) {
	return d.get("sentinel", func() (site, error) {
		group, err := redistest.SentinelConfig{DownAfter: 30 * time.Second}.Launch()
		if err != nil {
			return site{}, err
		}
		d.cleanUps = append(d.cleanUps, group.Close)
		return site{addr: group.URL(), servers: group.Nodes[:1]}, nil
	})
}

// distant returns near's server as it is seen over so long a round trip.
func (d *deployments) distant(near site, roundTrip time.Duration) (site, error) {
	return d.get("distant "+near.addr, func() (site, error) {
		addr, stop, err := startRelay(near.addr, roundTrip)
		if err != nil {
			return site{}, err
		}
		d.cleanUps = append(d.cleanUps, stop)
		return site{addr: addr, servers: near.servers}, nil
	})
}
