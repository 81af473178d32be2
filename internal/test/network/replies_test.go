package network

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/resp"
)

func TestSlowRepliesWork(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	s.A.Net.On(proxy.ReplyTo(""), proxy.Delay(200*time.Millisecond))
	h := s.A.Take(lock.Lease(lease))
	harness.WantHeldFor(s, 2*lease, h)
	s.Unlock(h)
	harness.WantWorking(s, s.B.Client, s.A.Client)
}

func TestMalformedReplyIsAnErrorAndEndsItsConnection(t *testing.T) {
	s := harness.SerialPair(t, lock.Config{Timeout: time.Minute, Retries: -1})
	for _, reply := range []string{
		"HTTP/1.1 400 Bad Request\r\n\r\n",
		"\x00\xff\x15\x03",
		"$2147483648\r\n",
		"*2147483648\r\n",
		strings.Repeat("*1\r\n", 10000),
		"+" + strings.Repeat("x", 100000),
	} {
		struck := make(chan *proxy.Conn, 1)
		s.A.Net.Once(proxy.Request(acquire), func(pk *proxy.Packet) {
			struck <- pk.Conn
			proxy.Answer(reply)(pk)
		})
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		err := s.Start(s.A.Mutex(name)).Err(s)
		runtime.ReadMemStats(&after)

		harness.WantErr(s, err, resp.ErrProtocol)
		if used := after.TotalAlloc - before.TotalAlloc; used > 16<<20 {
			s.Errorf("%.20q cost %d bytes", reply, used)
		}
		c := <-struck
		redistest.Eventually(s, "the connection to end", func() bool { return !slices.Contains(s.A.Net.Conns(), c) })
	}
	s.WantCount(s.Start(s.A.Mutex(name)).Held(s), 1)
}

func TestReplyOfTheWrongShapeGrantsNothing(t *testing.T) {
	s := harness.Pair(t, lock.Config{Retries: -1})
	for _, reply := range []string{"+OK\r\n", ":1\r\n", "$-1\r\n", "*0\r\n", "*1\r\n$-1\r\n", "*1\r\n*0\r\n", "*1\r\n+OK\r\n"} {
		fault := s.A.Net.Once(proxy.Request(acquire), proxy.Answer(reply))
		if _, err := s.A.Mutex(reply).TryLock(s.Context()); err == nil || errors.Is(err, lock.ErrBusy) {
			s.Errorf("%q gave %v, want a failure", reply, err)
		}
		s.Await(fault)
	}
}
