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
	n := c.view.Load().nodes[0]
	cn, err := n.dial()
	if err != nil {
		t.Fatal(err)
	}
	cn.used = time.Now().Add(-idlePing)
	n.pools[Priority].offer(cn, false)

	c.requestRefresh()
	redistest.Eventually(t, "a PING", pings.Fired)
}
