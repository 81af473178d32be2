package redistest

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"
)

// MasterName is the name under which the sentinels know their primary.
const MasterName = "locks"

// SentinelConfig describes a primary, its replicas and three sentinels.
type SentinelConfig struct {
	Replicas  int           // 1 if zero
	DownAfter time.Duration // of silence, before a server counts as dead; 2 s if zero
	Node      Config        // of the primary and the replicas
	Sentinel  Config        // of the sentinels
}

// Sentinel is a primary and its replicas, watched by three sentinels. Its
// methods need every sentinel to be running.
type Sentinel struct {
	Nodes     Servers // the first starts as the primary
	Sentinels Servers
}

// Start runs the servers for the length of a test.
func (c SentinelConfig) Start(t T) *Sentinel {
	t.Helper()
	Require(t)
	return forTest(t, c.Launch)
}

// Launch runs the servers and waits until they are ready to fail over. The
// caller must Close them.
func (c SentinelConfig) Launch() (*Sentinel, error) {
	s := &Sentinel{}
	if err := s.launch(c); err != nil {
		s.Close()
		return nil, fmt.Errorf("starting sentinels: %w", err)
	}
	return s, nil
}

func (s *Sentinel) launch(c SentinelConfig) error {
	if err := s.Nodes.replicate(c.Node, cmp.Or(c.Replicas, 1)); err != nil {
		return err
	}
	watcher := c.Sentinel.with(
		fmt.Sprintf("sentinel monitor %s 127.0.0.1 %d 2", MasterName, s.Nodes[0].Port),
		fmt.Sprintf("sentinel down-after-milliseconds %s %s", MasterName, millis(cmp.Or(c.DownAfter, 2*time.Second))),
		fmt.Sprintf("sentinel failover-timeout %s 5000", MasterName),
		fmt.Sprintf("sentinel parallel-syncs %s %d", MasterName, len(s.Nodes)))
	if c.Node.Password != "" {
		watcher.Lines = append(watcher.Lines, fmt.Sprintf("sentinel auth-pass %s %q", MasterName, c.Node.Password))
	}
	watcher.Sentinel = true
	if err := s.Sentinels.add(3, watcher); err != nil {
		return err
	}
	if err := s.introduce(); err != nil {
		return err
	}
	return s.Settle()
}

// introduce delivers the greetings that the sentinels would send each other two
// seconds later.
func (s *Sentinel) introduce() error {
	for _, from := range s.Sentinels {
		id, err := from.Do("SENTINEL", "MYID")
		if err != nil {
			return err
		}
		hello := fmt.Sprintf("127.0.0.1,%d,%s,0,%s,127.0.0.1,%d,0", from.Port, id.Str, MasterName, s.Nodes[0].Port)
		for _, to := range s.Sentinels.Except(from) {
			if _, err := to.Do("PUBLISH", "__sentinel__:hello", hello); err != nil {
				return err
			}
		}
	}
	return nil
}

// URL returns a redis+sentinel:// URL that lists every sentinel.
func (s *Sentinel) URL() string {
	u := url.URL{Scheme: "redis+sentinel", Host: strings.Join(s.Sentinels.Addrs(), ","), Path: MasterName}
	if password := s.Nodes[0].Password; password != "" {
		u.User = url.UserPassword("", password)
	}
	if password := s.Sentinels[0].Password; password != "" {
		u.RawQuery = url.Values{"sentinel_password": {password}}.Encode()
	}
	return u.String()
}

// Primary waits until the sentinels agree on a live primary, and returns it.
func (s *Sentinel) Primary() (*Server, error) { return s.Successor(nil) }

// Successor waits until the sentinels agree on a live primary other than old,
// and returns it.
func (s *Sentinel) Successor(old *Server) (primary *Server, err error) {
	err = await(func() (err error) {
		if primary, err = s.agreed(); err == nil && primary == old {
			err = fmt.Errorf("%s is still the primary", old.Addr)
		}
		return err
	})
	return primary, err
}

func (s *Sentinel) agreed() (*Server, error) {
	var port string
	for _, sentinel := range s.Sentinels {
		view, err := sentinel.Do("SENTINEL", "MASTER", MasterName)
		if err != nil {
			return nil, err
		}
		port = cmp.Or(port, view.Field("port").Str)
		if seen, flags := view.Field("port").Str, view.Field("flags").Str; seen != port || flags != "master" {
			return nil, fmt.Errorf("sentinel %s sees port %s as %s, and the first sees port %s", sentinel.Addr, seen, flags, port)
		}
	}
	return s.Nodes.at(port)
}

// Failover runs SENTINEL FAILOVER and returns the new primary once the sentinels
// agree on it. The old one takes writes for some ten seconds more, unless it is
// told to [Server.Follow].
func (s *Sentinel) Failover() (*Server, error) {
	old, err := s.Primary()
	if err != nil {
		return nil, err
	}
	// The command is refused until the sentinel has seen a fit replica.
	err = await(func() error {
		_, err := s.Sentinels[0].Do("SENTINEL", "FAILOVER", MasterName)
		return err
	})
	if err != nil {
		return nil, err
	}
	return s.Successor(old)
}

// Settle waits until every node but the primary is a replica in sync, and every
// sentinel knows it.
func (s *Sentinel) Settle() error {
	return await(func() error {
		primary, err := s.agreed()
		if err != nil {
			return err
		}
		for _, sentinel := range s.Sentinels {
			if err := s.seesAll(sentinel, primary); err != nil {
				return err
			}
		}
		return primary.replicated(len(s.Nodes) - 1)
	})
}

// seesAll fails unless the sentinel is in touch with its peers, and takes every
// other node for a healthy replica of primary.
func (s *Sentinel) seesAll(sentinel, primary *Server) error {
	if _, err := sentinel.Do("SENTINEL", "CKQUORUM", MasterName); err != nil {
		return err
	}
	replicas, err := sentinel.Do("SENTINEL", "REPLICAS", MasterName)
	if err != nil {
		return err
	}
	healthy := 0
	for _, r := range replicas.Elems {
		if r.Field("flags").Str == "slave" && r.Field("master-link-status").Str == "ok" &&
			r.Field("master-port").Str == strconv.Itoa(primary.Port) {
			healthy++
		}
	}
	if want := len(s.Nodes) - 1; healthy != want {
		return fmt.Errorf("sentinel %s sees %d of %d replicas", sentinel.Addr, healthy, want)
	}
	return nil
}

// Close stops every server.
func (s *Sentinel) Close() {
	s.Sentinels.Close()
	s.Nodes.Close()
}
