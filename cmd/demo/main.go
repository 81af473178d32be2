// Demo shows holdfast at work in about ten seconds: workers that contend, a job
// that outlives its lease, and a holder that is cut off from Redis.
//
//	go run ./cmd/demo [--url redis://localhost:6379] [--lease 2s]
//
// Without --url it runs on an embedded miniredis. It prints only what it
// observes, and fails if that is not what a lock promises.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
	"github.com/holdfast/holdfast/lock"
)

func main() {
	url := flag.String("url", "", "the server to use, instead of an embedded miniredis")
	lease := flag.Duration("lease", 2*time.Second, "the lease of every lock")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "demo: takes no arguments; name a server with --url")
		os.Exit(2)
	}
	if err := run(context.Background(), os.Stdout, *url, *lease); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// demo is what the scenes share.
type demo struct {
	out     io.Writer
	url     string
	lease   time.Duration
	start   time.Time
	clients []*lock.Client
}

func run(ctx context.Context, out io.Writer, url string, lease time.Duration) (err error) {
	d := &demo{out: out, url: url, lease: lease, start: time.Now()}
	if url == "" {
		mini, err := redistest.LaunchMini()
		if err != nil {
			return err
		}
		defer mini.Close()
		d.url = mini.URL()
		d.printf("Using an embedded miniredis. Pass --url for a real server.\n")
	}
	defer func() {
		for _, c := range d.clients {
			err = errors.Join(err, c.Close())
		}
	}()
	for _, scene := range []func(context.Context) error{d.contend, d.outlive, d.cutOff} {
		if err := scene(ctx); err != nil {
			return err
		}
	}
	return nil
}

// mutex returns the named lock on a new client, which stands for one machine.
func (d *demo) mutex(ctx context.Context, config lock.Config, name string, opts ...lock.Option) (*lock.Mutex, error) {
	config.Logger = slog.New(slog.DiscardHandler) // the outage is on purpose
	config.Defaults = []lock.Option{lock.Lease(d.lease)}
	c, err := config.Dial(ctx, d.url)
	if err != nil {
		return nil, err
	}
	d.clients = append(d.clients, c)
	return c.Mutex("holdfast-demo:"+name, opts...), nil
}

func (d *demo) printf(format string, args ...any) { _, _ = fmt.Fprintf(d.out, format, args...) }

// report prints something that was observed, and when.
func (d *demo) report(at time.Time, format string, args ...any) {
	d.printf("%7.2fs  %s\n", at.Sub(d.start).Seconds(), fmt.Sprintf(format, args...))
}
