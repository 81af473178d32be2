package single

import (
	"context"
	"fmt"
	"net"

	"github.com/holdfast/holdfast/conn"
)

// shieldDials keeps the users' code that makes a connection from harming more than that
// connection. If it panics, or ignores its context, the dial fails like any other.
func shieldDials(config *conn.Config) {
	if dial := config.Dialer; dial != nil {
		config.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			return apart(ctx, "Dialer", func() (net.Conn, error) { return dial(ctx, network, addr) }, func(c net.Conn) { _ = c.Close() })
		}
	}
	config.Credentials, config.SentinelCredentials = shieldLogin(config.Credentials), shieldLogin(config.SentinelCredentials)
}

type credentials = func(context.Context) (user, password string, _ error)

func shieldLogin(ask credentials) credentials {
	if ask == nil {
		return nil
	}
	type login struct{ user, password string }
	return func(ctx context.Context) (user, password string, _ error) {
		l, err := apart(ctx, "Credentials", func() (l login, err error) {
			l.user, l.password, err = ask(ctx)
			return l, err
		}, func(login) {})
		return l.user, l.password, err
	}
}

// apart runs f on a goroutine of its own, and waits for it until ctx ends. A value that
// comes after that goes to discard.
func apart[V any](ctx context.Context, role string, f func() (V, error), discard func(V)) (none V, _ error) {
	values, errs := make(chan V), make(chan error, 1)
	go func() {
		defer func() {
			if p := recover(); p != nil {
				errs <- fmt.Errorf("the Config's %s panicked: %v", role, p)
			}
		}()
		value, err := f()
		if err != nil {
			errs <- err
			return
		}
		select {
		case values <- value:
		case <-ctx.Done():
			discard(value)
		}
	}()
	select {
	case value := <-values:
		return value, nil
	case err := <-errs:
		return none, err
	case <-ctx.Done():
		return none, fmt.Errorf("the Config's %s did not return: %w", role, ctx.Err())
	}
}
