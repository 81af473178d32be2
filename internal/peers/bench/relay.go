package main

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/resp"
)

// With these in its environment, the command is a relay.
const (
	relayTarget    = "HOLDFAST_BENCH_RELAY_TARGET"
	relayRoundTrip = "HOLDFAST_BENCH_RELAY_ROUND_TRIP"
)

// startRelay returns an address through which a round trip to target takes so
// long. The relay is a process of its own: in this one it would queue behind a
// contender's goroutines, and its CPU would be charged to them.
func startRelay(target string, roundTrip time.Duration) (addr string, stop func(), err error) {
	self, err := os.Executable()
	if err != nil {
		return "", nil, err
	}
	said, says, err := os.Pipe()
	if err != nil {
		return "", nil, err
	}
	defer said.Close()
	cmd := exec.Command(self)
	cmd.Env = append(os.Environ(), relayTarget+"="+target, relayRoundTrip+"="+roundTrip.String(), "GOMAXPROCS=1")
	cmd.Stdout, cmd.Stderr = says, os.Stderr
	exited, err := redistest.Spawn(cmd)
	says.Close()
	if err != nil {
		return "", nil, err
	}
	stop = func() {
		_ = cmd.Process.Kill() // fails only if it has exited
		<-exited
	}
	line, err := bufio.NewReader(said).ReadString('\n')
	if err != nil {
		stop()
		return "", nil, fmt.Errorf("the relay did not start: %w", err)
	}
	return strings.TrimSpace(line), stop, nil
}

// A relay holds each request back for one fixed time, and passes replies at once.
type relay struct {
	target string
	delay  atomic.Int64
	queue  chan request // of all connections: with one delay, they fall due in order
}

// A request is what one read returned. Without data, it is the end of its stream.
type request struct {
	to   net.Conn
	data []byte
	due  time.Time
}

// serveRelay prints the relay's address once it is calibrated, and never returns
// but with an error.
func serveRelay(target, roundTrip string) error {
	want, err := time.ParseDuration(roundTrip)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	r := &relay{target: target, queue: make(chan request, 1<<16)}
	failed := make(chan error)
	go func() { failed <- r.accept(listener) }()
	go func() { failed <- r.deliver() }()

	// The hops and Redis take time too, so the delay is what they leave over.
	r.delay.Store(int64(want))
	for range 3 {
		got, err := medianRoundTrip(listener.Addr().String())
		if err != nil {
			return err
		}
		r.delay.Add(int64(want - got))
	}
	fmt.Println(listener.Addr())
	return <-failed
}

func (r *relay) accept(listener net.Listener) error {
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		server, err := net.Dial("tcp", r.target)
		if err != nil {
			return err
		}
		go r.read(client, server)
		go func() {
			_, _ = io.Copy(client, server) // either side may hang up
			client.Close()
		}()
	}
}

func (r *relay) read(client, server net.Conn) {
	buf := make([]byte, 64<<10)
	for {
		n, _ := client.Read(buf)
		r.queue <- request{server, bytes.Clone(buf[:n]), time.Now().Add(time.Duration(r.delay.Load()))}
		if n == 0 {
			return
		}
	}
}

func (r *relay) deliver() error {
	for {
		next := <-r.queue
		if err := sleepExactly(time.Until(next.due)); err != nil {
			return err
		}
		if _, err := next.to.Write(next.data); err != nil || len(next.data) == 0 {
			next.to.Close()
		}
	}
}

// medianRoundTrip times PINGs on one connection, for a tenth of a second.
func medianRoundTrip(addr string) (time.Duration, error) {
	c, err := net.Dial("tcp", addr)
	if err != nil {
		return 0, err
	}
	defer c.Close()
	ping, replies := resp.AppendCommand(nil, "PING"), resp.NewReader(c)
	var times []time.Duration
	for start := time.Now(); len(times) < 5 || time.Since(start) < 100*time.Millisecond; {
		sent := time.Now()
		if _, err := c.Write(ping); err != nil {
			return 0, err
		}
		if _, err := replies.Read(); err != nil {
			return 0, err
		}
		times = append(times, time.Since(sent))
	}
	slices.Sort(times)
	return times[len(times)/2], nil
}
