package proxy

import (
	"net"
	"syscall"
)

// stopListening closes a listener and frees its port at once. Close alone would not,
// because a child that another test has just forked has a copy of the socket until it
// runs its program. A shutdown reaches every copy.
func stopListening(listener *net.TCPListener) {
	if socket, err := listener.SyscallConn(); err == nil {
		_ = socket.Control(func(fd uintptr) { _ = syscall.Shutdown(int(fd), syscall.SHUT_RDWR) })
	}
	_ = listener.Close()
}
