//go:build !holdfast_notls

package conn

import (
	"cmp"
	"crypto/tls"
	"net"
)

// TLSConfig is [tls.Config], unless the build tag holdfast_notls is set.
type TLSConfig = tls.Config

// tlsConfig returns a copy of given, which may be nil, with the URL's settings.
func (t *Target) tlsConfig(given *TLSConfig) (*TLSConfig, error) {
	return cmp.Or(given, &TLSConfig{}).Clone(), nil
}

// secure wraps the connection to addr in TLS. Aliases are the host names that
// the deployment gives for addr. The handshake happens on the first write.
func (t *Target) secure(c net.Conn, config *TLSConfig, addr string, aliases ...string) net.Conn {
	host, _, _ := net.SplitHostPort(addr)
	seed, _, _ := net.SplitHostPort(t.Addrs[0])
	if net.ParseIP(host) != nil && net.ParseIP(seed) == nil {
		host = seed
	}
	config = config.Clone()
	config.ServerName = cmp.Or(config.ServerName, host)
	return tls.Client(c, config)
}
