//go:build !holdfast_notls

package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestVerificationIsSkippedOnlyAsFarAsTheURLSays(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t, "redis.test")
	const password = "c2Vj/cmV0+="
	addr := redistest.Config{TLS: ca, Password: password}.Start(t).TLSAddr
	url := "rediss://:" + password + "@" + addr
	ours, theirs := "?ssl_ca_certs="+ca.CAFile, "?ssl_ca_certs="+redistest.NewCA(t).CAFile

	for _, url := range []string{
		url + "?skip_verify=true",
		url + "?ssl_cert_reqs=none",
		url + ours + "&sslHost=redis.test",
		url + ours + "&verifyPeer=CA",
		addr + ",password=" + password + ",ssl=True,abortConnect=False,sslHost=redis.test,ssl_ca_certs=" + ca.CAFile,
	} {
		harness.Must(t, harness.Dial(t, url).Close())
	}
	for _, url := range []string{
		url + "?skip_verify=false",
		url + "?ssl_cert_reqs=optional",
		url + ours,
		url + theirs + "&sslHost=redis.test",
		url + theirs + "&ssl_check_hostname=false",
		url + "?verifyPeer=CA",
		addr + ",password=" + password + ",ssl=True",
	} {
		if err := dialError(t, lock.Config{}, url); !errors.As(err, new(*tls.CertificateVerificationError)) {
			t.Errorf("%s: %v, want the certificate refused", url, err)
		}
	}
}

func TestSkippingTheNameKeepsEveryOtherCheck(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t).Issue(t)
	url := "rediss://" + redistest.Config{TLS: ca}.Start(t).TLSAddr + "?ssl_check_hostname=false"
	// Each callback refuses a verified chain, to show that it was given one.
	pinned := func(chains [][]*x509.Certificate) error {
		if len(chains) == 0 {
			return nil
		}
		return errors.New("not the pinned key")
	}
	for cause, config := range map[string]*tls.Config{
		"expired":    {Time: func() time.Time { return time.Now().AddDate(1, 0, 0) }},
		"pinned":     {VerifyConnection: func(s tls.ConnectionState) error { return pinned(s.VerifiedChains) }},
		"pinned key": {VerifyPeerCertificate: func(_ [][]byte, chains [][]*x509.Certificate) error { return pinned(chains) }},
	} {
		config.RootCAs = ca.Pool
		harness.WantFailure(t, dialError(t, lock.Config{TLS: config}, url), cause)
	}
	harness.Must(t, dialError(t, lock.Config{TLS: &tls.Config{RootCAs: ca.Pool}}, url))
}

func TestURLAsksForAClientCertificateAndTheLeastVersion(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t)
	redis := redistest.Config{TLS: ca, Lines: []string{"tls-auth-clients yes", "tls-protocols TLSv1.2"}}.Start(t)
	url := "redis://" + redis.TLSAddr + "?ssl_ca_certs=" + ca.CAFile + "&ssl_certfile=" + ca.CertFile
	harness.WantFailure(t, dialError(t, lock.Config{}, url), "ssl_certfile", "Config.TLS")
	config := lock.Config{TLS: &tls.Config{Certificates: []tls.Certificate{ca.Certificate}}}
	harness.Must(t, dialError(t, config, url))
	harness.WantFailure(t, dialError(t, config, url+"&ssl_min_version=772"), "protocol version")
}
