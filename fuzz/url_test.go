package fuzz

import (
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/conn"
)

var relaxing = regexp.MustCompile(`skip_verify|ssl_cert_reqs|ssl_check_hostname|verifypeer`)

// FuzzParseURL checks that any text gives an error or somewhere to connect to,
// that certificates are verified unless it says otherwise,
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
		"redis://:pw@a.example:1, redis://:pw@b.example:2",
		"rediss://cache.example?dial_timeout=3s&pool_size=10&ssl_cert_reqs=none&timeout=5000",
		"cache.example:6380,password=c2Vj/cmV0+=,ssl=True,abortConnect=False",
	} {
		f.Add(raw)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		target, err := conn.ParseURL(raw)
		if err == nil && (len(target.Addrs) == 0 || target.DB < 0) {
			t.Errorf("accepted with addresses %q and database %d", target.Addrs, target.DB)
		}
		if o := target.TLSOptions; (o.SkipVerify || o.SkipName) && !relaxing.MatchString(strings.ToLower(raw)) {
			t.Errorf("verification is skipped, though the URL does not say so: %+v", o)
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
		for _, odd := range []string{"", "/", "#", "?", "%", "@", ":", ",", "[", " ", "\n", "://", "?db=", "@a?", "@a/", ",redis://", "=", ",x="} {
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
			"redis://:" + password + "@a.example,redis://:" + password + "@" + rest,
			"cache.example,password=" + strings.ReplaceAll(password, ",", "") + ",ssl=True," + rest,
		} {
			_, err := conn.ParseURL(raw)
			if err != nil && strings.Contains(strings.ToLower(err.Error()), secret) {
				t.Errorf("ParseURL(%q) shows the password: %v", raw, err)
			}
		}
	})
}
