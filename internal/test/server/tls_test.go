//go:build !holdfast_notls

package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestTLSWithAPrivateCA(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t)
	redis := redistest.Config{TLS: ca, Password: "s3cret"}.Start(t)
	config := lock.Config{TLS: &tls.Config{RootCAs: ca.Pool}}
	harness.WantWorking(t,
		harness.DialWith(t, config, "rediss://:s3cret@"+redis.TLSAddr),
		harness.DialWith(t, config, "redis://:s3cret@"+redis.TLSAddr)) // Config.TLS alone turns it on
	if config.TLS.ServerName != "" {
		t.Error("Dial changed the caller's tls.Config")
	}
}

func TestTLSChecksTheServersCertificate(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t, "redis.test")
	url := "rediss://" + redistest.Config{TLS: ca}.Start(t).TLSAddr

	if err := dialError(t, lock.Config{}, url); !errors.As(err, new(*tls.CertificateVerificationError)) {
		t.Errorf("with an unknown CA: %v", err)
	}
	config := lock.Config{TLS: &tls.Config{RootCAs: ca.Pool}}
	if err := dialError(t, config, url); !errors.As(err, new(x509.HostnameError)) {
		t.Errorf("with the wrong host name: %v", err)
	}
	config.TLS.ServerName = "redis.test"
	harness.WantErr(t, dialError(t, config, url), nil)
}

func TestTLSClientCertificate(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t)
	url := "rediss://" + redistest.Config{TLS: ca, Lines: []string{"tls-auth-clients yes"}}.Start(t).TLSAddr

	harness.WantFailure(t, dialError(t, lock.Config{TLS: &tls.Config{RootCAs: ca.Pool}}, url))
	wantWorkingAt(t, lock.Config{TLS: &tls.Config{RootCAs: ca.Pool, Certificates: []tls.Certificate{ca.Certificate}}}, url)
}

func TestTLSRunsOverACustomDialer(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t)
	redis := redistest.Config{TLS: ca}.Start(t)
	config := only(redis.TLSAddr)
	config.TLS = &tls.Config{RootCAs: ca.Pool}
	wantWorkingAt(t, config, "rediss://"+redis.TLSAddr)
}

func TestWrongSchemeForThePortIsAnErrorThatMentionsTLS(t *testing.T) {
	t.Parallel()
	redis := redistest.Config{TLS: redistest.NewCA(t)}.Start(t)
	for _, url := range []string{"redis://" + redis.TLSAddr, "rediss://" + redis.Addr} {
		harness.WantFailure(t, dialError(t, lock.Config{Timeout: time.Second}, url), "TLS")
	}
}

// A client of a replicated server dials every two seconds.
func TestTLSSessionsAreResumed(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t)
	s := redistest.Config{TLS: ca}.Start(t)
	var resumed atomic.Bool
	c := harness.DialWith(t, lock.Config{TLS: &tls.Config{RootCAs: ca.Pool, VerifyConnection: func(state tls.ConnectionState) error {
		resumed.Store(state.DidResume)
		return nil
	}}}, "rediss://"+s.TLSAddr)
	s.Must(t, "CLIENT", "KILL", "TYPE", "normal")
	harness.Release(t, harness.TakeEventually(t, c.Mutex("a")))
	harness.Equal(t, "whether the latest session was resumed", true, resumed.Load())
}
