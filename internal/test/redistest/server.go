package redistest

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/holdfast/holdfast/internal/test/redistest/port"
	"github.com/holdfast/holdfast/resp"
)

// Binary returns the server program: $HOLDFAST_TEST_SERVER, or else the
// redis-server on PATH.
func Binary() (string, error) {
	return exec.LookPath(cmp.Or(os.Getenv("HOLDFAST_TEST_SERVER"), "redis-server"))
}

// Require skips t if there is no server program. It fails t instead in CI, and
// when the program was asked for by name.
func Require(t T) {
	t.Helper()
	_, err := Binary()
	if err == nil {
		return
	}
	if os.Getenv("CI") != "" || os.Getenv("HOLDFAST_TEST_SERVER") != "" {
		t.Fatalf("a real server is required: %v", err)
	}
	t.Skipf("needs a real server: %v", err)
}

// Config describes a real server. The zero value is a plain one that saves nothing.
type Config struct {
	Lines    []string // more lines for the configuration file
	Password string   // of the default user
	TLS      *CA      // also listen on TLSAddr, with a certificate from this CA
	Unix     bool     // also listen on Socket
	Sentinel bool     // run as a sentinel
}

// Server is a real server in a child process. On Linux it dies with its parent.
// Its Endpoint is safe for concurrent use; its own methods are not.
type Server struct {
	Endpoint
	Port    int
	TLSAddr string // if Config.TLS
	Socket  string // if Config.Unix
	Dir     string // holds its configuration, log and data

	command []string
	ports   []*port.Port
	process *os.Process
	exited  chan struct{}
}

// Start runs a real server for the length of a test, with more lines of
// configuration if given. See [Require] for when there is none to run.
func Start(t T, lines ...string) *Server {
	t.Helper()
	return Config{Lines: lines}.Start(t)
}

// Start runs the server for the length of a test.
func (c Config) Start(t T) *Server {
	t.Helper()
	Require(t)
	return forTest(t, c.Launch)
}

var errPortTaken = errors.New("another program took the port")

// Launch runs the server and waits until it answers. The caller must Close it.
func (c Config) Launch() (*Server, error) {
	for attempt := 1; ; attempt++ {
		s := &Server{}
		err := s.configure(c)
		if err == nil {
			err = s.Restart()
		}
		if err == nil {
			return s, nil
		}
		s.Close()
		if !errors.Is(err, errPortTaken) || attempt == 5 {
			return nil, err
		}
	}
}

// configure reserves the server's ports and writes its files.
func (s *Server) configure(c Config) error {
	binary, err := Binary()
	if err != nil {
		return err
	}
	if s.Dir, err = os.MkdirTemp("", "redistest"); err != nil {
		return err
	}
	plain, err := s.reserve()
	if err != nil {
		return err
	}
	s.Addr, s.Port, s.Password = plain.Addr(), plain.Number, c.Password
	lines := []string{
		"bind 127.0.0.1",
		fmt.Sprintf("port %d", s.Port),
		fmt.Sprintf("dir %q", s.Dir),
		fmt.Sprintf("logfile %q", s.logFile()),
		`save ""`,
	}
	if c.Password != "" {
		lines = append(lines, fmt.Sprintf("requirepass %q", c.Password))
	}
	if c.Unix {
		s.Socket = filepath.Join(s.Dir, "redis.sock")
		lines = append(lines, fmt.Sprintf("unixsocket %q", s.Socket))
	}
	if c.TLS != nil {
		secure, err := s.reserve()
		if err != nil {
			return err
		}
		s.TLSAddr = secure.Addr()
		lines = append(lines,
			fmt.Sprintf("tls-port %d", secure.Number),
			fmt.Sprintf("tls-ca-cert-file %q", c.TLS.CAFile),
			fmt.Sprintf("tls-cert-file %q", c.TLS.CertFile),
			fmt.Sprintf("tls-key-file %q", c.TLS.KeyFile),
			"tls-auth-clients optional")
	}
	file := filepath.Join(s.Dir, "redis.conf")
	s.command = []string{binary, file}
	if c.Sentinel {
		s.command = append(s.command, "--sentinel")
	}
	return os.WriteFile(file, []byte(strings.Join(append(lines, c.Lines...), "\n")+"\n"), 0o600)
}

func (s *Server) reserve() (*port.Port, error) {
	p, err := port.Reserve()
	if err == nil {
		s.ports = append(s.ports, p)
	}
	return p, err
}

// Restart kills the server if it runs, starts it on the same ports and waits
// until it answers. It comes back empty unless it was configured to save.
func (s *Server) Restart() error {
	s.Kill()
	if err := s.spawn(); err != nil {
		return err
	}
	if Poll(Patience, func() bool { return !s.Running() || s.answers() }) && s.Running() {
		return nil
	}
	log := s.Log()
	if strings.Contains(log, "Address already in use") {
		return fmt.Errorf("%w: %s", errPortTaken, s.Addr)
	}
	return fmt.Errorf("%s did not start:\n%s", s.command[0], log)
}

func (s *Server) spawn() error {
	// Errors in the configuration go to stderr, before the log is opened.
	log, err := os.OpenFile(s.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(s.command[0], s.command[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	exited, err := Spawn(cmd)
	if err != nil {
		return err
	}
	s.process, s.exited = cmd.Process, exited
	return nil
}

// Spawn starts a child that, on Linux, dies with this process. The channel is
// closed once the child has exited and cmd.ProcessState is set.
func Spawn(cmd *exec.Cmd) (exited chan struct{}, err error) {
	dieWithParent(cmd)
	exited = make(chan struct{})
	started := make(chan error)
	go func() {
		// To Linux the parent is the thread that forked, so it has to stay.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		defer close(exited)
		started <- cmd.Start()
		_ = cmd.Wait()
	}()
	return exited, <-started
}

// answers reports whether the server is serving, even if it refuses PING.
func (s *Server) answers() bool {
	_, err := s.Do("PING")
	var refusal resp.Error
	return err == nil || errors.As(err, &refusal) && !strings.HasPrefix(string(refusal), "LOADING")
}

// Running reports whether the process exists, paused or not.
func (s *Server) Running() bool {
	select {
	case <-s.exited:
		return false
	default:
		return s.process != nil
	}
}

// PID returns the server's process id.
func (s *Server) PID() int { return s.process.Pid }

// Stop asks the server to shut down, and waits until it has.
func (s *Server) Stop() error {
	if err := s.process.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	if !Poll(Patience, func() bool { return !s.Running() }) {
		return fmt.Errorf("the server did not shut down:\n%s", s.Log())
	}
	return nil
}

// Kill ends the server as a crash would, and waits until it is gone.
func (s *Server) Kill() {
	if s.Running() {
		_ = s.process.Kill() // fails only if it has just exited
		<-s.exited
	}
}

// Pause freezes the server. Its connections stay open and new ones are accepted.
func (s *Server) Pause() error { return Pause(s.process) }

// Resume undoes Pause.
func (s *Server) Resume() error { return Resume(s.process) }

// Log returns what the server has logged.
func (s *Server) Log() string {
	text, err := os.ReadFile(s.logFile())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

func (s *Server) logFile() string { return filepath.Join(s.Dir, "redis.log") }

// Close kills the server and frees its ports and files.
func (s *Server) Close() {
	s.Kill()
	for _, p := range s.ports {
		p.Release()
	}
	_ = os.RemoveAll(s.Dir)
}
