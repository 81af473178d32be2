//go:build holdfast_notls

package conn

import "net"

// TLSConfig stands in for tls.Config, which this build leaves out.
type TLSConfig struct{}

const haveTLS = false

func secure(net.Conn, *TLSConfig, string) net.Conn {
	panic("conn: Dial refuses TLS in this build")
}
