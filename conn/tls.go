//go:build !holdfast_notls

package conn

import (
	"crypto/tls"
	"net"
)

// TLSConfig is [tls.Config], unless the build tag holdfast_notls is set.
type TLSConfig = tls.Config

const haveTLS = true

// secure wraps c in TLS. The handshake happens on its first write.
func secure(c net.Conn, config *TLSConfig, host string) net.Conn {
	if config.ServerName == "" {
		config = config.Clone()
		config.ServerName = host
	}
	return tls.Client(c, config)
}
