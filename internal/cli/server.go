package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock"
)

const (
	defaultURL = "redis://localhost:6379"
	// maxSecretFile is far more than any bundle of certificates.
	maxSecretFile = 4 << 20
)

// server holds the flags that every subcommand has: where Redis is and how to
// log in.
type server struct {
	url, user, passwordFile string
	caFile, certFile        string
	keyFile, serverName     string
	timeout                 time.Duration
}

func (s *server) flags() []flag {
	return []flag{
		{"u", "url", "URL", "the server (default: $HOLDFAST_URL, $REDIS_URL, localhost)", text(&s.url)},
		{"", "user", "NAME", "log in as this ACL user", text(&s.user)},
		{"", "password-file", "FILE", "read the password from FILE", text(&s.passwordFile)},
		{"", "cacert", "FILE", "use TLS, and trust only these authorities (PEM)", text(&s.caFile)},
		{"", "cert", "FILE", "use TLS, with this client certificate (PEM)", text(&s.certFile)},
		{"", "key", "FILE", "its private key (default: in the --cert file)", text(&s.keyFile)},
		{"", "sni", "HOST", "use TLS, and expect this name in the certificate", text(&s.serverName)},
		{"", "timeout", "DURATION", "wait this long for each reply (default 3s)", duration(&s.timeout, time.Millisecond)},
	}
}

func (s *server) replyTimeout() time.Duration { return cmp.Or(s.timeout, 3*time.Second) }

func (s *server) resolveURL() string {
	env := func(name string) string { return strings.TrimSpace(os.Getenv(name)) }
	return cmp.Or(s.url, env("HOLDFAST_URL"), env("REDIS_URL"), defaultURL)
}

// config reads the files that the flags name. The library's warnings are left
// out: doctor gives them, with their fixes.
func (s *server) config() (lock.Config, error) {
	cfg := lock.Config{Timeout: s.replyTimeout(), Logger: slog.New(slog.DiscardHandler)}
	target, err := conn.ParseURL(s.resolveURL())
	if err != nil {
		return cfg, err
	}
	if s.caFile != "" || s.certFile != "" || s.keyFile != "" || s.serverName != "" {
		if cfg.TLS, err = s.tlsConfig(); err != nil {
			return cfg, err
		}
	}
	s.user = cmp.Or(s.user, target.User)
	password := target.Password
	if s.passwordFile != "" {
		if password, err = readPassword(s.passwordFile); err != nil {
			return cfg, err
		}
	}
	cfg.Credentials = func(context.Context) (string, string, error) {
		// A file may be rotated under a long run. A pipe can be read only once.
		if info, err := os.Stat(s.passwordFile); err == nil && info.Mode().IsRegular() {
			current, err := readPassword(s.passwordFile)
			return s.user, current, err
		}
		return s.user, password, nil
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

// readPassword takes the file's one line, without the white space around it.
func readPassword(path string) (string, error) {
	data, err := readSecret("--password-file", path)
	password := string(bytes.TrimSpace(data))
	switch {
	case err != nil:
		return "", err
	case password == "":
		return "", errors.New("--password-file: the file is empty")
	case strings.ContainsAny(password, "\r\n"):
		return "", errors.New("--password-file: the file has several lines; it must hold only the password")
	}
	return password, nil
}

// readSecret reads a text file without its byte order mark. Errors name the
// flag, not the path, which could be the secret itself given by mistake.
func readSecret(flag, path string) ([]byte, error) {
	var data []byte
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxSecretFile+1))
	}
	var pathErr *fs.PathError
	switch {
	case errors.As(err, &pathErr):
		return nil, fmt.Errorf("%s: %w", flag, pathErr.Err)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", flag, err)
	case len(data) > maxSecretFile:
		return nil, fmt.Errorf("%s: the file is too large", flag)
	case bytes.IndexByte(data, 0) >= 0:
		return nil, fmt.Errorf("%s: the file is UTF-16 or binary; save it as UTF-8 text", flag)
	}
	return bytes.TrimPrefix(data, []byte("\uFEFF")), nil
}
