package tap

import (
	"net"
	"testing"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/resp"
)

func TestCountsCommandsHoweverTheyAreSplitAndOverlappingRunsOnce(t *testing.T) {
	redis := redistest.Start(t)
	var traffic Tap
	dial := func() net.Conn {
		c, err := traffic.Dial(t.Context(), "tcp", redis.Addr)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	send := func(c net.Conn, args ...string) {
		for _, b := range resp.AppendCommand(nil, args...) {
			if _, err := c.Write([]byte{b}); err != nil {
				t.Fatal(err)
			}
		}
	}
	receive := func(c net.Conn) {
		if _, err := resp.NewReader(c).Read(); err != nil {
			t.Fatal(err)
		}
	}

	a, b := dial(), dial()
	send(a, "ECHO", "*1\r\n$4\r\nEVAL\r\n")
	receive(a)
	send(a, "EVAL", "return 1", "0")
	send(b, "EVAL", "return 1", "0")
	receive(a)
	receive(b)
	send(b, "EVAL", "return 1", "0")
	receive(b)
	if got, want := traffic.Counts(), (Counts{Dials: 2, Commands: 4, Scripts: 3, RoundTrips: 2}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
