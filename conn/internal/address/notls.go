//go:build holdfast_notls

package address

import (
	"errors"
	"net"
)

// TLSConfig stands in for tls.Config, which this build leaves out.
type TLSConfig struct{}

// Config fails in this build.
func (TLSOptions) Config(*TLSConfig) (*TLSConfig, error) {
	return nil, errors.New("TLS was asked for, but this program was built with the tag holdfast_notls")
}

func (*Target) Secure(net.Conn, *TLSConfig, string, ...string) net.Conn {
	panic("conn: Dial refuses TLS in this build")
}
