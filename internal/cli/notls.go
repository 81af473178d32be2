//go:build holdfast_notls

package cli

import "github.com/holdfast/holdfast/conn"

const tlsNote = ", without TLS"

// tlsConfig fails in this build.
func tlsConfig(o conn.TLSOptions) (*conn.TLSConfig, error) { return o.Config(nil) }
