package fuzz

import (
	"net/url"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/conn"
)

// FuzzParseURL checks that any text gives an error or somewhere to connect to,
// and that the white space of a pasted URL changes nothing.
func FuzzParseURL(f *testing.F) {
	for _, raw := range []string{
		"",
		"localhost:6379",
		"REDIS://Cache.example/",
		"rediss://app:p%40ss@[::1]:6380/2",
		"valkey://pw@cache.example?db=1",
		"redis://cache.example/1?db=2",
		"redis://:12#x@cache.example",
		"redis://a.example:7000,[::1]:7001?addr=b.example:7002",
		"unix:///run/redis.sock?db=3",
		"redis+sentinel://:pw@a.example,b.example:26380/main/1?sentinel_password=x",
		"redis-sentinel://pw@a.example,b.example/0#main",
		"redis://a.example:26379/0?master_name=main&addr=b.example:26379",
		"redis://cache.example:99999/%zz?colour=red",
	} {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		target, err := conn.ParseURL(raw)
		if err == nil && (len(target.Addrs) == 0 || target.DB < 0) {
			t.Errorf("accepted with addresses %q and database %d", target.Addrs, target.DB)
		}
		pasted, pastedErr := conn.ParseURL(" " + raw + "\r\n")
		if (err == nil) != (pastedErr == nil) {
			t.Fatalf("the error is %v, but %v with white space around the URL", err, pastedErr)
		}
		if diff := cmp.Diff(target, pasted); diff != "" {
			t.Errorf("white space changed the target (-clean +pasted):\n%s", diff)
		}
	})
}

// FuzzURLPassword checks that no error repeats a password, even one that was
// pasted unescaped and so breaks the URL around it. The password is a known
// word with arbitrary text on either side.
func FuzzURLPassword(f *testing.F) {
	const secret = "opensesame"
	for _, rest := range []string{"cache.example", "cache.example:port/x", "[::1/0?db=1", "a,b/main?colour=red"} {
		for _, odd := range []string{"", "/", "#", "?", "%", "@", ":", ",", "[", " ", "\n", "://", "?db=", "@a?", "@a/"} {
			f.Add(odd, "", rest)
			f.Add("12", odd, rest)
		}
	}
	f.Fuzz(func(t *testing.T, head, tail, rest string) {
		if strings.Contains(strings.ToLower(rest), secret) {
			t.Skip("the word also stands outside the password")
		}
		password := head + secret + tail
		for _, raw := range []string{
			"redis://" + password + "@" + rest,
			"rediss://:" + password + "@" + rest,
			"redis+sentinel://app:" + password + "@" + rest,
			"unix://:" + password + "@/" + rest,
			"http://app:" + password + "@" + rest,
			"app:" + password + "@" + rest,
			"redis://" + rest + "?password=" + url.QueryEscape(password),
			"redis+sentinel://" + rest + "?sentinel_password=" + url.QueryEscape(password),
		} {
			_, err := conn.ParseURL(raw)
			if err != nil && strings.Contains(strings.ToLower(err.Error()), secret) {
				t.Errorf("ParseURL(%q) shows the password: %v", raw, err)
			}
		}
	})
}
