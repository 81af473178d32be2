package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/cli/job"
	"github.com/holdfast/holdfast/lock"
	"github.com/holdfast/holdfast/watchdog"
)

// The variables that the command gets.
const (
	envName  = "HOLDFAST_NAME"
	envToken = "HOLDFAST_TOKEN"
	envHeld  = "HOLDFAST_HELD" // the holder ID of each enclosing run, one a line
)

const (
	defaultLease = 30 * time.Second
	// minLease leaves the guard time to start, and to stop the command.
	minLease = 100 * time.Millisecond
	// longestReadLease is the most that the library counts on for a reader, whose
	// TTL a Redisson reader may cut to this at any time.
	longestReadLease = 30 * time.Second
	unset            = time.Duration(-1)
)

var errMaxHold = errors.New("--max-hold ran out")

type runCommand struct {
	server
	shared, exclusive, fair, fence bool
	noWait, verbose                bool
	permits, weight, busyCode      int
	lease, grace                   time.Duration
	quarantine                     time.Duration // 0 if it is not given, and negative if it is off
	minHold, maxHold               time.Duration
	wait                           waitLimit
	note                           note
	script                         string

	name   string
	nested bool     // a run that encloses this one holds the name
	self   string   // of this program
	path   string   // of the command
	argv   []string // of the command
}

func newRun() *runCommand {
	return &runCommand{busyCode: exitBusy, wait: waitLimit{length: unset}, lease: defaultLease, grace: unset}
}

func (*runCommand) help() manual {
	return manual{
		usage: "holdfast run [flags] NAME -- COMMAND [ARG...]\n       holdfast run [flags] NAME -c STRING",
		about: `Takes the lock NAME, runs the command, and releases the lock when the command
and its process group have ended. If the lock is lost, or holdfast is killed or
stopped, the group gets TERM, and then KILL before the lease can end.

Exits with the command's code, or 128+N after signal N; 1 if the lock is busy;
124 if it was lost or revoked, or --max-hold ran out; 125 if holdfast failed;
126 or 127 if the command cannot be executed or found. A duration is seconds
(2.5) or has units (500ms, 1h30m).`,
		examples: `  holdfast run deploy -- ./deploy.sh production
  holdfast run -w 10 migrate -c 'make migrate && make seed'
  holdfast run -n -w 2m -E 0 --min-hold 5m nightly -- ./backup.sh
  holdfast run --permits 3 encoders -- ffmpeg -i in.mov out.mp4
  holdfast run --fence report -c './publish "$HOLDFAST_TOKEN"'`,
	}
}

func (r *runCommand) flags() []flag {
	return append([]flag{
		{"c", "command", "STRING", "run STRING with $SHELL, or else /bin/sh", text(&r.script)},
		{"n", "nonblock", "", "give up at once if the lock is busy; -w then waits only for Redis", enable(&r.noWait)},
		{"w", "wait", "DURATION", "give up after this long (default: never); with -n, the wait for an outage", duration(&r.wait.length, 0)},
		{"E", "conflict-exit-code", "N", "exit with N on giving up (default 1)", number(&r.busyCode, 0, 255)},
		{"s", "shared", "", "take the read side of a read-write lock", enable(&r.shared)},
		{"x", "exclusive", "", "take its write side", enable(&r.exclusive)},
		{"", "fair", "", "take a first-come, first-served lock", enable(&r.fair)},
		{"", "permits", "N", "take one of a semaphore's N permits", number(&r.permits, 1, math.MaxInt32)},
		{"", "weight", "N", "take N of those permits, all or none", number(&r.weight, 1, math.MaxInt32)},
		{"", "fence", "", "put a fencing token in $" + envToken, enable(&r.fence)},
		{"", "lease", "DURATION", "how long the lock outlives a crash (default 30s)", duration(&r.lease, minLease)},
		{"", "grace", "DURATION", "from TERM to KILL (default: a sixteenth of the lease)", duration(&r.grace, 0)},
		{"", "quarantine", "DURATION", "the longest pause after Redis may have lost locks, or off (default 2m)", durationOrOff(&r.quarantine, minLease)},
		{"", "note", "TEXT", "what status shows (default: the program's name)", r.note.set},
		{"", "min-hold", "DURATION", "keep the name taken for at least this long", duration(&r.minHold, 0)},
		{"", "max-hold", "DURATION", "end the command after this long (default: never)", duration(&r.maxHold, time.Millisecond)},
		{"v", "verbose", "", "report waiting, holding and warnings", enable(&r.verbose)},
	}, r.server.flags()...)
}

func (r *runCommand) execute(args arguments) (int, error) {
	if !job.Supported {
		return exitFailure, fmt.Errorf("run needs Unix process groups to stop a command, and %s has none", runtime.GOOS)
	}
	if err := r.validate(args); err != nil {
		return exitFailure, err
	}
	// A command that cannot run should not wait for the lock, or use up a --min-hold.
	var err error
	if r.path, err = job.LookPath(r.argv[0]); err != nil {
		return r.cannotStart(errors.Unwrap(err))
	}
	if r.self, err = job.Self(); err != nil {
		return exitFailure, fmt.Errorf("without /proc, holdfast must be started by its path: %w", err)
	}
	cfg, err := r.config()
	if err != nil {
		return exitFailure, err
	}
	cfg.Defaults = []lock.Option{lock.Lease(r.lease)} // for Ping too
	cfg.Quarantine = r.quarantine
	if err := r.fitGrace(); err != nil {
		return exitFailure, err
	}
	if r.verbose {
		cfg.Logger = slog.New(slog.NewTextHandler(os.Stderr, nil))
	}

	result, err := r.lockAndRun(cfg)
	switch {
	case errors.Is(err, lock.ErrLost), errors.Is(err, errMaxHold):
		return exitLost, err
	case errors.Is(err, lock.ErrBusy) && r.talkative():
		return r.busyCode, err
	case errors.Is(err, lock.ErrBusy):
		return r.busyCode, nil
	case err != nil:
		return exitFailure, err
	case result.StartErr != 0:
		return r.cannotStart(result.StartErr)
	case result.Signal == 0:
		return result.Code, nil
	case result.Signal == syscall.SIGINT:
		job.Interrupt(result.Keyboard)
	}
	return exitSignal + int(result.Signal), nil
}

func (r *runCommand) validate(args arguments) error {
	r.name, r.argv = args.name, args.rest
	kinds := slices.DeleteFunc([]bool{r.shared, r.exclusive, r.fair, r.permits > 0}, func(on bool) bool { return !on })
	switch {
	case !args.hasName:
		return usageError("the lock's NAME is missing")
	case r.script == "" && len(r.argv) == 0:
		return usageError("give NAME, and then -- COMMAND or -c STRING")
	case r.script != "" && len(r.argv) > 0:
		return usageError("-c takes the whole command as one quoted STRING")
	case len(kinds) > 1:
		return usageError("choose only one of -s, -x, --fair and --permits")
	case r.weight > 0 && r.permits == 0:
		return usageError("--weight needs --permits")
	case r.weight > r.permits:
		return usageError(fmt.Sprintf("--weight asks for more than the %d --permits", r.permits))
	}
	if r.script != "" {
		r.argv = []string{cmp.Or(os.Getenv("SHELL"), "/bin/sh"), "-c", r.script}
	}
	r.note.setDefault(r.argv[0], r.script)
	r.noWait = r.noWait || r.wait.length == 0
	return cmp.Or(args.checkName(), checkStray("name", r.name))
}

// fitGrace keeps the grace within a third of the trusted time. More would end the
// command between two healthy renewals.
func (r *runCommand) fitGrace() error {
	switch limit := r.silenceLimit(); {
	case limit < minLease:
		return usageError(fmt.Sprintf("the URL's quarantine must be at least %v", minLease))
	case r.grace > r.lease/3:
		return usageError(fmt.Sprintf("--grace can be at most a third of the --lease of %v", r.lease))
	case r.grace > limit/3:
		return usageError(fmt.Sprintf("--grace can be at most a third of the --quarantine of %v; raise that for every run of this name", limit))
	case r.grace == unset:
		r.grace = r.margin()
	}
	r.grace = min(r.grace, r.trustedLease()/3)
	return nil
}

// silenceLimit is how long the library lets a holder go on without hearing from Redis.
func (r *runCommand) silenceLimit() time.Duration {
	quarantine := cmp.Or(r.quarantine, r.target.Quarantine, conn.DefaultQuarantine)
	if quarantine < 0 {
		return r.lease
	}
	return min(r.lease, quarantine)
}

// margin is how long before the lease can end the command gets KILL: half of
// what is left when the library reports a loss. Short leases give up a larger
// part, since the scheduler is no faster for them.
func (r *runCommand) margin() time.Duration {
	lease := r.trustedLease()
	return min(max(lease/16, 50*time.Millisecond), lease/6)
}

// trustedLease is how far a renewal moves the hold's expiry.
func (r *runCommand) trustedLease() time.Duration {
	if r.shared {
		return min(r.silenceLimit(), longestReadLease)
	}
	return r.silenceLimit()
}

// talkative is false under cron, which mails whatever a job prints.
func (r *runCommand) talkative() bool { return r.verbose || job.IsTerminal(os.Stderr) }

func (r *runCommand) cannotStart(cause error) (int, error) {
	var pathErr *fs.PathError
	if errors.As(cause, &pathErr) {
		cause = pathErr.Err
	}
	code := exitNotExecutable
	if errors.Is(cause, exec.ErrNotFound) || errors.Is(cause, fs.ErrNotExist) {
		code = exitNotFound
	}
	switch {
	case redisURL.MatchString(r.argv[0]):
		return exitFailure, errMisplacedURL
	case code == exitNotFound && r.path != "":
		cause = errors.New("the interpreter on its #! line is missing, or that line ends in CR LF")
	}
	return code, fmt.Errorf("cannot run %s: %w", word(r.argv[0]), cause)
}

// lockAndRun reports a signal that came before the command started as if the
// command had died of it.
func (r *runCommand) lockAndRun(cfg lock.Config) (job.Result, error) {
	// A message that nobody reads must not end the run. PIPE is caught, not ignored,
	// because the command would inherit being ignored.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	// The guard starts while the lock is being taken.
	prepared, err := job.Prepare(r.self)
	if err != nil {
		return job.Result{}, err
	}
	defer prepared.Close()

	renewed := newNudge()
	cfg.Listeners = []watchdog.Listener{func(watchdog.Event) { renewed.send() }}
	signals := make(chan os.Signal, 8)
	job.NotifyEnding(signals)
	ctx, stopWatching := cancelOnSignal(signals)

	client, held, err := r.connectAndLock(ctx, cfg)
	sig := stopWatching()
	result := job.Result{Signal: sig, Interrupted: sig != 0}
	switch {
	case sig != 0 && err != nil:
		return result, nil
	case sig != 0:
		return result, r.release(client, held, result, signals)
	case err != nil:
		return result, err
	}

	return r.runHolding(prepared, client, held, renewed, signals)
}

// runHolding runs the command, and then releases the lock.
func (r *runCommand) runHolding(prepared *job.Job, client *lock.Client, held *lock.Held, renewed nudge, signals <-chan os.Signal) (job.Result, error) {
	// At --max-hold the lock is still renewed, until the command has ended.
	running, stop := context.WithCancelCause(held.Context())
	defer stop(nil)
	if r.maxHold > 0 {
		defer time.AfterFunc(r.maxHold, func() { stop(errMaxHold) }).Stop()
	}
	result, err := prepared.Run(job.Spec{
		Path: r.path, Args: r.argv, Env: r.environment(held),
		Deadline: func() time.Time { return held.Expiry().Add(-r.margin()) },
		Grace:    r.grace,
		Renewed:  renewed,
		Stop:     running.Done(),
		Signals:  signals,
		Suspending: func(left time.Duration) {
			say("%s is not renewed while suspended: resume within %v, or the command is ended", word(r.name), rounded(left))
		},
		Lingering: r.sayLingering,
	})
	if err != nil {
		return result, err
	}
	if result.Cut && errors.Is(context.Cause(running), errMaxHold) {
		err = fmt.Errorf("%q: %w after %v; the command was ended", r.name, errMaxHold, r.maxHold)
	} else if result.Cut {
		err = fmt.Errorf("%q: %w: not renewed in time; the command was ended", r.name, lock.ErrLost)
	}
	return result, cmp.Or(r.release(client, held, result, signals), err)
}

// sayLingering speaks even under cron, since nothing else would show why the next
// run finds the lock busy.
func (r *runCommand) sayLingering(processes []job.Process) {
	var names []string
	for _, p := range processes {
		names = append(names, fmt.Sprintf("%s (pid %d)", word(p.Name), p.PID))
	}
	say("the command has ended, but %s stays locked for what it left running: %s; wait for that in the command, or start it with setsid",
		word(r.name), cmp.Or(some(names, fewHolders), "its process group"))
}

// cancelOnSignal returns a context that the first signal ends. After stop,
// which returns that signal or 0, signals stay in the channel.
func cancelOnSignal(signals <-chan os.Signal) (ctx context.Context, stop func() syscall.Signal) {
	ctx, cancel := context.WithCancel(context.Background())
	first := make(chan os.Signal, 1)
	go func() {
		defer close(first)
		select {
		case sig := <-signals:
			first <- sig
			cancel()
		case <-ctx.Done():
		}
	}()
	return ctx, func() syscall.Signal {
		cancel()
		sig, _ := (<-first).(syscall.Signal)
		return sig
	}
}

func (r *runCommand) environment(held *lock.Held) []string {
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return name == envName || name == envToken || name == envHeld
	})
	env = append(env, envName+"="+r.name, envHeld+"="+strings.TrimSpace(os.Getenv(envHeld)+"\n"+held.ID()))
	if token, ok := held.Token(); ok {
		env = append(env, envToken+"="+strconv.FormatInt(token, 10))
	}
	return env
}
