//go:build holdfast_notls

package cli

import (
	"errors"

	"github.com/holdfast/holdfast/conn"
)

const tlsNote = ", without TLS"

func (*server) tlsConfig() (*conn.TLSConfig, error) {
	return nil, errors.New("--cacert, --cert, --key and --sni need TLS, which the build tag holdfast_notls left out")
}
