//go:build !holdfast_notls

package address

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"slices"
)

// TLSConfig is [tls.Config], unless the build tag holdfast_notls is set.
type TLSConfig = tls.Config

// Config returns a copy of given, which may be nil, in which the options fill
// in what it leaves open.
func (o TLSOptions) Config(given *TLSConfig) (*TLSConfig, error) {
	config := cmp.Or(given, &TLSConfig{}).Clone()
	config.ServerName = cmp.Or(config.ServerName, o.ServerName)
	config.InsecureSkipVerify = config.InsecureSkipVerify || o.SkipVerify
	if config.ClientSessionCache == nil {
		// A client of a replicated server dials every two seconds, and a resumed
		// session spares the server a signature.
		config.ClientSessionCache = tls.NewLRUClientSessionCache(0)
	}
	if o.TLS13 {
		config.MinVersion = tls.VersionTLS13
	}
	if o.CA.Path != "" && config.RootCAs == nil {
		authorities, err := o.CA.PEM()
		if err != nil {
			return nil, err
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, errors.New(o.CA.Setting + ": the file holds no PEM certificate")
		}
	}
	if o.Cert.Path+o.Key.Path != "" && config.Certificates == nil && config.GetClientCertificate == nil {
		// The parsers of private keys would add 180 KB to every program.
		return nil, errors.New(cmp.Or(o.Cert, o.Key).Setting + " is not read: load the client certificate into Config.TLS")
	}
	return config, nil
}

// Secure wraps the connection to addr in TLS. Aliases are the host names that
// the deployment gives for addr. The handshake happens on the first write.
func (t *Target) Secure(c net.Conn, config *TLSConfig, addr string, aliases ...string) net.Conn {
	names := []string{config.ServerName}
	if config.ServerName == "" {
		names = t.tlsNames(addr, aliases)
	}
	config = config.Clone()
	config.ServerName = names[0]
	switch {
	case config.InsecureSkipVerify:
	case t.TLSOptions.SkipName:
		verifyAny(config, []string{""})
	case len(names) > 1:
		verifyAny(config, names)
	}
	return tls.Client(c, config)
}

// tlsNames returns the names of which the certificate at addr must have one.
// Clusters and sentinels give nodes by IP address, which certificates seldom
// list, so such a node may also go by an alias or by any host name of the URL.
func (t *Target) tlsNames(addr string, aliases []string) (names []string) {
	host, _, _ := net.SplitHostPort(addr)
	if net.ParseIP(host) == nil || t.TLSOptions.OwnNames {
		return []string{host}
	}
	names = slices.Clone(aliases)
	for _, seed := range t.Addrs {
		if name, _, _ := net.SplitHostPort(seed); net.ParseIP(name) == nil {
			names = append(names, name)
		}
	}
	return slices.DeleteFunc(append(names, host), func(name string) bool { return name == "" })
}

// verifyAny replaces package tls's check, which takes one name, with the same
// check for any of several. The empty name leaves only the check of the issuer.
// The program's own callbacks still run afterwards, with the verified chains.
func verifyAny(config *TLSConfig, names []string) {
	given := config.Clone()
	config.InsecureSkipVerify, config.VerifyPeerCertificate = true, nil
	config.VerifyConnection = func(state tls.ConnectionState) (err error) {
		certs := state.PeerCertificates // never empty on a client
		i := slices.IndexFunc(names, func(name string) bool { return certs[0].VerifyHostname(name) == nil })
		options := x509.VerifyOptions{DNSName: names[max(i, 0)], Roots: given.RootCAs, Intermediates: x509.NewCertPool()}
		if given.Time != nil {
			options.CurrentTime = given.Time()
		}
		var raw [][]byte
		for _, cert := range certs {
			options.Intermediates.AddCert(cert)
			raw = append(raw, cert.Raw)
		}
		if state.VerifiedChains, err = certs[0].Verify(options); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: certs, Err: err}
		}
		if given.VerifyPeerCertificate != nil {
			err = given.VerifyPeerCertificate(raw, state.VerifiedChains)
		}
		if err == nil && given.VerifyConnection != nil {
			err = given.VerifyConnection(state)
		}
		return err
	}
}
