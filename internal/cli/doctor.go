package cli

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/lock"
)

type doctorCommand struct {
	server

	cfg   lock.Config
	locks *lock.Client
	nodes *conn.Client
	name  string        // of the trial lock
	rtt   time.Duration // to the slowest primary
	worst verdict
}

type verdict uint8

const (
	healthy verdict = iota
	warning         // locks work, with a risk or a cost
	failure         // locks do not work
)

// finding is one line of the report.
type finding struct {
	verdict    verdict
	check      string
	saw, fixBy string
}

func (*doctorCommand) help() manual {
	return manual{
		usage: "holdfast doctor [flags]",
		about: `Takes, renews and hands over a trial lock, and checks round-trip time, eviction
policy, persistence, replicas and ACL rights. Each problem comes with its fix.
Exits with 1 if locks do not work, and with 0 if they do, even after warnings.`,
		examples: `  holdfast doctor --url rediss://cache.internal:6380
  holdfast doctor --user app --password-file /run/secrets/redis --prefix app:`,
	}
}

func (d *doctorCommand) execute(args arguments) (int, error) {
	if args.hasName || len(args.rest) > 0 {
		return exitFailure, cmp.Or[error](args.checkName(), usageError("doctor takes only flags"))
	}
	var err error
	if d.cfg, err = d.config(); err != nil {
		return exitFailure, err
	}
	d.cfg.Prefix = ""
	d.name = d.prefix + "holdfast-doctor-" + rand.Text()

	ctx := context.Background()
	if d.locks, d.nodes, err = d.dialBoth(ctx, d.cfg); err != nil {
		d.report(failed("server", err))
		return exitUnhealthy, nil
	}
	defer d.locks.Close()
	defer d.nodes.Close()

	for _, primary := range d.nodes.Primaries() {
		d.checkPrimary(ctx, primary)
	}
	d.tryLock(ctx)
	if d.worst == failure {
		return exitUnhealthy, nil
	}
	return exitOK, nil
}

func (d *doctorCommand) report(f finding) {
	d.worst = max(d.worst, f.verdict)
	fmt.Printf("%-4s  %-11s  %s\n", [...]string{"ok", "warn", "FAIL"}[f.verdict], f.check, printable(f.saw))
	if f.fixBy != "" {
		fmt.Printf("%17s  fix: %s\n", "", printable(f.fixBy))
	}
}

func failed(check string, err error) finding {
	fix := "check the URL, its scheme (rediss:// for TLS), the TLS flags, the network and the server's log"
	switch code := conn.Code(err); {
	case code == "NOAUTH" || code == "WRONGPASS":
		fix = "give the right user and password, in the URL or with --user and --password-file"
	case code == "NOPERM":
		fix = "grant the missing rights; if this user is limited to certain keys, give their start as --prefix"
	case code == "OOM":
		fix = "free some memory, or raise maxmemory"
	case code == "READONLY":
		fix = "point the URL at the primary, or at the sentinels"
	case code == "NOREPLICAS" || errors.Is(err, lock.ErrUnconfirmed):
		fix = "repair or remove the replica that is behind; INFO replication shows it"
	}
	return finding{failure, check, err.Error(), fix}
}

func (d *doctorCommand) checkPrimary(ctx context.Context, primary conn.Primary) {
	rtt, err := d.roundTrip(ctx, primary.Addr)
	if err != nil {
		d.report(failed("server", fmt.Errorf("%s: %w", primary.Addr, err)))
		return
	}
	d.rtt = max(d.rtt, rtt)
	reply, _ := d.nodes.Command(ctx, primary.Addr, "INFO") // a refusal leaves each field unknown
	info := parseInfo(reply.Str)

	product := "version unknown"
	if v := info["valkey_version"]; v != "" {
		product = "Valkey " + v
	} else if v := info["redis_version"]; v != "" {
		product = "Redis " + v
	}
	d.report(finding{healthy, "server", fmt.Sprintf("%s, %s, %s", primary.Addr, product, d.nodes.Mode()), ""})
	d.report(judgeRoundTrip(rtt))
	d.report(judgeEviction(info["maxmemory_policy"]))
	d.report(judgePersistence(info["aof_enabled"]))
	d.report(judgeReplicas(primary.Replicas, d.nodes.Mode(), info["role"]))
	for _, f := range d.checkRights(ctx, primary.Addr) {
		d.report(f)
	}
}

// roundTrip returns the median of a few PINGs. A refused one has made the trip.
func (d *doctorCommand) roundTrip(ctx context.Context, addr string) (time.Duration, error) {
	trips := make([]time.Duration, 5)
	for i := range trips {
		start := time.Now()
		if _, err := d.nodes.Command(ctx, addr, "PING"); err != nil && conn.Code(err) != "NOPERM" {
			return 0, err
		}
		trips[i] = time.Since(start)
	}
	slices.Sort(trips)
	return trips[len(trips)/2], nil
}

func parseInfo(text string) map[string]string {
	info := map[string]string{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			info[name] = value
		}
	}
	return info
}

func judgeRoundTrip(rtt time.Duration) finding {
	const slow = 100 * time.Millisecond
	f := finding{healthy, "round trip", rounded(rtt).String(), ""}
	if rtt > slow {
		f.verdict = warning
		f.fixBy = fmt.Sprintf("use a nearer server, or keep leases above %v", rounded(20*rtt))
	}
	return f
}

func judgeEviction(policy string) finding {
	const fix = "set maxmemory-policy to noeviction, or keep locks on a server of their own"
	switch policy {
	case "noeviction":
		return finding{healthy, "eviction", policy, ""}
	case "":
		return finding{warning, "eviction", "unknown: INFO does not show the policy", fix}
	}
	return finding{warning, "eviction", policy + " can evict a held lock when memory is full", fix}
}

func judgePersistence(aofEnabled string) finding {
	const fix = "set appendonly yes and appendfsync always, or keep a restarted server closed for one lease"
	switch aofEnabled {
	case "1":
		return finding{healthy, "persistence", "append-only file", ""}
	case "":
		return finding{warning, "persistence", "unknown: INFO does not show it", fix}
	}
	return finding{warning, "persistence", "no append-only file, so a restart forgets held locks", fix}
}

func judgeReplicas(replicas int, mode conn.Mode, role string) finding {
	switch {
	case replicas > 0:
		return finding{healthy, "replicas", fmt.Sprintf("%d, which must confirm each grant and renewal", replicas), ""}
	case mode != conn.Single:
		return finding{warning, "replicas", "none in sync, so nothing can take over with the locks", "add or repair a replica of this primary"}
	case role == "":
		return finding{warning, "replicas", "unknown, so a failover could lose a lock", "allow INFO, or use fencing tokens"}
	case role != "master":
		return finding{failure, "replicas", "this server is itself a replica", "point the URL at the primary, or at the sentinels"}
	}
	return finding{healthy, "replicas", "none", ""}
}
