package redistest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"
)

// settling bounds the wait for a topology to agree with itself. Sentinels look
// at replicas only every ten seconds, and may have to look several times.
const settling = 3 * Patience

// Servers is a list of running servers.
type Servers []*Server

// Addrs returns each server's host:port.
func (list Servers) Addrs() (addrs []string) {
	for _, s := range list {
		addrs = append(addrs, s.Addr)
	}
	return addrs
}

// Except returns the list without the given servers.
func (list Servers) Except(gone ...*Server) Servers {
	return slices.DeleteFunc(slices.Clone(list), func(s *Server) bool { return slices.Contains(gone, s) })
}

// Close closes every server.
func (list Servers) Close() {
	for _, s := range list {
		s.Close()
	}
}

// add launches n more servers.
func (list *Servers) add(n int, c Config) error {
	for range n {
		s, err := c.Launch()
		if err != nil {
			return err
		}
		*list = append(*list, s)
	}
	return nil
}

// at returns the server that listens on a port, with or without TLS.
func (list Servers) at(port string) (*Server, error) {
	for _, s := range list {
		if strings.HasSuffix(s.Addr, ":"+port) || strings.HasSuffix(s.TLSAddr, ":"+port) {
			return s, nil
		}
	}
	return nil, fmt.Errorf("no server has port %q", port)
}

// with returns c with default lines, which its own lines override.
func (c Config) with(defaults ...string) Config {
	c.Lines = slices.Concat(defaults, c.Lines)
	return c
}

// replicating returns c set up to copy its data to a replica without delay.
func (c Config) replicating() Config {
	return c.with("repl-diskless-sync no", "repl-ping-replica-period 1", fmt.Sprintf("masterauth %q", c.Password))
}

// StartReplicated runs a primary and its replicas, in sync and with no
// sentinels, for the length of a test.
func (c Config) StartReplicated(t T, replicas int) (*Server, Servers) {
	t.Helper()
	Require(t)
	var nodes Servers
	t.Cleanup(func() { nodes.Close() })
	if err := nodes.replicate(c, replicas); err != nil {
		t.Fatalf("starting replicas: %v", err)
	}
	return nodes[0], nodes[1:]
}

// replicate fills an empty list with a primary and then its replicas.
func (list *Servers) replicate(c Config, replicas int) error {
	if err := list.add(1+replicas, c.replicating()); err != nil {
		return err
	}
	primary, rest := (*list)[0], (*list)[1:]
	for _, replica := range rest {
		if err := replica.Follow(primary); err != nil {
			return err
		}
	}
	return primary.AwaitReplicas(replicas)
}

// Follow makes s a replica of primary, outside a cluster.
func (s *Server) Follow(primary *Server) error {
	_, err := s.Do("REPLICAOF", "127.0.0.1", strconv.Itoa(primary.Port))
	return err
}

// IsPrimary reports whether the server answers and takes itself for a primary.
func (s *Server) IsPrimary() bool {
	info, err := s.Info("replication")
	return err == nil && info["role"] == "master"
}

// AwaitReplicas waits until n replicas have all that s has written so far.
func (s *Server) AwaitReplicas(n int) error {
	return await(func() error { return s.replicated(n) })
}

func (s *Server) replicated(n int) error {
	if n == 0 {
		return nil
	}
	// WAIT covers only what its own connection wrote, so write something. In a
	// cluster, only keys of the node's own slots will do.
	key, err := s.ownKey()
	if err != nil {
		return err
	}
	// Twice, since a write made before the first replica connects has offset 0,
	// which proves nothing.
	for range 2 {
		acks, err := s.Session([]string{"SET", key, ""}, []string{"DEL", key}, []string{"WAIT", strconv.Itoa(n), "100"})
		if err != nil {
			return err
		}
		if acks.Int < int64(n) {
			return fmt.Errorf("%s has %d of %d replicas in sync", s.Addr, acks.Int, n)
		}
	}
	return nil
}

// ownKey returns an unused key that s serves.
func (s *Server) ownKey() (key string, err error) {
	for i := range 100 {
		key = "redistest:" + strconv.Itoa(i)
		if _, err = s.Do("EXISTS", key); err == nil || !strings.HasPrefix(err.Error(), "MOVED") {
			break
		}
	}
	return key, err
}

// Stall stops a replica from applying and confirming writes, while its link
// stays up and it answers sentinels. Promotion loses what it has not applied.
func (s *Server) Stall() error {
	// Sentinels PUBLISH to replicas. Were that paused and not refused, their
	// pings would queue behind it.
	_, err := s.Session(
		[]string{"ACL", "SETUSER", "default", "-publish"},
		[]string{"CLIENT", "PAUSE", millis(time.Hour), "WRITE"})
	return err
}

// Unstall undoes Stall.
func (s *Server) Unstall() error {
	_, err := s.Session(
		[]string{"CLIENT", "UNPAUSE"},
		[]string{"ACL", "SETUSER", "default", "+publish"},
		[]string{"CONFIG", "REWRITE"}) // a sentinel may have saved the refusal
	return err
}

// await repeats try until it succeeds, and returns its last error if it never does.
func await(try func() error) (err error) {
	for deadline := time.Now().Add(settling); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if err = try(); err == nil {
			return nil
		}
	}
	return fmt.Errorf("after %v: %w", settling, err)
}

func millis(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
