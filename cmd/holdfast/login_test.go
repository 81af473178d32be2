//go:build unix

package main

import (
	"encoding/pem"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

const password = "hunter2"

func TestPasswordFile(t *testing.T) {
	h, redis := setUp(t, "user app on >other ~* &* +@all")
	redis.Must(t, "CONFIG", "SET", "requirepass", password)
	h.run("status", "job").says(125, "NOAUTH")

	h.write("password", "\uFEFF"+password+"\r\n")
	h.run("run", "--password-file", "password", "job", "env").omits(password).says(0, "HOLDFAST_NAME=job")
	h.shell("cat password | holdfast list --password-file /dev/stdin").says(0, "KIND")

	h.write("app", "other\n")
	h.run("status", "--password-file", "app", "job").omits("other").says(125, "WRONGPASS")
	h.run("status", "--password-file", "app", "--user", "app", "job").says(0, "free")
	h.run("status", "--password-file", "app", "--url", "redis://app:stale@"+redis.Addr, "job").says(0, "free")
	h.run("status", "--password-file", "app", "--url", "redis://app@"+redis.Addr, "job").says(0, "free")
	h.run("status", "--user", "app", "--url", "redis://other@"+redis.Addr, "job").says(0, "free")
}

func TestPasswordFileIsReadForEachConnection(t *testing.T) {
	h, redis := setUp(t, "user app on >old ~* &* +@all")
	link := proxy.Start(t, redis.Addr)
	h.write("password", "old")
	p := h.hold("--url", link.URL(), "--user", "app", "--password-file", "password", "job")
	redis.Must(t, "ACL", "SETUSER", "app", ">new")
	h.write("password", "new")
	redis.Must(t, "ACL", "SETUSER", "app", "<old")
	link.Cut()
	p.release().want(0, "held\n")
}

func TestPasswordStaysOutOfErrors(t *testing.T) {
	h, redis := setUp(t)
	url := "redis://app:" + password + "@" + redis.Addr
	for _, args := range [][]string{
		{url},
		{"--url=" + url, "list"},
		{"status", url},
		{"list", url},
		{"doctor", url},
		{"run", url, "job", "--", "true"},
		{"run", "job", url, "--", "true"},
		{"run", "--uri=" + url, "job", "true"},
		{"run", "-url=" + url, "job", "true"},
		{"run", "-a" + password, "job", "true"},
		{"run", "-w", url, "job", "true"},
		{"run", "--password-file", password, "job", "true"},
		{"run", "--url", url, "job", "true"},
		{"run", "--url", url + "/x", "job", "true"},
	} {
		h.run(args...).omits(password).says(125, "holdfast: ")
	}
}

func TestPasswordStaysOutOfChildren(t *testing.T) {
	if _, err := os.Stat("/proc/self/cmdline"); err != nil {
		t.Skip(err)
	}
	t.Parallel()
	redis := redistest.Config{Password: password}.Start(t)
	h := newHost(t, "redis://"+redis.Addr)
	h.run("run", "--url", redis.URL(), "job", "-c", "cat /proc/$PPID/cmdline /proc/$PPID/environ /proc/$$/cmdline; env").
		omits(password).says(0, "lease-guard", "HOLDFAST_NAME=job")
}

func TestTLSFiles(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t, "cache.test")
	redis := redistest.Config{TLS: ca, Lines: []string{"tls-auth-clients yes"}}.Start(t)
	h := newHost(t, "rediss://"+redis.TLSAddr)
	for name, path := range map[string]string{"ca": ca.CAFile, "cert": ca.CertFile, "key": ca.KeyFile} {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		h.write(name, "\uFEFF"+strings.ReplaceAll(string(data), "\n", "\r\n"))
	}
	h.write("both", h.read("cert")+strings.TrimPrefix(h.read("key"), "\uFEFF"))

	h.run("run", "--cacert=ca", "--cert=cert", "--key=key", "--sni=cache.test", "job", "echo", "ran").want(0, "ran\n")
	h.run("list", "--cacert=ca", "--cert=both", "--sni=cache.test", "--url", redis.TLSAddr).says(0, "KIND")
	h.run("list", "--url", redis.TLSAddr+"?ssl_ca_certs=ca&ssl_certfile=cert&ssl_keyfile=key&sslHost=cache.test").says(0, "KIND")
	h.run("list", "--cacert=ca", "--cert=both").says(125, "certificate")
	h.run("list", "--cacert", redistest.NewCA(t).CAFile, "--cert=both", "--sni=cache.test").says(125, "unknown authority")
	block, _ := pem.Decode([]byte(strings.TrimPrefix(h.read("ca"), "\uFEFF")))
	h.write("der", string(block.Bytes))
	h.run("list", "--cacert=der").says(125, "--cacert", "DER", "PEM")
	h.run("list", "--cert=cert", "--key=der").says(125, "--key", "DER", "PEM")
	h.run("list", "--cacert=ca\r").says(125, "no such file", "line end")
	h.run("list", "--cacert=key").says(125, "no PEM certificate")
	h.run("list", "--cert=cert").says(125, "--cert and its key")
	h.run("list", "--key=key").says(125, "--key needs --cert")
}

func TestCertificateWithNoAlternativeNames(t *testing.T) {
	t.Parallel()
	ca := redistest.NewCA(t).Issue(t)
	redis := redistest.Config{TLS: ca}.Start(t)
	h := newHost(t, "rediss://"+redis.TLSAddr)
	h.run("list", "--cacert", ca.CAFile).says(125, "certificate", "ssl_check_hostname=false")
	h.run("doctor", "--insecure").clean("note tls")
	h.run("list", "--insecure", "--url", redis.TLSAddr).says(0, "KIND")

	h = newHost(t, "rediss://"+redis.TLSAddr+"?ssl_check_hostname=false")
	h.run("list", "--cacert", ca.CAFile).says(0, "KIND")
	h.run("list", "--cacert", redistest.NewCA(t).CAFile).says(125, "unknown authority")
}

func TestCertificateIsRenewedDuringARun(t *testing.T) {
	t.Parallel()
	old, renewed := redistest.NewCA(t), redistest.NewCA(t)
	redis := redistest.Config{TLS: old, Lines: []string{"tls-auth-clients yes"}}.Start(t)
	link := proxy.Start(t, redis.TLSAddr)
	h := newHost(t, "rediss://"+link.Addr())
	install := func(name, from string) {
		data, err := os.ReadFile(from)
		harness.Must(t, err)
		h.write(name, string(data))
	}
	// reconnect cuts the run's connections, and waits until it renews again.
	reconnect := func() {
		link.Cut()
		redis.Must(t, "PEXPIRE", "job", "3600000")
		redistest.Eventually(t, "a renewal", func() bool {
			ttl := redis.TTL(t, "job")
			return ttl > 0 && ttl < time.Minute
		})
	}
	install("cert", old.CertFile)
	install("key", old.KeyFile)
	p := h.hold("--cacert", old.CAFile, "--cert=cert", "--key=key", "--lease=4s", "job")

	install("cert", renewed.CertFile) // it does not match the key yet
	reconnect()
	install("key", renewed.KeyFile)
	redis.Must(t, "CONFIG", "SET", "tls-ca-cert-file", renewed.CAFile)
	reconnect()
	p.release().says(0, "held")
}

func TestPrefixComesFromTheFlagTheEnvironmentOrTheURL(t *testing.T) {
	h, redis := setUp(t)
	h = h.with("HOLDFAST_URL=" + redis.URL() + "?keyPrefix=url:")
	inEnv := h.with("HOLDFAST_PREFIX=env:\r\n")
	h.hold("a")
	inEnv.hold("b")
	inEnv.hold("--prefix", "flag:", "c")
	for _, key := range []string{"url:a", "env:b", "flag:c"} {
		harness.Equal(t, "whether "+key+" exists", true, redis.Exists(t, key))
	}
	inEnv.wantListed([]string{"b"})
	inEnv.run("status", "b").says(0, "held")
	inEnv.run("unlock", "--force", "b").says(0)
	harness.Equal(t, "whether env:b exists", false, redis.Exists(t, "env:b"))
}

func TestRefusedLoginNamesItsLikelyCause(t *testing.T) {
	t.Parallel()
	redis := redistest.Config{Password: password, Lines: []string{"user app on >a+b ~* &* +@all"}}.Start(t)
	h := newHost(t, "redis://"+redis.Addr)
	h.write("password", `"`+password+`"`+"\n")
	h.run("list", "--password-file", "password").omits(password).says(125, "WRONGPASS", "the password starts with a quote")
	for url, cause := range map[string]string{
		"redis://:" + password + "\n@" + redis.Addr:              "the password starts or ends with a space or a line end",
		"redis://" + redis.Addr + "?password='" + password + "'": "the password starts with a quote",
		"redis://%22app%22:a+b@" + redis.Addr:                    "the user starts with a quote",
		"redis://" + redis.Addr + "?username=app&password=a+b":   "%2B",
	} {
		h.run("list", "--url", url).omits(password).says(125, "WRONGPASS", cause)
	}
	h.run("list", "--url", "redis://:wrong@"+redis.Addr).omits("quote", "space").says(125, "WRONGPASS")
	redis.Must(t, "ACL", "SETUSER", "app", `>"quoted"`)
	h.run("list", "--url", `redis://app:"quoted"@`+redis.Addr).says(0, "KIND")
}

// Each of these would be another lock than the one that was meant.
func TestNameOrPrefixWithStrayQuotesOrLineEnds(t *testing.T) {
	h, redis := setUp(t)
	const quote, space = "starts with a quote", "starts or ends with a space or a line end"
	for text, cause := range map[string]string{
		`"job"`: quote, `'job'`: quote, "\u201cjob\u201d": quote, "job\r": space, "job\n": space, "\tjob": space, "\ufeffjob": space,
	} {
		h.run("run", text, "echo", "ran").omits("ran").says(125, "the name", cause)
		h.run("run", "--prefix", text, "job", "echo", "ran").omits("ran").says(125, "the prefix", cause)
		for _, subcommand := range []string{"status", "list", "wait", "watch", "unlock"} {
			h.run(subcommand, text).says(125, cause)
		}
	}
	h.with(`HOLDFAST_PREFIX="app:"`).run("run", "job", "echo", "ran").omits("ran").says(125, "the prefix", quote)
	h.run("run", `it's "a" job'`, "echo", "ran").want(0, "ran\n")

	// A program may take any name, and an operator must be able to reach it.
	storeLock(t, redis, "job\r", javaHolder, "1")
	h.run("status", "job\r").says(0, "State: held")
	h.run("unlock", "--force", "job\r").says(0, "broke")
}

func TestDeniedKeyNamesThePatternsToAllow(t *testing.T) {
	t.Parallel()
	for name, kinds := range map[string][]string{"job": {"--fence", "--fair", "-s", "--note=why"}, "{eu}job": {"--fence", "-x"}} {
		for _, kind := range kinds {
			t.Run(name+kind, func(t *testing.T) {
				h, redis := setUp(t, "user app on >secret ~app:* &* +@all")
				h = h.with("HOLDFAST_URL=redis://app:secret@"+redis.Addr, "HOLDFAST_PREFIX=app:")
				denied := h.run("run", kind, name, "true")
				denied.says(125, "NOPERM", "the ACL must allow")
				redis.Must(t, append([]string{"ACL", "SETUSER", "app", "resetkeys"}, regexp.MustCompile(`~[^\s)]+`).FindAllString(denied.stderr, -1)...)...)
				h.run("run", kind, name, "echo", "ran").want(0, "ran\n")
			})
		}
	}
}
