package chaos

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// grantCounts is how many grants the workers of a run have reported.
type grantCounts struct{ all, long atomic.Int64 }

// host is a machine that runs a worker: one process after another, all behind
// the same proxies. Its routes and holds are safe for concurrent use.
type host struct {
	job    job
	routes map[string]*proxy.Proxy // by the address that a worker dials
	grants *grantCounts

	process sync.Mutex // held by the fault that pauses or replaces it
	births  int
	cmd     *exec.Cmd
	stdin   io.WriteCloser
	stderr  bytes.Buffer
	ended   chan struct{} // closed once the process is gone and its reports are read

	mu       sync.Mutex
	holds    map[string]Hold
	absences []Span
	longHold Hold // the latest report of the long lease
}

// spawn starts the next worker process.
func (h *host) spawn() error {
	h.births++
	job := h.job
	job.Name, job.Seed = fmt.Sprintf("%s.%d", job.Host, h.births), job.Seed+uint64(h.births)
	spec, err := json.Marshal(job)
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	reports, stdout := io.Pipe()
	h.cmd = exec.Command(self)
	// With one thread, a loaded machine stalls a holder along with its watchdog,
	// which the holder can tell, and never the watchdog alone.
	h.cmd.Env = append(os.Environ(), workerVariable+"="+string(spec), "GOMAXPROCS=1")
	h.cmd.Stdout, h.cmd.Stderr = stdout, &h.stderr
	stdin, err := h.cmd.StdinPipe()
	if err != nil {
		return err
	}
	h.mu.Lock()
	h.stdin, h.longHold = stdin, Hold{}
	h.mu.Unlock()
	exited, err := redistest.Spawn(h.cmd)
	ended := make(chan struct{})
	h.ended = ended
	go func() {
		<-exited
		_ = stdout.Close()
	}()
	go func() {
		defer close(ended)
		h.record(reports)
	}()
	return err
}

// record keeps the latest report of each hold.
func (h *host) record(reports io.ReadCloser) {
	defer reports.Close() // which makes a worker that wrote nonsense fail
	for in := json.NewDecoder(reports); ; {
		var hold Hold
		if err := in.Decode(&hold); err != nil {
			if !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				log.Printf("worker %s wrote nonsense: %v", h.job.Host, err)
			}
			return
		}
		h.mu.Lock()
		if h.holds[hold.ID].Granted.IsZero() && !hold.Granted.IsZero() {
			h.grants.all.Add(1)
			if hold.Kind == longKind {
				h.grants.long.Add(1)
			}
		}
		if h.holds[hold.ID] = hold; hold.Kind == longKind {
			h.longHold = hold
		}
		h.mu.Unlock()
	}
}

func (h *host) history() (_ []Hold, absences []Span) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.holds)), slices.Clone(h.absences)
}

func (h *host) holdsLongLease() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.longHold.State == Holding
}

// keepBusy has the worker keep what it holds until that is lost, or no longer.
func (h *host) keepBusy(busy bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	_, _ = fmt.Fprintln(h.stdin, busy) // it may just have been killed
}

// noteAbsence is told that a fault on the worker, begun at that time, is over.
func (h *host) noteAbsence(start time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.absences = append(h.absences, Span{start, time.Now()})
}

// stop kills the worker if it runs. Whatever it wrote to standard error, such
// as a panic or a data race, is the error.
func (h *host) stop() error {
	if h.cmd != nil && h.cmd.Process != nil {
		_ = h.cmd.Process.Kill() // fails if it has exited
		<-h.ended
	}
	if h.stderr.Len() > 0 {
		defer h.stderr.Reset()
		return fmt.Errorf("worker %s failed:\n%s", h.job.Host, &h.stderr)
	}
	return nil
}

// checkAlive returns an error if the worker has ended, which nobody asked it to.
func (h *host) checkAlive() error {
	select {
	case <-h.ended:
		return fmt.Errorf("worker %s ended by itself: %v", h.job.Host, h.cmd.ProcessState)
	default:
		return nil
	}
}

// crash kills the worker and starts another.
func (h *host) crash() error {
	err := errors.Join(h.checkAlive(), h.stop())
	h.mu.Lock()
	for id, hold := range h.holds {
		if hold.State == Waiting || hold.State == Holding {
			hold.State = Killed
			h.holds[id] = hold
		}
	}
	h.mu.Unlock()
	return errors.Join(err, h.spawn())
}

// finish asks the worker to take each lock once more and exit. One that cannot
// is stopped, and leaves its waiters in the history.
func (h *host) finish() error {
	_ = h.stdin.Close()
	select {
	case <-h.ended:
		return h.stop()
	case <-time.After(6 * redistest.Patience):
		_ = h.cmd.Process.Signal(syscall.SIGQUIT) // so that it prints its goroutines
		select {
		case <-h.ended:
		case <-time.After(redistest.Patience):
		}
		return errors.Join(fmt.Errorf("worker %s did not finish", h.job.Host), h.stop())
	}
}

// impair adds a rule to the host's route to each address. The cure reports
// whether any packet met it.
func (h *host) impair(addrs []string, match proxy.Match, action proxy.Action) (heal func() bool) {
	start := time.Now()
	var rules []*proxy.Rule
	for _, addr := range addrs {
		rules = append(rules, h.routes[addr].On(match, action))
	}
	return func() bool {
		for _, rule := range rules {
			rule.Remove()
		}
		struck := slices.ContainsFunc(rules, (*proxy.Rule).Fired)
		if struck {
			h.noteAbsence(start)
		}
		return struck
	}
}
