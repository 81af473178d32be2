//go:build !holdfast_notls

package cli

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

const tlsNote = ""

func (s *server) tlsConfig() (*tls.Config, error) {
	cfg := &tls.Config{ServerName: s.serverName}
	if s.caFile != "" {
		authorities, err := readSecret("--cacert", s.caFile)
		if err != nil {
			return nil, err
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, errors.New("--cacert: the file holds no PEM certificate")
		}
	}
	if s.certFile == "" {
		if s.keyFile != "" {
			return nil, usageError("--key needs --cert")
		}
		return cfg, nil
	}

	cert, err := readSecret("--cert", s.certFile)
	key := cert
	if err == nil && s.keyFile != "" {
		key, err = readSecret("--key", s.keyFile)
	}
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return nil, fmt.Errorf("--cert and --key: %w", err)
	}
	cfg.Certificates = []tls.Certificate{pair}
	return cfg, nil
}
