package conn_test

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/conn"
)

func TestParseURL(t *testing.T) {
	type target = conn.Target
	h := []string{"h:6379"}
	sentinels := []string{"a:26379", "b:7"}
	for url, want := range map[string]target{
		"redis://h":                    {Addrs: h},
		"REDIS://h:6379/\r\n":          {Addrs: h},
		"\ufeff \"valkey://h\" ":       {Addrs: h},
		"h:6379":                       {Addrs: h},
		"h":                            {Addrs: h},
		"redis://:7000":                {Addrs: []string{"localhost:7000"}},
		"rediss://h/3/":                {Addrs: h, TLS: true, DB: 3},
		"Valkeys://h/3?db=3":           {Addrs: h, TLS: true, DB: 3},
		"redis://[::1]":                {Addrs: []string{"[::1]:6379"}},
		"redis://[fe80::1%25eth0]:7":   {Addrs: []string{"[fe80::1%eth0]:7"}},
		"redis://a:1, [::2],a:1":       {Addrs: []string{"a:1", "[::2]:6379"}},
		"redis://a:1?addr=b:2":         {Addrs: []string{"a:1", "b:2"}},
		"redis://pw@h":                 {Addrs: h, Password: "pw"},
		"redis://:pw@h":                {Addrs: h, Password: "pw"},
		"u:p:w@h":                      {Addrs: h, User: "u", Password: "p:w"},
		"redis://u:a+b=c/d@e#f?g@h/1":  {Addrs: h, User: "u", Password: "a+b=c/d@e#f?g", DB: 1},
		"redis://:12#x@h":              {Addrs: h, Password: "12#x"},
		"redis://u%40x:%25%2F%3F@h":    {Addrs: h, User: "u@x", Password: "%/?"},
		"redis://h?password=a+b%26":    {Addrs: h, Password: "a+b&"},
		"unix:///run/r@1.sock?db=1":    {Network: "unix", Addrs: []string{"/run/r@1.sock"}, DB: 1},
		"unix://u:pw@/run/a%20b.sock":  {Network: "unix", Addrs: []string{"/run/a b.sock"}, User: "u", Password: "pw"},
		"redis+sentinel://:pw@a,b:7/m": {Addrs: sentinels, Master: "m", Password: "pw"},
		"rediss+sentinel://a,b:7/m/2?sentinel_password=s":         {Addrs: sentinels, Master: "m", TLS: true, DB: 2, SentinelPassword: "s"},
		"redis-sentinel://pw@a,b:7/2#m":                           {Addrs: sentinels, Master: "m", DB: 2, Password: "pw"},
		"redis-sentinel://a,b:7?sentinelMasterId=m":               {Addrs: sentinels, Master: "m"},
		"redis://:pw@a:26379?master_set=m&addr=b:7":               {Addrs: sentinels, Master: "m", Password: "pw"},
		"redis://:s@a:26379/1?master_name=m&addr=b:7&password=pw": {Addrs: sentinels, Master: "m", DB: 1, Password: "pw", SentinelPassword: "s"},
	} {
		if want.Network == "" {
			want.Network = "tcp"
		}
		got, err := conn.ParseURL(url)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v (-want +got):\n%s", url, err, diff)
		}
	}
}

func TestParseURLNamesTheCauseAndNotThePassword(t *testing.T) {
	for url, want := range map[string]string{
		"":                                   "host is missing",
		"http://:secret@h":                   "scheme",
		"redis://:secret@":                   "host is missing",
		"redis://:secret@::1":                "brackets",
		"redis://:secret":                    "port",
		"redis://:secret@h:70000":            "port",
		"redis://:secret%@h":                 "%25",
		"redis://:se?c=secret@h":             "%3F",
		"redis://h?password=a@secret":        "%40",
		"redis://h?password=a&secret":        "%26",
		"redis://h?password=a#secret":        "%23",
		"redis://:secret@h/abc":              "database",
		"redis://:secret@h/-1":               "database",
		"redis://:secret@h/1?db=2":           "db is given twice",
		"redis://:secret@h?password=x":       "password is given twice",
		"redis://:secret@h?pool_size=3":      `unknown parameter "pool_size"`,
		"redis+sentinel://:secret@h":         "name is missing",
		"redis://h?sentinel_password=secret": "name is missing",
		"h:6380,password=secret=,ssl=True":   "malformed",
		"unix://":                            "path",
	} {
		_, err := conn.ParseURL(url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v, want it to say %q", url, err, want)
		}
	}
}
