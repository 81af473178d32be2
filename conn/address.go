package conn

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/conn/internal/address"
)

// What a user writes to reach Redis is read by package address.
type (
	// Target is what a URL says: where the servers are and how to log in.
	Target = address.Target
	// TLSOptions is what a URL or a command line can say about TLS.
	TLSOptions = address.TLSOptions
	// TLSConfig is tls.Config, unless the build tag holdfast_notls is set.
	TLSConfig = address.TLSConfig
	// File is a text file with a password, a key or certificates.
	File = address.File
)

// ParseURL reads a connection string in any of the forms that docs/settings.md
// lists. Its errors quote nothing but a parameter's name.
func ParseURL(raw string) (Target, error) { return address.Parse(raw) }

// Stray describes the space or quotes around a name, as the end of a sentence
// about it, or returns "" if there are none.
func Stray(text string) string { return address.Stray(text) }

// credentials returns the login for one new connection.
type credentials = func(context.Context) (user, password string, err error)

// apply fills in what config leaves open, from the URL and then from the
// defaults. Afterwards both kinds of credentials are set.
func (config *Config) apply(t *Target) (err error) {
	if config.Timeout < 0 {
		return errors.New("the timeout is negative")
	}
	config.dialTimeout = cmp.Or(config.Timeout, t.DialTimeout, max(t.Timeout, DefaultTimeout))
	config.Timeout = cmp.Or(config.Timeout, t.Timeout, DefaultTimeout)
	config.Quarantine = cmp.Or(config.Quarantine, t.Quarantine, DefaultQuarantine)
	config.TrustReplicas = config.TrustReplicas || t.TrustReplicas
	config.Strict = config.Strict || t.Strict
	config.Credentials = withLogin(config.Credentials, t.UserFor(config.Credentials != nil), t.Password)
	config.SentinelCredentials = withLogin(config.SentinelCredentials, t.SentinelUser, t.SentinelPassword)
	if t.TLS || config.TLS != nil {
		config.TLS, err = t.TLSOptions.Config(config.TLS)
	}
	return err
}

// withLogin returns credentials that fall back on the URL's login.
func withLogin(ask credentials, user, password string) credentials {
	if ask == nil {
		return func(context.Context) (string, string, error) { return user, password, nil }
	}
	return func(ctx context.Context) (string, string, error) {
		name, secret, err := ask(ctx)
		return cmp.Or(name, user), secret, err
	}
}

// Timeout returns the bound on one exchange with the server: the Config's, or
// else the URL's, or else [DefaultTimeout].
func (c *Client) Timeout() time.Duration { return c.config.Timeout }
