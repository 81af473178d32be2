package redistest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"
)

// CA is a private certificate authority, with one certificate that it issued
// for both servers and clients to use.
type CA struct {
	CAFile, CertFile, KeyFile string // PEM
	Pool                      *x509.CertPool
	Certificate               tls.Certificate

	root tls.Certificate
}

// NewCA makes a CA whose files last as long as the test. Its certificate is for
// the given host names and IP addresses, or else for localhost and 127.0.0.1.
func NewCA(t T, hosts ...string) *CA {
	t.Helper()
	ca, err := WriteCA(t.TempDir(), hosts...)
	if err != nil {
		t.Fatalf("making a CA: %v", err)
	}
	return ca
}

// WriteCA is [NewCA] for a program that is no test. The files go in dir.
func WriteCA(dir string, hosts ...string) (*CA, error) {
	if len(hosts) == 0 {
		hosts = []string{"localhost", "127.0.0.1"}
	}
	root, err := issue(&x509.Certificate{
		Subject:               pkix.Name{CommonName: "redistest CA"},
		IsCA:                  true,
		BasicConstraintsValid: true,
		KeyUsage:              x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return nil, err
	}
	return newCA(dir, root, hosts)
}

// Issue returns the same authority with a new certificate, for the given hosts.
// With none, it has a common name and no alternative names.
func (ca *CA) Issue(t T, hosts ...string) *CA {
	t.Helper()
	next, err := newCA(t.TempDir(), ca.root, hosts)
	if err != nil {
		t.Fatalf("making certificates: %v", err)
	}
	return next
}

func newCA(dir string, root tls.Certificate, hosts []string) (*CA, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "redistest"},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	leaf, err := issue(template, &root)
	if err != nil {
		return nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(leaf.PrivateKey)
	if err != nil {
		return nil, err
	}
	ca := &CA{
		CAFile:      filepath.Join(dir, "ca.pem"),
		CertFile:    filepath.Join(dir, "cert.pem"),
		KeyFile:     filepath.Join(dir, "key.pem"),
		Pool:        x509.NewCertPool(),
		Certificate: leaf,
		root:        root,
	}
	ca.Pool.AddCert(root.Leaf)
	return ca, errors.Join(
		writePEM(ca.CAFile, "CERTIFICATE", root.Leaf.Raw),
		writePEM(ca.CertFile, "CERTIFICATE", leaf.Leaf.Raw),
		writePEM(ca.KeyFile, "PRIVATE KEY", key))
}

// issue makes a key and its certificate, which signs itself if issuer is nil.
func issue(template *x509.Certificate, issuer *tls.Certificate) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, err
	}
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	if err != nil {
		return tls.Certificate{}, err
	}
	leaf, err := x509.ParseCertificate(der)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}

func writePEM(path, kind string, der []byte) error {
	return os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
}
