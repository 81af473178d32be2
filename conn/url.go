package conn

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Target is what a URL says: where the servers are and how to log in.
type Target struct {
	Network  string   // "tcp" or "unix"
	Addrs    []string // the server, a cluster's seeds, or the sentinels
	TLS      bool
	User     string
	Password string
	DB       int

	OneWordLogin bool // the URL has word@host, and Password is that word

	ClientName           string
	Timeout, DialTimeout time.Duration // 0 if the URL has none

	Master           string // the name that the sentinels know the primary by
	SentinelUser     string
	SentinelPassword string
}

// ParseURL reads a URL in any of the forms that docs/settings.md lists.
//
// It does not use url.Parse, which refuses lists of hosts, misreads raw
// passwords and quotes them. Its errors quote nothing but a parameter's name.
func ParseURL(raw string) (Target, error) {
	p := urlParser{Target: Target{Network: "tcp"}, port: "6379"}
	p.parse(strings.Trim(raw, " \t\r\n\"'\ufeff"))
	if p.err != nil {
		return Target{}, fmt.Errorf("bad Redis URL: %w", p.err)
	}
	return p.Target, nil
}

// urlParser goes on after an error, and keeps the first.
type urlParser struct {
	Target
	sentinel bool
	port, db string
	err      error
}

func (p *urlParser) require(ok bool, problem string) {
	if !ok && p.err == nil {
		p.err = errors.New(problem)
	}
}

func (p *urlParser) parse(s string) {
	if scheme, rest, ok := strings.Cut(s, "://"); ok {
		p.scheme(strings.ReplaceAll(strings.ToLower(scheme), "-", "+"))
		s = rest
	}
	s, fragment, hasFragment := strings.Cut(p.login(s), "#")
	p.require(!hasFragment || p.sentinel, "it has a #; in a password, write that as %23")
	s, query, _ := strings.Cut(s, "?")
	more := p.query(query)
	p.set("the primary's name", &p.Master, fragment)

	if p.Network == "unix" {
		p.require(s != "", "the socket's path is missing")
		p.Addrs = []string{p.unescape(s)}
	} else {
		hosts, path, _ := strings.Cut(s, "/")
		for _, host := range append(strings.Split(hosts, ","), more...) {
			p.host(strings.TrimSpace(host))
		}
		if p.sentinel && p.Master == "" {
			name, db, _ := strings.Cut(path, "/")
			p.Master, path = p.unescape(name), db
		}
		p.set("db", &p.db, strings.TrimRight(path, "/"))
	}
	p.require(p.Master != "" || !p.sentinel && p.SentinelUser+p.SentinelPassword == "",
		"the primary's name is missing: write redis+sentinel://host/name")
	db, err := strconv.ParseUint(cmp.Or(p.db, "0"), 10, 31)
	p.require(err == nil, "the database is not a number")
	p.DB = int(db)
}

func (p *urlParser) scheme(scheme string) {
	switch scheme, p.sentinel = strings.CutSuffix(scheme, "+sentinel"); scheme {
	case "redis", "valkey":
	case "rediss", "valkeys":
		p.TLS = true
	case "unix", "redis+unix", "redis+socket", "redis+uds":
		p.Network = "unix"
	default:
		p.require(false, "the scheme is not redis, rediss, valkey, valkeys, unix or redis+sentinel")
	}
	if p.sentinel {
		p.port = "26379"
	}
}

// login takes the user and password from the front of s. They end at the last
// @, so that a password may hold a raw @, /, # or ?.
func (p *urlParser) login(s string) (rest string) {
	at := strings.LastIndexByte(s, '@')
	if at < 0 || p.Network == "unix" && s[0] == '/' {
		return s
	}
	_, afterMark, _ := strings.Cut(s[:at], "?")
	p.require(!strings.Contains(afterMark, "="), "an @ after a ? is ambiguous; in a password, write them as %40 and %3F")
	user, password, ok := strings.Cut(s[:at], ":")
	if !ok {
		user, password = "", user
	}
	p.User, p.Password = p.unescape(user), p.unescape(password)
	return s[at+1:]
}

// query reads the parameters, and returns the hosts among them.
func (p *urlParser) query(query string) (hosts []string) {
	if strings.Contains("&"+query, "&master_name=") {
		// In go-redis's spelling the login before the @ is the sentinels'.
		p.SentinelUser, p.SentinelPassword, p.User, p.Password = p.User, p.Password, "", ""
	}
	settings := map[string]*string{
		"db": &p.db, "username": &p.User, "password": &p.Password,
		"sentinel_username": &p.SentinelUser, "sentinel_password": &p.SentinelPassword,
		"master_name": &p.Master, "master_set": &p.Master, "sentinelMasterId": &p.Master,
	}
	secret := false // what follows may be the rest of a password
	for pair := range strings.SplitSeq(query, "&") {
		switch name, value, _ := strings.Cut(pair, "="); {
		case name == "addr":
			hosts = append(hosts, p.unescape(value))
		case settings[name] != nil:
			p.set(name, settings[name], value)
			secret = secret || strings.HasSuffix(name, "password")
		case pair != "":
			p.require(!secret, "unknown parameter after the password; in a password, write & as %26")
			p.require(false, "unknown parameter "+strconv.Quote(name))
		}
	}
	return hosts
}

func (p *urlParser) set(name string, setting *string, value string) {
	value = cmp.Or(p.unescape(value), *setting)
	p.require(*setting == "" || *setting == value, name+" is given twice, with different values")
	*setting = value
}

func (p *urlParser) host(s string) {
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		host, port, err = net.SplitHostPort(s + ":" + p.port)
	}
	host = p.unescape(host) // an IPv6 zone is written %25eth0
	p.require(err == nil && s != "" && !strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' || strings.ContainsRune("=[]", r) }),
		"the host is missing or malformed; an IPv6 address goes in brackets")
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
