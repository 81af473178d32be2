package conn

import (
	"cmp"
	"context"
	"errors"
	"time"
)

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
	config.Credentials = withLogin(config.Credentials, t.UserFor(config.Credentials != nil), t.Password)
	config.SentinelCredentials = withLogin(config.SentinelCredentials, t.SentinelUser, t.SentinelPassword)
	if t.TLS || config.TLS != nil {
		config.TLS, err = t.TLSOptions.Config(config.TLS)
	}
	return err
}

// UserFor returns the URL's user. The one word of app@host is a password, unless
// the password comes from elsewhere.
func (t *Target) UserFor(passwordElsewhere bool) string {
	if t.OneWordLogin && passwordElsewhere {
		return cmp.Or(t.User, t.Password)
	}
	return t.User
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
