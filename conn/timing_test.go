package conn_test

import (
	"context"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/faketime"
	"github.com/holdfast/holdfast/internal/test/simulation/memredis"
	"github.com/holdfast/holdfast/resp"
)

// fake is a server behind net.Pipe, for tests on fake time. It answers ECHO
// with half a reply, and the rest a second later.
type fake struct {
	slowClose time.Duration

	mu              sync.Mutex
	server          *memredis.Server
	sockets         []net.Conn
	down            bool
	dials, commands int
}

type slowCloser struct {
	net.Conn
	delay time.Duration
}

func (c slowCloser) Close() error {
	time.Sleep(c.delay)
	return c.Conn.Close()
}

func (f *fake) dial(context.Context, string, string) (net.Conn, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.dials++; f.down {
		return nil, errors.New("refused")
	}
	near, far := net.Pipe()
	f.sockets = append(f.sockets, far)
	out := make(chan []byte, 100)
	session := f.server.Open(func(v resp.Value) { out <- memredis.AppendValue(nil, v) })
	go func() {
		for b := range out {
			_, _ = far.Write(b) // the reader sees a failure too
		}
	}()
	go f.serve(far, session, out)
	return slowCloser{near, f.slowClose}, nil
}

func (f *fake) serve(socket net.Conn, session *memredis.Session, out chan []byte) {
	defer close(out)
	in := resp.NewReader(socket)
	for v, err := in.Read(); err == nil; v, err = in.Read() {
		if v.At(0).Str == "ECHO" {
			out <- []byte("$4\r\nha")
			time.Sleep(time.Second)
			out <- []byte("lf\r\n")
			continue
		}
		var args []string
		for _, arg := range v.Elems {
			args = append(args, arg.Str)
		}
		f.mu.Lock()
		f.commands++
		session.Do(args)
		f.mu.Unlock()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	session.Close()
}

// setDown kills the server, or starts it again empty.
func (f *fake) setDown(down bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, socket := range f.sockets {
		socket.Close()
	}
	f.down, f.server = down, memredis.New(0)
}

// during returns how many dials and commands there are in the next d.
func (f *fake) during(d time.Duration) (dials, commands int) {
	f.mu.Lock()
	f.dials, f.commands = 0, 0
	f.mu.Unlock()
	time.Sleep(d)
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.dials, f.commands
}

func (f *fake) client(t *testing.T, config conn.Config) *conn.Client {
	config.Dialer = f.dial
	return dialWith(t, config, "redis://fake")
}

func TestOnlyTheDialOfAYoungServerWaits(t *testing.T) {
	for uptime, want := range map[time.Duration]time.Duration{0: 400 * time.Millisecond, time.Hour: 0} {
		faketime.Test(t, func(t *testing.T) {
			f := &fake{server: memredis.New(uptime)}
			for range 2 {
				began := time.Now()
				if err := grant(t, f.client(t, conn.Config{})).Err; err != nil || time.Since(began) != want {
					t.Errorf("up for %v: got %v after %v, want a grant after %v", uptime, err, time.Since(began), want)
				}
			}
		})
	}
}

func TestNewcomerHearsFromAWitnessHoweverLongTheOutage(t *testing.T) {
	for _, outage := range []time.Duration{0, 130 * time.Millisecond, time.Minute} {
		faketime.Test(t, func(t *testing.T) {
			f := &fake{server: memredis.New(time.Hour)}
			f.client(t, inUse).Subscribe("channel", func() {})
			time.Sleep(1010 * time.Millisecond) // just after a refresh
			f.setDown(true)
			time.Sleep(outage)
			f.setDown(false)
			if err := grant(t, f.client(t, conn.Config{})).Err; !inQuarantine(err) {
				t.Errorf("after %v, got %v, want a quarantine", outage, err)
			}
		})
	}
}

func TestTimeInQuarantineRunsFromTheFirstGrantThatIsHeldBack(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		f := &fake{server: memredis.New(time.Hour)}
		c := f.client(t, inUse)
		f.setDown(false)
		time.Sleep(10 * time.Second)
		var quarantine *conn.QuarantineError
		if err := grant(t, c).Err; !errors.As(err, &quarantine) {
			t.Fatalf("got %v, want a quarantine", err)
		}
		want := time.Until(quarantine.Until)
		time.Sleep(2 * want)
		if err := grant(t, c).Err; err != nil || c.TimeInQuarantine() != want {
			t.Errorf("got %v and %v in quarantine, want a grant and %v", err, c.TimeInQuarantine(), want)
		}
	})
}

func TestIdleClientIsQuietButTrustsNoOldView(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		f := &fake{server: memredis.New(time.Hour)}
		c := f.client(t, conn.Config{})
		c.Subscribe("channel", func() {})()
		if _, commands := f.during(100 * time.Second); commands > 30 {
			t.Errorf("%d commands in 100 s", commands)
		}

		f.mu.Lock()
		f.server.Evicts = true
		f.mu.Unlock()
		if err := grant(t, c).Err; err != nil || !c.Owner("a").Evicts {
			t.Errorf("got %v, by the view %+v", err, c.Owner("a"))
		}

		f.setDown(true)
		time.Sleep(3 * time.Second)
		if dials, _ := f.during(100 * time.Second); dials < 90 || dials > 101 {
			t.Errorf("%d dials in 100 s of outage, want one a second", dials)
		}
	})
}

func TestContextEndsTheWaitForHalfAReply(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		c := (&fake{server: memredis.New(time.Hour)}).client(t, conn.Config{})
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		defer cancel()
		call, began := c.NewCommand(conn.Plain, "a", "ECHO"), time.Now()
		if c.Start(ctx, call); call.Wait(ctx) || time.Since(began) != 100*time.Millisecond {
			t.Fatalf("the wait ended after %v", time.Since(began))
		}
		if call.Wait(t.Context()); call.Reply.Str != "half" {
			t.Errorf("got %q, %v; want the whole reply", call.Reply.Str, call.Err)
		}
	})
}

// Real time, since the timer must fire while the reply is being taken.
func TestTimeLimitOfOneWaitNeverEndsTheNext(t *testing.T) {
	c := (&fake{server: memredis.New(time.Hour)}).client(t, conn.Config{})
	for i := range 5000 {
		call := c.NewCommand(conn.Plain, "a", "PING")
		if c.Send(call, nil); !call.WaitFor(time.Duration(i%50) * time.Microsecond) {
			call.Wait(t.Context())
		}
		if call.Reply.Str != "PONG" {
			t.Fatalf("call %d: got %q, %v", i, call.Reply.Str, call.Err)
		}
		call.Free()
	}
}

func TestSlowCloseDelaysNothing(t *testing.T) {
	faketime.Test(t, func(t *testing.T) {
		f := &fake{server: memredis.New(time.Hour), slowClose: time.Minute}
		c := f.client(t, conn.Config{})
		f.setDown(false)
		began := time.Now()
		broken, next := run(t, c, c.NewCommand(conn.Plain, "a", "PING")), run(t, c, c.NewCommand(conn.Plain, "a", "PING"))
		if c.Close(); broken.Err == nil || next.Err != nil || time.Since(began) > 0 {
			t.Errorf("got %v and then %v, in %v", broken.Err, next.Err, time.Since(began))
		}
		time.Sleep(2 * f.slowClose)
	})
}
