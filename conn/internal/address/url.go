// Package address reads what a user writes to reach Redis: connection strings,
// TLS settings, and the files that they name. Nothing here decides who holds a
// lock. No error quotes a password, or a path that could be one.
package address

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Target is what a URL says: where the servers are and how to log in.
type Target struct {
	Network    string   // "tcp" or "unix"
	Addrs      []string // the server, a cluster's seeds, or the sentinels
	TLS        bool
	TLSOptions TLSOptions
	DB         int

	User, Password string
	OneWordLogin   bool // the URL has word@host, and Password is that word

	PlusInQuery bool // a parameter has a +, which was read as a space

	Master                         string // the name that the sentinels know the primary by
	SentinelUser, SentinelPassword string
	SentinelLoginOptional          bool // it is the data nodes' login, which a sentinel may not want

	ClientName, KeyPrefix string
	Timeout, DialTimeout  time.Duration // 0 if the URL has none

	Quarantine            time.Duration // 0 if the URL has none, and negative if it is off
	TrustReplicas, Strict bool
}

// UserFor returns the URL's user. The one word of app@host is a password, unless
// the password comes from elsewhere.
func (t *Target) UserFor(passwordElsewhere bool) string {
	if t.OneWordLogin && passwordElsewhere {
		return cmp.Or(t.User, t.Password)
	}
	return t.User
}

// TLSOptions is what a URL or a command line can say about TLS.
type TLSOptions struct {
	CA, Cert, Key File   // Key may be left out, if it is in Cert
	ServerName    string // the one name that every certificate must have
	OwnNames      bool   // a node's certificate must have the very host that is dialled
	SkipName      bool   // check who issued the certificate, but not to whom
	SkipVerify    bool   // check nothing
	TLS13         bool   // refuse older versions
}

// Parse reads a connection string in any of the forms that docs/settings.md
// lists.
//
// It does not use url.Parse, which refuses lists of hosts, misreads raw
// passwords and quotes them. Its errors quote nothing but a parameter's name.
func Parse(raw string) (Target, error) {
	p := urlParser{Target: Target{Network: "tcp"}}
	raw = unwrap(raw)
	program, _, _ := strings.Cut(strings.TrimPrefix(raw, "$ "), " -")
	p.require(!strings.HasSuffix(program, "-cli") || program == raw || strings.ContainsAny(program, ":@="),
		"it is a redis-cli command; give only the URL after -u, with rediss:// in place of --tls")
	if isOptionList(raw) {
		p.optionList(raw)
	} else {
		for p.rest = raw; p.problem == "" && (p.rest != "" || p.Addrs == nil); {
			p.url(p.nextURL())
		}
	}
	if p.finish(); p.problem != "" {
		return Target{}, errors.New("bad Redis URL: " + p.problem)
	}
	return p.Target, nil
}

// urlParser goes on after a problem, and keeps the first. A setting stays text
// until the end, so that "" can mean that it was not given.
type urlParser struct {
	Target
	problem string
	rest    string // the text that is still to be read

	scheme                         string // as in schemes
	db, tls, skipVerify, checkName string
	trustReplicas, strict          string
	loginUser, loginPassword       string // from before the @
	loginIsSentinels               bool
	afterPassword                  bool // the last parameter was a password
}

func (p *urlParser) require(ok bool, problem string) {
	if !ok && p.problem == "" {
		p.problem = problem
	}
}

// schemes gives the usual spelling of each scheme, with + in place of -.
var schemes = map[string]string{
	"redis": "redis", "valkey": "redis",
	"rediss": "rediss", "valkeys": "rediss", "redis+ssl": "rediss",
	"unix": "unix", "redis+unix": "unix", "redis+socket": "unix", "redis+uds": "unix",
	"redis+sentinel": "redis+sentinel", "valkey+sentinel": "redis+sentinel",
	"rediss+sentinel": "rediss+sentinel", "valkeys+sentinel": "rediss+sentinel",
}

// cutScheme returns "" for a scheme that is missing or unknown.
func cutScheme(s string) (scheme, rest string) {
	scheme, rest, ok := strings.Cut(s, "://")
	if !ok {
		return "", s
	}
	return schemes[strings.ReplaceAll(strings.ToLower(scheme), "-", "+")], rest
}

// nextURL takes the first of a list of whole URLs, as a cluster's are given.
func (p *urlParser) nextURL() (first string) {
	const separators = ",; \t\r\n"
	s := p.rest
	for i, r := range s {
		if strings.ContainsRune(separators, r) {
			if scheme, _ := cutScheme(s[i+1 : min(len(s), i+len(",valkeys+sentinel://"))]); scheme != "" {
				p.rest = s[i+1:]
				return strings.TrimRight(s[:i], separators)
			}
		}
	}
	p.rest = ""
	return s
}

const textBeforeScheme = "there is text before the scheme; give only the URL"

func (p *urlParser) url(s string) {
	p.require(!strings.HasSuffix(s, ":") || p.rest == "", textBeforeScheme) // as in YAML's url: redis://…
	scheme, rest := cutScheme(s)
	before, _, hasScheme := strings.Cut(s, "://")
	p.require(!hasScheme || !strings.ContainsAny(before, "="+space), textBeforeScheme)
	p.require(scheme != "" || rest == s, "the scheme is not redis, rediss, valkey, valkeys, unix or redis+sentinel")
	if scheme == "" && strings.HasPrefix(s, "/") && !strings.HasPrefix(s, "//") && !strings.Contains(s, "@") {
		scheme = "unix"
	}
	p.set("the scheme", &p.scheme, cmp.Or(scheme, "redis"))
	sentinel := strings.HasSuffix(p.scheme, "+sentinel")

	s, fragment, hasFragment := strings.Cut(p.login(rest), "#")
	p.require(!hasFragment || sentinel, "it has a #; in a password, write that as %23")
	p.set("the primary's name", &p.Master, p.unescape(fragment))
	s, query, _ := strings.Cut(s, "?")
	var more []string
	for pair := range strings.SplitSeq(query, "&") {
		name, value, hasValue := strings.Cut(pair, "=")
		if !hasValue && slices.Contains(switches, strings.ToLower(name)) {
			value = "true"
		}
		if strings.Contains(value, "+") {
			// go-redis, rueidis and redis-py read a space. Earlier releases read a
			// plus, so in a prefix a guess could give two processes different locks.
			p.require(!strings.EqualFold(name, "keyPrefix"), "a + in keyPrefix is ambiguous; write %2B for a plus, or %20 for a space")
			value, p.PlusInQuery = strings.ReplaceAll(value, "+", " "), true
		}
		if name == "addr" {
			more = append(more, p.unescape(value))
		} else if pair != "" {
			p.parameter(name, p.unescape(value))
		}
	}

	if p.scheme == "unix" {
		p.require(s != "", "the socket's path is missing")
		p.require(p.Addrs == nil, "it has several sockets")
		p.Network, p.Addrs = "unix", []string{p.unescape(s)}
		return
	}
	hosts, path, _ := strings.Cut(s, "/")
	for _, host := range append(strings.Split(hosts, ","), more...) {
		p.host(host, defaultPort(sentinel, false))
	}
	if name, db, _ := strings.Cut(path, "/"); sentinel && (p.Master == "" || p.Master == p.unescape(name) && fragment == "") {
		p.Master, path = p.unescape(name), db
	}
	p.set("db", &p.db, p.unescape(strings.TrimRight(path, "/")))
}

// login takes the user and password from the front of s. They end at the last
// @, so that a password may hold a raw @, /, # or ?.
func (p *urlParser) login(s string) (rest string) {
	at := strings.LastIndexByte(s, '@')
	if at < 0 || p.scheme == "unix" && s[0] == '/' {
		return s
	}
	_, afterMark, _ := strings.Cut(s[:at], "?")
	p.require(!strings.Contains(afterMark, "="), "an @ after a ? is ambiguous; in a password, write them as %40 and %3F")
	user, password, ok := strings.Cut(s[:at], ":")
	if p.OneWordLogin = !ok; p.OneWordLogin {
		user, password = "", user
	}
	p.set("the user", &p.loginUser, p.unescape(user))
	p.set("the password", &p.loginPassword, p.unescape(password))
	return s[at+1:]
}

// isOptionList tells StackExchange.Redis's host,name=value,… from a URL: there
// the first = follows a whole word, and nothing of a URL comes before it.
func isOptionList(s string) bool {
	head, _, ok := strings.Cut(s, "=")
	name := head[strings.LastIndexByte(head, ',')+1:]
	return ok && strings.Contains(s, ",") && !strings.ContainsAny(head, "/?@") && !strings.Contains(name, ":")
}

// optionList reads that form, which has no escapes.
func (p *urlParser) optionList(s string) {
	var hosts []string
	for p.rest = s; p.rest != ""; {
		field, rest, _ := strings.Cut(p.rest, ",")
		if name, value, ok := strings.Cut(field, "="); ok {
			p.parameter(strings.TrimSpace(name), strings.TrimSpace(value))
		} else if strings.TrimSpace(field) != "" {
			p.require(!p.afterPassword || hosts == nil, "a password with a comma needs the form redis://:password@host")
			hosts = append(hosts, field)
		}
		p.rest = rest
	}
	p.require(hosts != nil, "the host is missing")
	p.TLS = p.TLS || slices.ContainsFunc(hosts, isAzureManaged)
	for _, host := range hosts {
		p.host(host, defaultPort(p.Master != "", p.usesTLS()))
	}
	if p.Master != "" && p.SentinelPassword == "" && p.Password != "" {
		p.SentinelUser, p.SentinelPassword, p.SentinelLoginOptional = cmp.Or(p.SentinelUser, p.User), p.Password, true
	}
}

// finish settles what depends on the whole string.
func (p *urlParser) finish() {
	user, password := &p.User, &p.Password
	if p.loginIsSentinels {
		user, password, p.OneWordLogin = &p.SentinelUser, &p.SentinelPassword, false
	}
	if p.OneWordLogin && p.Password != "" { // app@host?password=…
		p.loginUser, p.loginPassword, p.OneWordLogin = p.loginPassword, "", false
	}
	p.set("the user", user, p.loginUser)
	p.set("the password", password, p.loginPassword)
	p.require(p.Master != "" || !strings.HasSuffix(p.scheme, "+sentinel") && p.SentinelUser+p.SentinelPassword == "",
		"the primary's name is missing: write redis+sentinel://host/name")

	db, err := strconv.ParseUint(cmp.Or(p.db, "0"), 10, 31)
	p.require(err == nil, "the database is not a number")
	p.DB = int(db)

	p.require(Stray(p.KeyPrefix) == "", "keyPrefix "+Stray(p.KeyPrefix))
	p.TrustReplicas, p.Strict = p.trustReplicas == "true", p.strict == "true"

	if strings.HasPrefix(p.scheme, "rediss") {
		p.set("TLS", &p.tls, "true")
	}
	p.TLS = p.usesTLS()
	p.TLSOptions.SkipVerify, p.TLSOptions.SkipName = p.skipVerify == "true", p.checkName == "false"
}

// usesTLS is true unless TLS was refused by name, or nothing asks for its protection.
func (p *urlParser) usesTLS() bool {
	implied := p.TLS || p.TLSOptions != TLSOptions{} || slices.ContainsFunc(p.Addrs, isAzureTLSPort)
	return p.tls == "true" || p.tls == "" && implied
}

// defaultPort is the port of a host that has none. Only in StackExchange.Redis's
// form does TLS change it.
func defaultPort(sentinel, listWithTLS bool) string {
	switch {
	case sentinel:
		return "26379"
	case listWithTLS:
		return "6380"
	}
	return "6379"
}

func (p *urlParser) set(name string, setting *string, value string) {
	value = cmp.Or(value, *setting)
	p.require(*setting == "" || *setting == value, name+" is given twice, with different values")
	*setting = value
}

func (p *urlParser) host(s, defaultPort string) {
	s = strings.TrimSpace(s)
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		host, port, err = net.SplitHostPort(s + ":" + defaultPort)
	}
	host = p.unescape(host) // an IPv6 zone is written %25eth0
	p.require(!strings.Contains(s, "="), "in a URL, parameters follow a ?; the form host,name=value has no scheme")
	p.require(s != "", "the host is missing")
	p.require(!strings.ContainsAny(s, space+quotes), "the host has a space, a quote or a line end in it")
	p.require(err == nil && !strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || strings.ContainsRune("@[]", r) }),
		"the host is malformed; an IPv6 address goes in brackets")
	n, err := strconv.ParseUint(port, 10, 16)
	p.require(err == nil && n > 0, "the port is not a number from 1 to 65535")
	if addr := net.JoinHostPort(cmp.Or(host, "localhost"), port); !slices.Contains(p.Addrs, addr) {
		p.Addrs = append(p.Addrs, addr)
	}
}

func (p *urlParser) unescape(s string) string {
	s, err := url.PathUnescape(s)
	p.require(err == nil, "a % is not followed by two hex digits; in a password, write it as %25")
	return s
}
