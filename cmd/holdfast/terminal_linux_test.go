package main

import (
	"os"
	"strconv"
	"testing"

	"github.com/holdfast/holdfast/internal/test/harness"
)

const (
	ctrlC = "\x03"
	ctrlZ = "\x1a"
	// asker's output differs from its text, which the terminal echoes.
	asker = `'echo "ask"ing; read answer </dev/tty; echo "got $answer"'`
)

// terminal starts an interactive shell on a pseudo-terminal.
func (h host) terminal() *process {
	h.t.Helper()
	needs(h.t, "script", "bash")
	h = h.with("TERM=dumb", "HISTFILE=")
	return h.spawn(h.command("script", "-qfc", "exec bash --norc --noediting -i", os.DevNull))
}

func TestTerminalIsLentAndReturned(t *testing.T) {
	t.Parallel()
	for name, run := range map[string]string{
		"interactive":   "holdfast run job -c " + asker,
		"in a pipeline": "echo | holdfast run job -c " + asker + " | cat",
		"nested":        "holdfast run a holdfast run b -c " + asker,
	} {
		t.Run(name, func(t *testing.T) {
			h, _ := setUp(t)
			// Unlike an interactive shell, a script does not take the terminal back.
			h.write("script", run+"\nread next; echo \"then $next\"\n")
			term := h.terminal()
			term.send("sh script\none\ntwo\n")
			term.await("got one")
			term.await("then two")
		})
	}
}

func TestTerminalStaysWithThePipeline(t *testing.T) {
	h, _ := setUp(t)
	term := h.terminal()
	term.send(`holdfast run job yes | { read _; read key </dev/tty; echo "pager $key"; }` + "\nq\n")
	term.await("pager q")
}

func TestCtrlCEndsTheCallingScript(t *testing.T) {
	t.Parallel()
	for name, input := range map[string]string{"interactive": "", "redirected": "</dev/null"} {
		t.Run(name, func(t *testing.T) {
			h, redis := setUp(t)
			h.write("script", "holdfast run job -c 'echo ready; exec sleep 60' "+input+"\necho went on >after\n")
			term := h.terminal()
			term.send("bash script\n")
			term.await("ready")
			term.send(ctrlC)
			harness.AwaitGone(t, redis.Endpoint, "job")
			term.send("echo code $?\n")
			term.await("code 130")
			h.wantFile("after", "")
		})
	}
}

func TestCtrlZAndResume(t *testing.T) {
	h, _ := setUp(t)
	term := h.terminal()
	term.send("holdfast run job -c " + asker + "\n")
	term.await("asking")
	term.send(ctrlZ)
	term.await("not renewed while suspended")
	term.await("Stopped")
	term.send("fg\nyes\necho code $?\n")
	term.await("got yes")
	term.await("code 0")
}

func TestCtrlZForLongerThanTheLease(t *testing.T) {
	t.Parallel()
	slow(t)
	for name, input := range map[string]string{"interactive": "", "redirected": "</dev/null"} {
		t.Run(name, func(t *testing.T) {
			h, redis := setUp(t)
			term := h.terminal()
			term.send(`holdfast run --lease 2s job -c 'echo "rea"dy; exec sleep 60' ` + input + "\n")
			term.await("ready")
			term.send(ctrlZ)
			term.await("Stopped")
			harness.AwaitGone(t, redis.Endpoint, "job")
			term.send("fg; echo code $?\n")
			term.await("code 124")
		})
	}
}

func TestBackgroundJobDoesNotTakeTheTerminal(t *testing.T) {
	h, _ := setUp(t)
	term := h.terminal()
	term.send("set -b; holdfast run job -c " + asker + " &\n")
	term.await("Stopped")
	term.send("fg\nlate\n")
	term.await("got late")
}

func TestWaitingOnATerminalSaysForWhom(t *testing.T) {
	h, _ := setUp(t)
	holder := h.hold("job\x1b[2J")
	term := h.terminal()
	term.send(`holdfast run $'job\e[2J' true` + "\n")
	term.await(`waiting for "job\x1b[2J", held by `)
	term.await("(pid " + strconv.Itoa(holder.pid()) + ")")
}

func TestCtrlCEndsWorkInTheBackground(t *testing.T) {
	h, redis := setUp(t)
	term := h.terminal()
	term.send("holdfast run job -c 'sleep 60 &'\n")
	term.await("stays locked")
	term.send(ctrlC)
	harness.AwaitGone(t, redis.Endpoint, "job")
	term.send("echo code $?\n")
	term.await("code 130")
}

func TestOtherDevicesAreNotTheTerminal(t *testing.T) {
	h, _ := setUp(t)
	term := h.terminal()
	for _, device := range []string{"/dev/urandom", "/dev/zero", "/dev/ptmx"} {
		term.send("holdfast run job true <" + device + "; echo " + device + " gave $?\n")
		term.await(device + " gave 0")
	}
}
