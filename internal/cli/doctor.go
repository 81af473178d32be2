package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock"
)

// doctorCommand finds out which guarantees hold on a deployment. Its parts are
// report.go (findings and how they are shown), checkup.go (a primary's
// settings), rights.go, trial.go (real locks) and failover.go.
type doctorCommand struct {
	server
	json  bool
	lease time.Duration // that the user's locks have

	holder, rival *lock.Client
	nodes         *conn.Client
	changes       sync.Map // of a tracked key to its nudge
}

func (*doctorCommand) help() manual {
	return manual{
		usage: "holdfast doctor [flags]",
		about: `Tries locks of every kind on each primary, and checks rights, eviction, restarts,
replicas and failover timeouts. Says which guarantees hold, and how to fix the
others. Exits with 1 if locks do not work, and with 0 if they do, even after
warnings.`,
		examples: `  holdfast doctor --url rediss://cache.internal:6380
  holdfast doctor --user app --password-file /run/secrets/redis --prefix app:
  holdfast doctor --lease 1m --json | jq -e '.verdict == "ok"'`,
	}
}

func (d *doctorCommand) flags() []flag {
	return append([]flag{
		{"", "lease", "DURATION", "judge timeouts against this lease (default 30s)", duration(&d.lease, 10*time.Millisecond)},
		{"", "json", "", "print JSON", enable(&d.json)},
	}, d.server.flags()...)
}

func (d *doctorCommand) execute(args arguments) (int, error) {
	if args.hasName || len(args.rest) > 0 {
		return exitFailure, cmp.Or[error](args.checkName(), usageError("doctor takes only flags"))
	}
	cfg, err := d.config()
	if err != nil {
		return exitFailure, err
	}
	d.lease = cmp.Or(d.lease, 30*time.Second)

	report := newReport(d.examine(context.Background(), cfg))
	if d.json {
		err = outputJSON(report)
	} else {
		err = output(report.String())
	}
	if err == nil && report.Verdict == failed.verdict() {
		return exitUnhealthy, nil
	}
	return outcome(err)
}

func (d *doctorCommand) examine(ctx context.Context, cfg lock.Config) []finding {
	var err error
	d.nodes, err = conn.Config{Timeout: cfg.Timeout, Credentials: cfg.Credentials, TLS: cfg.TLS, Changed: d.keyChanged}.Dial(ctx, d.resolveURL())
	if err != nil {
		return []finding{failure("server", err)}
	}
	defer d.nodes.Close()
	for _, client := range []**lock.Client{&d.holder, &d.rival} {
		if *client, err = cfg.Dial(ctx, d.resolveURL()); err != nil {
			return []finding{failure("server", err)}
		}
		defer (*client).Close()
	}

	primaries := d.nodes.Primaries()
	slices.SortFunc(primaries, func(a, b conn.Primary) int { return cmp.Compare(a.Addr, b.Addr) })
	checkups := make([]checkup, len(primaries))
	var running sync.WaitGroup
	for i, primary := range primaries {
		checkups[i] = checkup{doctorCommand: d, addr: primary.Addr}
		running.Go(func() { checkups[i].run(ctx) })
	}
	running.Wait()

	var findings []finding
	for _, c := range checkups {
		findings = append(findings, c.findings...)
	}
	if d.tls.SkipVerify || d.target.TLS && d.target.TLSOptions.SkipVerify {
		findings = append(findings, finding{
			grade: caveat, check: "tls", saw: "certificates are not verified, so whoever can intercept the connection gets the password",
			fix: "give the server's authority as --cacert",
		})
	}
	return findings
}

func (d *doctorCommand) keyChanged(key string) {
	if changed, ok := d.changes.Load(key); ok {
		changed.(nudge).send()
	}
}

// nameOn returns an unused name whose key is on the primary at addr. There is
// none if that has no slots, or if a hash tag in the prefix leads elsewhere.
func (d *doctorCommand) nameOn(addr string) (name string, ok bool) {
	for range 100 * len(d.nodes.Primaries()) {
		if name = "holdfast-doctor-" + rand.Text(); d.nodes.Owner(d.prefix+name).Addr == addr {
			return name, true
		}
	}
	return name, false
}
