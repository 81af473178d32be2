package redistest

import (
	"bytes"
	"crypto/tls"
	"net"
	"strings"
	"testing"
	"time"
)

func TestMain(m *testing.M) { Main(m) }

func TestServerComesBackEmptyOnItsPort(t *testing.T) {
	s := Config{Password: `p "w`}.Start(t)
	s.Must(t, "SET", "k", "v")
	if err := s.Stop(); err != nil {
		t.Fatal(err)
	}
	if _, err := s.Do("PING"); err == nil {
		t.Error("a stopped server answered")
	}
	if err := s.Restart(); err != nil {
		t.Fatal(err)
	}
	if s.Exists(t, "k") {
		t.Error("the key survived")
	}
}

func TestServerListensOnTLSAndUnix(t *testing.T) {
	ca := NewCA(t)
	s := Config{TLS: ca, Unix: true}.Start(t)
	secure, err := tls.Dial("tcp", s.TLSAddr, &tls.Config{RootCAs: ca.Pool})
	if err != nil {
		t.Fatal(err)
	}
	_ = secure.Close()
	local, err := net.Dial("unix", s.Socket)
	if err != nil {
		t.Fatal(err)
	}
	_ = local.Close()
}

func TestBadConfigurationIsReported(t *testing.T) {
	Require(t)
	_, err := Config{Lines: []string{"no-such-setting 1"}}.Launch()
	if err == nil || !strings.Contains(err.Error(), "no-such-setting") {
		t.Errorf("got %v, want the server's complaint", err)
	}
}

func TestMiniExpiresKeysOnTime(t *testing.T) {
	m := StartMini(t)
	start := time.Now()
	m.Must(t, "EVAL", "return redis.call('set', KEYS[1], 'v', 'px', 50)", "1", "k")
	Eventually(t, "the key to expire", func() bool { return !m.Exists(t, "k") })
	if lived := time.Since(start); lived < 49*time.Millisecond {
		t.Errorf("a key set for 50ms lived for %v", lived)
	}
}

func TestLeakCheckSeesAGoroutine(t *testing.T) {
	stop := make(chan struct{})
	defer close(stop)
	go func() { <-stop }()
	if !bytes.Contains(bytes.Join(otherGoroutines(), nil), []byte(t.Name()+".func1")) {
		t.Error("the goroutine is not listed")
	}
}
