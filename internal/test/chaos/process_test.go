package chaos

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

// host is a machine that runs a worker: one process after another, all behind
// the same proxies. Its routes and holds are safe for concurrent use.
type host struct {
	job    job
	routes map[*redistest.Server]*proxy.Proxy

	births int
	cmd    *exec.Cmd
	stdin  io.Closer
	stderr bytes.Buffer
	ended  chan struct{} // closed once the process is gone and its reports are read

	mu    sync.Mutex
	holds map[string]Hold
}

// spawn starts the next worker process.
func (h *host) spawn() error {
	h.births++
	job := h.job
	job.Name, job.Seed = fmt.Sprintf("%s.%d", job.Name, h.births), job.Seed+uint64(h.births)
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
	if h.stdin, err = h.cmd.StdinPipe(); err != nil {
		return err
	}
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
		if in.Decode(&hold) != nil {
			return
		}
		h.mu.Lock()
		h.holds[hold.ID] = hold
		h.mu.Unlock()
	}
}

func (h *host) history() []Hold {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Collect(maps.Values(h.holds))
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
		return fmt.Errorf("worker %s failed:\n%s", h.job.Name, &h.stderr)
	}
	return nil
}

// crash kills the worker and starts another.
func (h *host) crash() error {
	err := h.stop()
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
	case <-time.After(2 * redistest.Patience):
		return errors.Join(fmt.Errorf("worker %s did not finish", h.job.Name), h.stop())
	}
}

// impair adds a rule to the host's route to each server, and returns the cure.
func (h *host) impair(servers redistest.Servers, match proxy.Match, action proxy.Action) (heal func()) {
	var rules []*proxy.Rule
	for _, s := range servers {
		rules = append(rules, h.routes[s].On(match, action))
	}
	return func() {
		for _, rule := range rules {
			rule.Remove()
		}
	}
}
