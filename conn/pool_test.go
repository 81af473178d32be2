package conn

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

func TestIdleConnectionIsPinged(t *testing.T) {
	p := proxy.Start(t, redistest.StartMini(t).Addr)
	pings := p.On(proxy.Request(proxy.Word("PING")), proxy.Pass)
	c, err := Config{}.Dial(t.Context(), p.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	n := c.view.Load().primaries[0].node
	w, err := n.dial()
	if err != nil {
		t.Fatal(err)
	}
	w.used = time.Now().Add(-idlePing)
	l := &n.pools[Priority]
	l.mu.Lock()
	l.putLocked(w)
	l.mu.Unlock()

	c.resurvey()
	redistest.Eventually(t, "a PING", pings.Fired)
}
