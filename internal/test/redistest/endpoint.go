package redistest

import (
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/holdfast/holdfast/resp"
)

// Endpoint sends raw commands to a server, so that a test can look at Redis
// without going through the code it tests.
type Endpoint struct {
	Addr     string // host:port
	Password string // of the default user
}

// URL returns the address and password as a redis:// URL.
func (e Endpoint) URL() string {
	u := url.URL{Scheme: "redis", Host: e.Addr}
	if e.Password != "" {
		u.User = url.UserPassword("", e.Password)
	}
	return u.String()
}

// Do sends one command on a new connection. An error reply is the error.
func (e Endpoint) Do(args ...string) (resp.Value, error) {
	return e.Session(args)
}

// Session sends commands in turn on one new connection, and returns the last
// reply or the first error.
func (e Endpoint) Session(commands ...[]string) (reply resp.Value, err error) {
	c, err := net.DialTimeout("tcp", e.Addr, Patience)
	if err != nil {
		return reply, err
	}
	defer func() { _ = c.Close() }()
	if err := c.SetDeadline(time.Now().Add(Patience)); err != nil {
		return reply, err
	}
	if e.Password != "" {
		commands = append([][]string{{"AUTH", e.Password}}, commands...)
	}
	in := resp.NewReader(c)
	for _, args := range commands {
		if _, err := c.Write(resp.AppendCommand(nil, args...)); err != nil {
			return reply, err
		}
		if reply, err = in.Read(); err != nil {
			return reply, err
		}
		if err := reply.Err(); err != nil {
			return reply, err
		}
	}
	return reply, nil
}

// Must is Do, but fails t on error.
func (e Endpoint) Must(t T, args ...string) resp.Value {
	t.Helper()
	reply, err := e.Do(args...)
	if err != nil {
		t.Fatalf("%s on %s: %v", args[0], e.Addr, err)
	}
	return reply
}

// Strings runs a command that answers with an array of strings.
func (e Endpoint) Strings(t T, args ...string) (list []string) {
	t.Helper()
	for _, elem := range e.Must(t, args...).Elems {
		list = append(list, elem.Str)
	}
	return list
}

// Keys returns every key but the one in which clients date a primary, which stays.
func (e Endpoint) Keys(t T) (keys []string) {
	t.Helper()
	for _, key := range e.Strings(t, "KEYS", "*") {
		if !strings.HasPrefix(key, "holdfast_leases:term") {
			keys = append(keys, key)
		}
	}
	return keys
}

// Hash returns the fields of a Hash, which are none if the key is missing.
func (e Endpoint) Hash(t T, key string) map[string]string {
	t.Helper()
	list := e.Strings(t, "HGETALL", key)
	fields := map[string]string{}
	for i := 0; i < len(list); i += 2 {
		fields[list[i]] = list[i+1]
	}
	return fields
}

// Exists reports whether the key exists.
func (e Endpoint) Exists(t T, key string) bool {
	t.Helper()
	return e.Must(t, "EXISTS", key).Int == 1
}

// TTL returns the key's time to live: negative if it has none or is missing.
func (e Endpoint) TTL(t T, key string) time.Duration {
	t.Helper()
	return time.Duration(e.Must(t, "PTTL", key).Int) * time.Millisecond
}

// Info returns the fields of one section of INFO.
func (e Endpoint) Info(section string) (map[string]string, error) {
	reply, err := e.Do("INFO", section)
	fields := map[string]string{}
	for line := range strings.Lines(reply.Str) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields, err
}
