//go:build !holdfast_notls

package cli

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/conn"
)

const tlsNote = ""

// tlsConfig reads the client certificate again for each connection.
func tlsConfig(o conn.TLSOptions) (*tls.Config, error) {
	config := &tls.Config{}
	if o.Cert.Path != "" {
		key := cmp.Or(o.Key, o.Cert)
		current, err := reloading(func() (*tls.Certificate, error) { return readKeyPair(o.Cert, key) }, o.Cert, key)
		if err != nil {
			return nil, err
		}
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return current(), nil }
	}
	return o.Config(config)
}

func readKeyPair(certFile, keyFile conn.File) (*tls.Certificate, error) {
	cert, err := certFile.PEM()
	key := cert
	if err == nil && keyFile.Path != certFile.Path {
		key, err = keyFile.PEM()
	}
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil && bytes.Contains(key, []byte("ENCRYPTED")) {
		err = errors.New("the key has a passphrase; remove it with openssl pkey")
	}
	if err != nil {
		return nil, fmt.Errorf("%s and its key: %w", certFile.Setting, err)
	}
	return &pair, nil
}
