package server

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func TestHoldRenewsOnItsOpenConnectionWhenTheServerTakesNoMore(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	c := harness.Dial(t, s.URL())
	h := harness.Take(t.Context(), t, c.Mutex("a", lock.Lease(contestLease)))
	last, err := net.Dial("tcp", s.Addr) // so that closing the client's own makes no room
	harness.Must(t, err)
	defer last.Close()
	s.Must(t, "CONFIG", "SET", "maxclients", "1")
	if _, err := s.Do("PING"); err == nil {
		t.Fatal("the server still takes new clients")
	}

	harness.WantHeldFor(t, contestLease+contestLease/2, h)
	harness.Release(t, h)
}

// tunnel is a Dialer whose connections hang in Close if they have carried a word.
type tunnel struct {
	word    string
	hanging atomic.Int64
	done    chan struct{}
}

type tunnelConn struct {
	net.Conn
	tunnel  *tunnel
	carried atomic.Bool
}

func (t *tunnel) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, network, addr)
	if err != nil {
		return nil, err
	}
	return &tunnelConn{Conn: c, tunnel: t}, nil
}

func (c *tunnelConn) Write(b []byte) (int, error) {
	if bytes.Contains(b, []byte(c.tunnel.word)) {
		c.carried.Store(true)
	}
	return c.Conn.Write(b)
}

func (c *tunnelConn) Close() error {
	if c.carried.Load() {
		c.tunnel.hanging.Add(1)
		<-c.tunnel.done
	}
	return c.Conn.Close()
}

// The client is kept busy with waiters, which need the same mutexes as the
// connections do. Only its context can tell the holder, who never calls Err.
func TestHolderIsToldWhileAConnectionHangsInClose(t *testing.T) {
	t.Parallel()
	for _, word := range []string{"renew", "acquire", "SUBSCRIBE"} {
		t.Run(word, func(t *testing.T) {
			t.Parallel()
			s := redistest.Start(t)
			p := proxy.Start(t, s.Addr)
			slow := &tunnel{word: proxy.Word(word), done: make(chan struct{})}
			c := harness.DialWith(t, lock.Config{Dialer: slow.dial}, p.URL())
			var waiters sync.WaitGroup
			t.Cleanup(waiters.Wait)
			t.Cleanup(func() { close(slow.done) })

			harness.Take(t.Context(), t, harness.Dial(t, s.URL()).Mutex("busy"))
			carried := p.On(proxy.Request(slow.word), proxy.Pass)
			renewed := p.On(proxy.ReplyTo(proxy.Word("renew")), proxy.Pass)
			told := harness.Take(t.Context(), t, c.Mutex("a", lock.Lease(contestLease))).Context().Done()
			redistest.Eventually(t, "a renewal, and "+word, func() bool { return renewed.Fired() && carried.Fired() })
			waiters.Go(func() {
				for ; t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
					_, _ = c.Mutex("busy", lock.MaxWait(10*time.Millisecond)).Lock(t.Context()) // never granted
				}
			})

			p.On(proxy.Request(proxy.Word("renew")), proxy.Blackhole)
			p.Cut()
			redistest.Receive(t, "the holder to be told", told)
			redistest.Eventually(t, "a Close to hang", func() bool { return slow.hanging.Load() > 0 })
		})
	}
}

func TestChangesInQuickSuccessionShareChecks(t *testing.T) {
	t.Parallel()
	s := redistest.Start(t)
	p := proxy.Start(t, s.Addr)
	h := harness.Take(t.Context(), t, harness.Dial(t, p.URL()).Mutex("a", lock.Lease(time.Hour)))
	awaitWatched(t, s)

	requests, began := p.On(proxy.Request(""), proxy.Pass), time.Now()
	for range 200 {
		s.Must(t, "PEXPIRE", "a", "3600000")
		time.Sleep(time.Millisecond)
	}
	if got, limit := requests.Hits(), 5+int(time.Since(began)/(10*time.Millisecond)); got > limit {
		t.Errorf("got %d requests, want at most %d", got, limit)
	}
	s.Must(t, "DEL", "a")
	harness.WantErr(t, harness.AwaitEnd(t, h), lock.ErrLost)
}

func awaitWatched(t testing.TB, s *redistest.Server) {
	t.Helper()
	redistest.Eventually(t, "the key to be watched", func() bool {
		stats, err := s.Info("stats")
		return err == nil && stats["tracking_total_keys"] != "0"
	})
}
