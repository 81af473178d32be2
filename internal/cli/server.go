package cli

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock"
)

const defaultURL = "redis://localhost:6379"

// server holds the flags that every subcommand has: where Redis is, how to log
// in, and what goes before each name.
type server struct {
	url, user, prefix string
	passwordFile      conn.File
	tls               conn.TLSOptions
	timeout           time.Duration

	target conn.Target // the URL's settings, once config has read it
}

func (s *server) flags() []flag {
	return []flag{
		{"u", "url", "URL", "the server (default: $HOLDFAST_URL, $REDIS_URL, localhost)", text(&s.url)},
		{"", "prefix", "TEXT", "put TEXT before every name (default: $HOLDFAST_PREFIX)", text(&s.prefix)},
		{"", "user", "NAME", "log in as this ACL user", text(&s.user)},
		{"", "password-file", "FILE", "read the password from FILE", secretFile(&s.passwordFile, "--password-file")},
		{"", "cacert", "FILE", "use TLS, and trust only these authorities (PEM)", secretFile(&s.tls.CA, "--cacert")},
		{"", "cert", "FILE", "use TLS, with this client certificate (PEM)", secretFile(&s.tls.Cert, "--cert")},
		{"", "key", "FILE", "its private key (default: in the --cert file)", secretFile(&s.tls.Key, "--key")},
		{"", "sni", "HOST", "use TLS, and expect this name in the certificate", text(&s.tls.ServerName)},
		{"", "insecure", "", "use TLS, and accept any certificate", enable(&s.tls.SkipVerify)},
		{"", "timeout", "DURATION", "wait this long for each reply (default: the URL's, or 3s)", duration(&s.timeout, time.Millisecond)},
	}
}

func secretFile(f *conn.File, flag string) func(string) error {
	return func(path string) error {
		f.Setting = flag
		return text(&f.Path)(path)
	}
}

func (s *server) replyTimeout() time.Duration {
	return cmp.Or(s.timeout, s.target.Timeout, conn.DefaultTimeout)
}

func trimmedEnv(name string) string { return strings.TrimSpace(os.Getenv(name)) }

func (s *server) resolveURL() string {
	return cmp.Or(s.url, trimmedEnv("HOLDFAST_URL"), trimmedEnv("REDIS_URL"), defaultURL)
}

// config reads the URL and the files that the flags name, and settles s.prefix
// and s.user. The library's warnings are left out: doctor gives them, with
// their fixes.
func (s *server) config() (cfg lock.Config, err error) {
	if s.target, err = conn.ParseURL(s.resolveURL()); err != nil {
		return cfg, err
	}
	s.prefix = cmp.Or(s.prefix, trimmedEnv("HOLDFAST_PREFIX"), s.target.KeyPrefix)
	if err := checkStray("prefix", s.prefix); err != nil {
		return cfg, err
	}
	s.user = cmp.Or(s.user, s.target.UserFor(s.passwordFile.Path != ""))
	cfg = lock.Config{Prefix: s.prefix, Timeout: s.timeout, Logger: slog.New(slog.DiscardHandler)}

	if s.tls.Key.Path != "" && s.tls.Cert.Path == "" {
		return cfg, usageError("--key needs --cert")
	}
	// The library leaves the URL's client certificate to the program.
	if url := s.target.TLSOptions; s.tls.Cert.Path == "" && s.target.TLS {
		s.tls.Cert, s.tls.Key = url.Cert, url.Key
	}
	if s.tls != (conn.TLSOptions{}) {
		if cfg.TLS, err = tlsConfig(s.tls); err != nil {
			return cfg, err
		}
	}

	password := func() string { return s.target.Password }
	if s.passwordFile.Path != "" {
		read := func() (string, error) { return readPassword(s.passwordFile) }
		if password, err = reloading(read, s.passwordFile); err != nil {
			return cfg, err
		}
	}
	if s.passwordFile.Path != "" || s.user != "" {
		cfg.Credentials = func(context.Context) (string, string, error) { return s.user, password(), nil }
	}
	return cfg, nil
}

// dialBoth connects twice: for locks, and for commands to each node.
func (s *server) dialBoth(ctx context.Context, cfg lock.Config) (*lock.Client, *conn.Client, error) {
	locks, err := cfg.Dial(ctx, s.resolveURL())
	if err != nil {
		return nil, nil, err
	}
	nodes, err := conn.Config{Timeout: cfg.Timeout, Credentials: cfg.Credentials, TLS: cfg.TLS}.Dial(ctx, s.resolveURL())
	if err != nil {
		_ = locks.Close()
		return nil, nil, err
	}
	return locks, nodes, nil
}

// readPassword takes the file's one line.
func readPassword(f conn.File) (string, error) {
	switch lines, err := f.Lines(); {
	case err != nil:
		return "", err
	case len(lines) == 0:
		return "", errors.New(f.Setting + ": the file is empty")
	case len(lines) > 1:
		return "", errors.New(f.Setting + ": the file has several lines; it must hold only the password")
	default:
		return lines[0], nil
	}
}
