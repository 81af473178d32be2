package proxy_test

import (
	"net"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/resp"
)

func TestMain(m *testing.M) { redistest.Main(m) }

func start(t *testing.T) (p *proxy.Proxy, direct, proxied redistest.Endpoint) {
	direct = redistest.StartMini(t).Endpoint
	p = proxy.Start(t, direct.Addr)
	return p, direct, redistest.Endpoint{Addr: p.Addr()}
}

func TestCutReplyComesAfterTheCommandRan(t *testing.T) {
	p, _, proxied := start(t)
	p.Once(proxy.ReplyTo(proxy.Word("INCR")), proxy.Cut)
	proxied.Must(t, "PING")
	if _, err := proxied.Do("INCR", "n"); err == nil {
		t.Error("the reply came through")
	}
	if n := proxied.Must(t, "INCR", "n").Int; n != 2 {
		t.Errorf("the second INCR gave %d", n)
	}
}

func TestHeldRequestOutlivesItsSender(t *testing.T) {
	p, direct, _ := start(t)
	dark := p.Blackhole()
	c, err := net.Dial("tcp", p.Addr())
	if err != nil {
		t.Fatal(err)
	}
	if _, err := c.Write(resp.AppendCommand(nil, "SET", "k", "v")); err != nil {
		t.Fatal(err)
	}
	_ = c.Close()
	redistest.Eventually(t, "the request to be held", dark.Fired)
	if direct.Exists(t, "k") {
		t.Error("the request was not held")
	}
	dark.Remove()
	redistest.Eventually(t, "the late request", func() bool { return direct.Exists(t, "k") })
	redistest.Eventually(t, "the connection to end", func() bool { return len(p.Conns()) == 0 })
}

func TestRefuseHealAndRetarget(t *testing.T) {
	p, _, proxied := start(t)
	p.Refuse()
	if _, err := proxied.Do("PING"); err == nil {
		t.Error("a refusing proxy answered")
	}
	other := redistest.StartMini(t)
	p.Retarget(other.Addr)
	if err := p.Heal(); err != nil {
		t.Fatal(err)
	}
	proxied.Must(t, "SET", "k", "v")
	if !other.Exists(t, "k") {
		t.Error("the new target was not used")
	}
}

func TestRewriteDelayAndAnswer(t *testing.T) {
	p, direct, proxied := start(t)
	const delay = 30 * time.Millisecond
	p.On(proxy.Request("ECHO"), proxy.Rewrite("cat", "dog"))
	p.On(proxy.ReplyTo("ECHO"), proxy.Delay(delay))
	p.On(proxy.Request("SET"), proxy.Answer("-BUSY\r\n"))

	sent := time.Now()
	if got := proxied.Must(t, "ECHO", "cat").Str; got != "dog" || time.Since(sent) < delay {
		t.Errorf("got %q after %v", got, time.Since(sent))
	}
	if _, err := proxied.Do("SET", "k", "v"); err == nil || err.Error() != "BUSY" || direct.Exists(t, "k") {
		t.Errorf("SET was not answered by the proxy alone: %v", err)
	}
}
