package address_test

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/conn/internal/address"
)

func TestParse(t *testing.T) {
	type target = address.Target
	type options = address.TLSOptions
	h, two := []string{"h:6379"}, []string{"a:1", "b:2"}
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
		"redis://pw@h":                 {Addrs: h, Password: "pw", OneWordLogin: true},
		"redis://:pw@h":                {Addrs: h, Password: "pw"},
		"u:p:w@h":                      {Addrs: h, User: "u", Password: "p:w"},
		"redis://u:a+b=c/d@e#f?g@h/1":  {Addrs: h, User: "u", Password: "a+b=c/d@e#f?g", DB: 1},
		"redis://:12#x@h":              {Addrs: h, Password: "12#x"},
		"redis://u%40x:%25%2F%3F@h":    {Addrs: h, User: "u@x", Password: "%/?"},
		"redis://h?password=a+b%26":    {Addrs: h, Password: "a b&", PlusInQuery: true},
		"redis://h?password=a%2Bb":     {Addrs: h, Password: "a+b"},
		"\u201credis://h\u201d":        {Addrs: h},
		"`redis://h`":                  {Addrs: h},
		"unix:///run/r@1.sock?db=1":    {Network: "unix", Addrs: []string{"/run/r@1.sock"}, DB: 1},
		"unix://u:pw@/run/a%20b.sock":  {Network: "unix", Addrs: []string{"/run/a b.sock"}, User: "u", Password: "pw"},
		"redis+sentinel://:pw@a,b:7/m": {Addrs: sentinels, Master: "m", Password: "pw"},
		"rediss+sentinel://a,b:7/m/2?sentinel_password=s":         {Addrs: sentinels, Master: "m", TLS: true, DB: 2, SentinelPassword: "s"},
		"redis-sentinel://pw@a,b:7/2#m":                           {Addrs: sentinels, Master: "m", DB: 2, Password: "pw", OneWordLogin: true},
		"redis-sentinel://a,b:7?sentinelMasterId=m":               {Addrs: sentinels, Master: "m"},
		"redis://:pw@a:26379?master_set=m&addr=b:7":               {Addrs: sentinels, Master: "m", Password: "pw"},
		"redis://:s@a:26379/1?master_name=m&addr=b:7&password=pw": {Addrs: sentinels, Master: "m", DB: 1, Password: "pw", SentinelPassword: "s"},

		"redis+ssl://h":              {Addrs: h, TLS: true},
		"/run/r.sock?db=1":           {Network: "unix", Addrs: []string{"/run/r.sock"}, DB: 1},
		"redis://app@h?password=pw'": {Addrs: h, User: "app", Password: "pw'"},
		":c2Vj=,x@h":                 {Addrs: h, Password: "c2Vj=,x"},

		// This library's own.
		"redis://h?quarantine=10s":                   {Addrs: h, Quarantine: 10 * time.Second},
		"redis://h?quarantine=OFF":                   {Addrs: h, Quarantine: -1},
		"redis://h?trust_replicas&strict":            {Addrs: h, TrustReplicas: true, Strict: true},
		"redis://h?trust_replicas=true&strict=false": {Addrs: h, TrustReplicas: true},
		"h,quarantine=1m,strict=True":                {Addrs: h, Quarantine: time.Minute, Strict: true},

		// Lists of whole URLs.
		"redis://:pw@a:1,redis://:pw@b:2":                   {Addrs: two, Password: "pw"},
		"rediss://u:p,w@a:1/, VALKEYS://b:2/?client_name=x": {Addrs: two, TLS: true, User: "u", Password: "p,w", ClientName: "x"},
		"redis://a:1;redis://b:2":                           {Addrs: two},
		"redis://a:1\r\nredis://b:2":                        {Addrs: two},
		"redis+sentinel://a/m/1,redis+sentinel://b:7/m/1":   {Addrs: sentinels, Master: "m", DB: 1},

		// go-redis and rueidis.
		"redis://h?dial_timeout=3s&pool_size=10&protocol=3":                        {Addrs: h, DialTimeout: 3 * time.Second},
		"redis://h?read_timeout=6&write_timeout=500ms&client_cache=0":              {Addrs: h, Timeout: 6 * time.Second},
		"redis://h?read_timeout=-1&dial_timeout=0&write_timeout=":                  {Addrs: h},
		"rediss://h?skip_verify=true":                                              {Addrs: h, TLS: true, TLSOptions: options{SkipVerify: true}},
		"rediss://h?skip_verify":                                                   {Addrs: h, TLS: true, TLSOptions: options{SkipVerify: true}},
		"redis://h?tls&tls_verify_node_host":                                       {Addrs: h, TLS: true, TLSOptions: options{OwnNames: true}},
		"redis://h?dialer_retry_timeout=1s&read_buffer_size=1&write_buffer_size=1": {Addrs: h},
		"rediss://h?skip_verify=0":                                                 {Addrs: h, TLS: true},
		"redis://h?skip_verify=true":                                               {Addrs: h, TLSOptions: options{SkipVerify: true}},
		"rediss://h?tls_verify_node_host=true":                                     {Addrs: h, TLS: true, TLSOptions: options{OwnNames: true}},

		// redis-py.
		"redis://h?health_check_interval=30&timeout=20":           {Addrs: h},
		"redis://h?socket_timeout=0.5&socket_connect_timeout=2":   {Addrs: h, Timeout: 500 * time.Millisecond, DialTimeout: 2 * time.Second},
		"rediss://h?ssl_check_hostname=N":                         {Addrs: h, TLS: true, TLSOptions: options{SkipName: true}},
		"rediss://h?ssl_cert_reqs=none":                           {Addrs: h, TLS: true, TLSOptions: options{SkipVerify: true}},
		"rediss://h?ssl_cert_reqs=CERT_NONE":                      {Addrs: h, TLS: true, TLSOptions: options{SkipVerify: true}},
		"rediss://h?ssl_cert_reqs=optional&ssl_min_version=771":   {Addrs: h, TLS: true},
		"redis://h?ssl_cert_reqs=required":                        {Addrs: h, TLS: true},
		"rediss://h?ssl_check_hostname=False&ssl_min_version=772": {Addrs: h, TLS: true, TLSOptions: options{SkipName: true, TLS13: true}},
		"redis://h?ssl_ca_certs=%2Fca&ssl_certfile=/c&ssl_keyfile=/k": {Addrs: h, TLS: true, TLSOptions: options{
			CA:   address.File{Path: "/ca", Setting: "ssl_ca_certs"},
			Cert: address.File{Path: "/c", Setting: "ssl_certfile"},
			Key:  address.File{Path: "/k", Setting: "ssl_keyfile"},
		}},

		// ioredis.
		"redis://h?client_name=api&family=0":                   {Addrs: h, ClientName: "api"},
		"redis://h?connectionName=api&keyPrefix=app:&tls=true": {Addrs: h, TLS: true, ClientName: "api", KeyPrefix: "app:"},
		"redis://h?connectTimeout=10000&socketTimeout=750":     {Addrs: h, Timeout: 750 * time.Millisecond, DialTimeout: 10 * time.Second},

		// Lettuce.
		"redis://h?timeout=10s&database=2&clientName=api&libraryName=x": {Addrs: h, DB: 2, ClientName: "api", Timeout: 10 * time.Second},
		"redis://h?timeout=5000":     {Addrs: h, Timeout: 5 * time.Second},
		"rediss://h?verifyPeer=FULL": {Addrs: h, TLS: true},
		"rediss://h?verifyPeer=CA":   {Addrs: h, TLS: true, TLSOptions: options{SkipName: true}},
		"rediss://h?verifyPeer=NONE": {Addrs: h, TLS: true, TLSOptions: options{SkipName: true, SkipVerify: true}},

		// StackExchange.Redis.
		"h:6380,password=c2Vj/cmV0+=,ssl=True,abortConnect=False": {Addrs: []string{"h:6380"}, TLS: true, Password: "c2Vj/cmV0+="},
		"a:1, b:2, Password = %40@://#?& , USER=u,":               {Addrs: two, User: "u", Password: "%40@://#?&"},
		"password=pw,h": {Addrs: h, Password: "pw"},
		"h,defaultDatabase=3,name=api,syncTimeout=4000,$CONFIG=": {Addrs: h, DB: 3, ClientName: "api", Timeout: 4 * time.Second},
		"h,ssl=true,sslProtocols=Tls12|Tls13,sslHost=x":          {Addrs: []string{"h:6380"}, TLS: true, TLSOptions: options{ServerName: "x"}},
		"h,ssl=True":                                         {Addrs: []string{"h:6380"}, TLS: true},
		"a,b:7,ssl=True,serviceName=m":                       {Addrs: sentinels, TLS: true, Master: "m"},
		"c.redis.cache.windows.net:6380,password=pw":         {Addrs: []string{"c.redis.cache.windows.net:6380"}, TLS: true, Password: "pw"},
		"C.Redis.Cache.ChinaCloudAPI.cn:6380":                {Addrs: []string{"C.Redis.Cache.ChinaCloudAPI.cn:6380"}, TLS: true},
		"redis://:pw@c.redis.cache.windows.net:6380":         {Addrs: []string{"c.redis.cache.windows.net:6380"}, TLS: true, Password: "pw"},
		"c.redis.cache.windows.net,password=pw":              {Addrs: []string{"c.redis.cache.windows.net:6379"}, Password: "pw"},
		"c.redis.cache.windows.net:6380,ssl=false":           {Addrs: []string{"c.redis.cache.windows.net:6380"}},
		"c.eastus.redis.azure.net:10000,password=pw":         {Addrs: []string{"c.eastus.redis.azure.net:10000"}, TLS: true, Password: "pw"},
		"c.eastus.redis.azure.net:10000,ssl=false":           {Addrs: []string{"c.eastus.redis.azure.net:10000"}},
		"redis://c.eastus.redis.azure.net:10000":             {Addrs: []string{"c.eastus.redis.azure.net:10000"}},
		"h:6380,password=pw":                                 {Addrs: []string{"h:6380"}, Password: "pw"},
		"h,ssl=false,sslProtocols=tls13":                     {Addrs: h, TLSOptions: options{TLS13: true}},
		"a,b:7,serviceName=m,password=pw":                    {Addrs: sentinels, Master: "m", Password: "pw", SentinelPassword: "pw", SentinelLoginOptional: true},
		"a,b:7,serviceName=m,password=pw,sentinelPassword=s": {Addrs: sentinels, Master: "m", Password: "pw", SentinelPassword: "s"},
	} {
		if want.Network == "" {
			want.Network = "tcp"
		}
		got, err := address.Parse(url)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%q: %v (-want +got):\n%s", url, err, diff)
		}
	}
}

func TestParseNamesTheCauseAndNotThePassword(t *testing.T) {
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
		"redis://:secret@h?pool_sise=3":      `unknown parameter "pool_sise"`,
		"redis+sentinel://:secret@h":         "name is missing",
		"redis://h?sentinel_password=secret": "name is missing",
		"unix://":                            "path",

		"redis://:secret@a,redis://:other@b":          "the password is given twice",
		"redis://:secret@a,rediss://:secret@b":        "the scheme is given twice",
		"redis://a/1,redis://b/2":                     "db is given twice",
		"unix:///a,unix:///b":                         "several sockets",
		"redis://?secret,redis://@h":                  "%2C",
		"rediss://h?skip_verfy=true":                  `unknown parameter "skip_verfy"`,
		"redis-cli -u redis://default:secret@h:1":     "redis-cli command",
		"redis-cli --tls -u redis://:secret@h":        "rediss:// in place of --tls",
		"$ valkey-cli -h h -a secret":                 "redis-cli command",
		"REDIS_URL=redis://:secret@h":                 "text before the scheme",
		"url: redis://:secret@h":                      "text before the scheme",
		"redis://:secret@h 6379":                      "the host has a space",
		"redis://:secret@h\"":                         "the host has a space, a quote",
		"redis://h?keyPrefix=a+b":                     "%2B",
		"redis://h?keyPrefix=\"app:\"":                "keyPrefix starts with a quote",
		"redis://h?keyPrefix=app:%0D":                 "keyPrefix starts or ends with a space or a line end",
		"rediss://h?skip_verify=":                     "skip_verify takes true or false",
		"rediss://h?skip_verify=secret":               "skip_verify takes true or false",
		"rediss://h?ssl_cert_reqs=no":                 "ssl_cert_reqs takes",
		"rediss://h?verifyPeer=false":                 "verifyPeer takes",
		"rediss://h?skip_verify=true&verifyPeer=FULL": "verifyPeer is given twice",
		"rediss://h?ssl=false":                        "TLS is given twice",
		"rediss://h?ssl_validate_ocsp=true":           "ssl_validate_ocsp cannot be honoured",
		"rediss://h?ssl_password=secret":              "ssl_password is not supported",
		"redis://h?quarantine=0":                      "such as 10s, or off",
		"redis://h?quarantine=10":                     "such as 10s, or off",
		"redis://h?quarantine=-1s":                    "such as 10s, or off",
		"redis://h?quarantine":                        "such as 10s, or off",
		"redis://h?quarantine=1s&quarantine=off":      "quarantine is given twice",
		"redis://h?strict=":                           "strict takes true or false",
		"redis://h?dial_timeout=soon":                 "dial_timeout takes",
		"redis://h?read_timeout=NaN":                  "read_timeout takes",
		"h,password=secret,sssl=True":                 `unknown parameter "sssl"`,
		"h,password=secret,ssl=True,tunnel=http:x":    `unknown parameter "tunnel"`,
		"h,password=a,secret=b":                       "after the password",
		"h,password=a,secret":                         "a password with a comma",
		"h,$EVAL=run":                                 `unknown parameter "$EVAL"`,
		"h,sslProtocols=Tls11":                        "must allow Tls12",
		"password=secret,ssl=true":                    "host is missing",
		"redis://h:6380,password=secret":              "has no scheme",
	} {
		_, err := address.Parse(url)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: %v, want it to say %q", url, err, want)
		}
	}
}
