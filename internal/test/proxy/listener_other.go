//go:build !linux

package proxy

import "net"

// stopListening closes a listener. Only Linux can also end the copies that children have.
func stopListening(listener *net.TCPListener) { _ = listener.Close() }
