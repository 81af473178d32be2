// Package port reserves loopback ports for servers that stop and come back.
//
// A port from Listen(":0") can be handed to anyone the moment it is closed.
// These ports lie below the range that kernels hand out, and test processes
// keep off each other's by holding the UDP port of the same number.
package port

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

const (
	lowest    = 10000
	busOffset = 10000 // a cluster node also listens this far above its port
)

// Port is a reserved TCP port.
type Port struct {
	Number int
	claim  net.PacketConn
}

// Reserve finds a port that is free, along with its cluster bus port.
func Reserve() (*Port, error) {
	var err error
	for range 100 {
		p := &Port{Number: lowest + rand.IntN(busOffset)}
		if p.claim, err = net.ListenPacket("udp", p.Addr()); err != nil {
			continue
		}
		if err = errors.Join(probe(p.Number), probe(p.Number+busOffset)); err == nil {
			return p, nil
		}
		p.Release()
	}
	return nil, fmt.Errorf("no free loopback port: %w", err)
}

// Addr returns the port as host:port.
func (p *Port) Addr() string { return addr(p.Number) }

// Release lets others reserve the port.
func (p *Port) Release() { _ = p.claim.Close() }

func addr(number int) string { return "127.0.0.1:" + strconv.Itoa(number) }

// probe fails if something listens on the port. It dials, because a trial
// listener would live on for a moment in any child forked meanwhile.
func probe(number int) error {
	c, err := net.Dial("tcp", addr(number))
	if err != nil {
		return nil
	}
	_ = c.Close()
	return fmt.Errorf("port %d is in use", number)
}
