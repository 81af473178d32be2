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
)

// Target is what a URL says: where the servers are and how to log in.
type Target struct {
	Network  string   // "tcp" or "unix"
	Addrs    []string // the server, a cluster's seeds, or the sentinels
	TLS      bool
	User     string
	Password string
	DB       int

	Master           string // the name that the sentinels know the primary by
	SentinelUser     string
	SentinelPassword string
}

// ParseURL reads a URL in any of the forms that docs/settings.md lists.
//
// It does not use url.Parse, which refuses lists of hosts, misreads raw
// passwords and quotes them. Its errors quote nothing but a parameter's name.
func ParseURL(raw string) (Target, error) {
	t, err := parseURL(strings.Trim(raw, " \t\r\n\"'\ufeff"))
	if err != nil {
		return Target{}, fmt.Errorf("bad Redis URL: %w", err)
	}
	return t, nil
}

func parseURL(raw string) (Target, error) {
	scheme, rest, ok := strings.Cut(raw, "://")
	if !ok {
		scheme, rest = "redis", raw
	}
	t, sentinel, err := parseScheme(strings.ToLower(scheme))
	if err != nil {
		return t, err
	}
	if rest, err = t.cutLogin(rest); err != nil {
		return t, err
	}
	rest, fragment, hasFragment := strings.Cut(rest, "#")
	rest, query, _ := strings.Cut(rest, "?")
	p, err := parseQuery(query)
	if err != nil {
		return t, err
	}
	if hasFragment {
		if !sentinel {
			return t, errors.New("it has a #; in a password, write that as %23")
		}
		p["master"] = append(p["master"], fragment)
	}

	if t.Network == "unix" {
		path, err := unescape(rest)
		if err != nil || path == "" {
			return t, cmp.Or(err, errors.New("the socket's path is missing"))
		}
		t.Addrs = []string{path}
		return t, t.apply(p)
	}

	hosts, path, _ := strings.Cut(rest, "/")
	path = strings.TrimRight(path, "/")
	if sentinel && p["master"] == nil {
		var name string
		name, path, _ = strings.Cut(path, "/")
		if name, err = unescape(name); err != nil || name == "" {
			return t, cmp.Or(err, errors.New("the primary's name is missing: write redis+sentinel://host/name"))
		}
		p["master"] = []string{name}
	}
	if path != "" {
		p["db"] = append(p["db"], path)
	}
	port := "6379"
	if sentinel {
		port = "26379"
	}
	for _, host := range append(strings.Split(hosts, ","), p["addr"]...) {
		addr, err := parseHost(strings.TrimSpace(host), port)
		if err != nil {
			return t, err
		}
		if !slices.Contains(t.Addrs, addr) {
			t.Addrs = append(t.Addrs, addr)
		}
	}
	return t, t.apply(p)
}

func parseScheme(scheme string) (t Target, sentinel bool, err error) {
	switch scheme {
	case "unix", "redis+unix", "redis-socket", "redis+uds":
		return Target{Network: "unix"}, false, nil
	}
	base, sentinel := strings.CutSuffix(strings.Replace(scheme, "-", "+", 1), "+sentinel")
	switch base {
	case "redis", "valkey":
		return Target{Network: "tcp"}, sentinel, nil
	case "rediss", "valkeys":
		return Target{Network: "tcp", TLS: true}, sentinel, nil
	}
	return t, false, errors.New("the scheme is not redis, rediss, valkey, valkeys, unix or redis+sentinel")
}

// cutLogin takes the user and password from the front. They end at the last
// @, so that a password may hold a raw @, /, # or ?.
func (t *Target) cutLogin(s string) (rest string, err error) {
	at := strings.LastIndexByte(s, '@')
	if at < 0 || t.Network == "unix" && s[0] == '/' {
		return s, nil
	}
	login := s[:at]
	if _, after, ok := strings.Cut(login, "?"); ok && strings.Contains(after, "=") {
		return "", errors.New("an @ after a ? is ambiguous; in a password, write them as %40 and %3F")
	}
	user, password, ok := strings.Cut(login, ":")
	if !ok {
		user, password = "", login
	}
	if t.User, err = unescape(user); err != nil {
		return "", err
	}
	t.Password, err = unescape(password)
	return s[at+1:], err
}

// params holds every value given for each setting, wherever in the URL.
type params map[string][]string

func parseQuery(query string) (params, error) {
	p := params{}
	for pair := range strings.SplitSeq(query, "&") {
		name, value, _ := strings.Cut(pair, "=")
		value, err := unescape(value)
		if err != nil {
			return nil, err
		}
		switch key := strings.ToLower(name); key {
		case "db", "addr", "username", "password", "sentinel_username", "sentinel_password":
			p[key] = append(p[key], value)
		case "master_name", "master_set", "sentinelmasterid":
			p[key], p["master"] = []string{value}, append(p["master"], value)
		default:
			if pair == "" {
				continue
			}
			if p["password"] != nil || p["sentinel_password"] != nil {
				return nil, errors.New("unknown parameter after the password; in a password, write & as %26")
			}
			return nil, fmt.Errorf("unknown parameter %q", name)
		}
	}
	return p, nil
}

func (t *Target) apply(p params) error {
	if p["master_name"] != nil {
		// In go-redis's spelling the login before the @ is the sentinels'.
		t.SentinelUser, t.SentinelPassword, t.User, t.Password = t.User, t.Password, "", ""
	}
	var db string
	for _, s := range []struct {
		name  string
		value *string
	}{
		{"db", &db}, {"master", &t.Master}, {"username", &t.User}, {"password", &t.Password},
		{"sentinel_username", &t.SentinelUser}, {"sentinel_password", &t.SentinelPassword},
	} {
		for _, value := range p[s.name] {
			if *s.value != "" && *s.value != value {
				return fmt.Errorf("%s is given twice, with different values", s.name)
			}
			*s.value = value
		}
	}
	if t.Master == "" && (p["master"] != nil || t.SentinelUser+t.SentinelPassword != "") {
		return errors.New("the primary's name is missing: write redis+sentinel://host/name")
	}
	n, err := strconv.ParseUint(cmp.Or(db, "0"), 10, 31)
	if err != nil {
		return errors.New("the database is not a number")
	}
	t.DB = int(n)
	return nil
}

func parseHost(s, defaultPort string) (string, error) {
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		host, port, err = net.SplitHostPort(s + ":" + defaultPort)
	}
	if err == nil {
		host, err = unescape(host) // an IPv6 zone is written %25eth0
	}
	if err != nil || s == "" || strings.ContainsFunc(host, func(r rune) bool { return r <= ' ' }) {
		return "", errors.New("the host is missing or malformed; an IPv6 address goes in brackets")
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", errors.New("the port is not a number from 1 to 65535")
	}
	return net.JoinHostPort(cmp.Or(host, "localhost"), port), nil
}

func unescape(s string) (string, error) {
	s, err := url.PathUnescape(s)
	if err != nil {
		return "", errors.New("a % is not followed by two hex digits; in a password, write it as %25")
	}
	return s, nil
}
