package conn_test

import (
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/resp"
)

func TestErrorsAreToldApart(t *testing.T) {
	for _, test := range []struct {
		text, code string
		transient  bool
	}{
		{"READONLY You can't write against a read only replica. script: on @user_script:1.", "READONLY", true},
		{"ERR Error running script (call to f_0): @user_script:1: @user_script: 1: -READONLY You", "READONLY", true},
		{"@user_script: 9: -OOM command not allowed", "OOM", false},
		{":16: WRONGTYPE Operation against a key holding the wrong kind of value", "WRONGTYPE", false},
		{"NOPERM User u has no permissions to access the OOM key", "NOPERM", false},
		{"ERR Script attempted to access a non local key in a cluster node", conn.Interrupted, true},
		{"ERR Script killed by user with SCRIPT KILL...", conn.Interrupted, true},
		{"MISCONF Redis is configured to save RDB snapshots, but it's currently unable to persist to disk", "MISCONF", true},
		{"REDIRECT 10.0.0.1:6379", "REDIRECT", true},
		{"ERR max number of clients reached", "ERR", true},
		{"ERR unknown command", "ERR", false},
	} {
		err := resp.Error(test.text)
		if code, transient := conn.Code(err), conn.Transient(err); code != test.code || transient != test.transient {
			t.Errorf("%q has code %q, and transient is %t", test.text, code, transient)
		}
	}
}

func TestProxyThatLostItsServerIsAnOutageWithAnUnknownOutcome(t *testing.T) {
	p := proxy.Start(t, redistest.StartMini(t).Addr)
	c := dialWith(t, conn.Config{}, p.URL())
	for _, text := range []string{"no upstream host", "ERR upstream failure", "ERR Connection timed out"} {
		p.Once(proxy.Request("EVAL"), proxy.Answer("-"+text+"\r\n"))
		err := run(t, c, echoCall(c, "a")).Err
		if !conn.Transient(err) || conn.Code(err) != "" || !strings.Contains(err.Error(), text) {
			t.Errorf("%q gave %v, with code %q", text, err, conn.Code(err))
		}
	}
}

func TestDialNamesItsCause(t *testing.T) {
	t.Parallel()
	server := redistest.Config{Password: "s3cret", TLS: redistest.NewCA(t)}.Start(t)
	sentinel := redistest.Config{Sentinel: true, Password: "s3cret"}.Start(t)
	away, protected := proxy.Start(t, server.Addr), proxy.Start(t, server.Addr)
	away.Refuse()
	protected.On(proxy.Request(""), proxy.Answer("-DENIED Redis is running in protected mode\r\n"))

	for _, test := range []struct {
		url, cause, not string
		transient       bool
	}{
		{"redis://" + server.Addr, "wants a password", "no answer", false},
		{"redis://:typo@" + server.Addr, "password is wrong", "no answer", false},
		{"rediss://:s3cret@" + server.TLSAddr, "certificate", "use redis", false},
		{"redis://:s3cret@" + server.TLSAddr, "use rediss://", "s3cret", true},
		{"rediss://:s3cret@" + server.Addr, "use redis://", "s3cret", true},
		{protected.URL(), "protected mode", "TLS", false},
		{away.URL(), "refused", "TLS", true},
		{"redis://:s3cret@" + sentinel.Addr, "is a sentinel", "no answer", false},
		{"redis+sentinel://" + sentinel.Addr + "/name", "sentinel_password", "no answer", false},
		{"redis+sentinel://" + sentinel.Addr + "/name?sentinel_password=s3cret", "No such master", "no answer", false},
		{"redis+sentinel://" + away.Addr() + "/name", "no sentinel answers", "TLS", true},
	} {
		c, err := conn.Config{Timeout: 2 * time.Second}.Dial(t.Context(), test.url)
		if err == nil {
			c.Close()
			t.Errorf("%s: no error", test.url)
		} else if text := err.Error(); !strings.Contains(text, test.cause) || strings.Contains(text, test.not) || conn.Transient(err) != test.transient {
			t.Errorf("%s: got %q, and transient is %t; want %q without %q", test.url, text, conn.Transient(err), test.cause, test.not)
		}
	}
}
