package main

import (
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

// A completer returns the last word of each line as a shell completes it.
type completer func(h host, lines []string) []string

// pressingTab types each line and Tab into an interactive shell, in which
// holdfast only records its last argument.
func pressingTab(shell, setup string) completer {
	return func(h host, lines []string) []string {
		h.write("setup", setup+"\nholdfast() { for last; do :; done; printf '%s\\n' \"$last\" >>completed; }\necho loaded\n")
		term := h.with("TERM=xterm", "HISTFILE=", "INPUTRC=/dev/null")
		p := term.spawn(term.command("script", "-qfc", "exec "+shell, os.DevNull))
		p.send(". ./setup\n")
		p.await("loaded")
		for i, line := range lines {
			// Until the prompt is back, the terminal would take the keys itself.
			redistest.Eventually(h.t, "the prompt", func() bool { return strings.Count(p.printed(), bracketedPasteOn) >= i+2 })
			p.send(line + "\t\n")
		}
		redistest.Eventually(h.t, "every line to run", func() bool { return strings.Count(h.read("completed"), "\n") == len(lines) })
		return strings.Fields(h.read("completed"))
	}
}

// bracketedPasteOn is what bash and zsh print when they start to edit a line.
const bracketedPasteOn = "\x1b[?2004h"

func askingFish(h host, lines []string) []string {
	const script = `holdfast completion fish | source
		for line in $argv
			set -l word (string split ' ' -- $line)[-1]
			set -l found (complete -C $line | string split -f1 \t | string match -e -r -- '^'(string escape --style=regex -- $word))
			test (count $found) = 1; or set found $word
			printf '%s\n' $found
		end`
	out := h.spawn(h.command("fish", append([]string{"--no-config", "-c", script}, lines...)...)).wait()
	if out.stderr != "" {
		h.t.Errorf("fish said: %s", out.stderr)
	}
	return strings.Fields(out.stdout)
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	for name, complete := range map[string]completer{
		"bash":           pressingTab("bash --norc -i", `eval "$(holdfast completion bash)"`),
		"zsh":            pressingTab("zsh -f -i", `autoload -U compinit; compinit -u -D; eval "$(holdfast completion zsh)"`),
		"zsh from fpath": pressingTab("zsh -f -i", `holdfast completion zsh >_holdfast; fpath=($PWD $fpath); autoload -U compinit; compinit -u -D`),
		"fish":           askingFish,
	} {
		t.Run(name, func(t *testing.T) {
			slow(t)
			t.Parallel()
			needs(t, "script", strings.Fields(name)[0])
			h := newHost(t, redistest.StartMini(t).URL())
			h = h.with("HOME=" + h.dir)
			h.write("secret.txt", "")
			cases := [][2]string{
				{"sta", "status"},
				{"help unl", "unlock"},
				{"completion z", "zsh"},
				{"run cron:nightly --min-h", "--min-hold"},
				{"run -nE 0 -w 5 job --fen", "--fence"},
				{"status --min-h", "--min-h"},
				{"status --password-file sec", "secret.txt"},
				{"status --password-file=sec", "--password-file=secret.txt"},
				{"status sec", "sec"},
				{"run --lease sec", "sec"},
				{"run -w 5 holdfas", "holdfas"},
				{"run -w 5 cron:nightly -- holdfas", "holdfast"},
				{"run job holdfas", "holdfast"},
				{"run job -- cat sec", "secret.txt"},
				{"run job -- cat --min-h", "--min-h"},
				{"run job cat --min-h", "--min-h"},
			}
			for _, flag := range regexp.MustCompile(`(?m)^ +(?:-\w, )?(--[\w-]{6,})`).FindAllStringSubmatch(h.run("run", "--help").stdout, -1) {
				cases = append(cases, [2]string{"run " + flag[1][:len(flag[1])-1], flag[1]})
			}
			var lines, want []string
			for _, c := range cases {
				lines, want = append(lines, "holdfast "+c[0]), append(want, c[1])
			}
			got := complete(h, lines)
			for i := range got {
				got[i] = strings.TrimSuffix(got[i], "=") // which zsh adds to a flag with a value
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("completed words (-want +got):\n%s", diff)
			}
		})
	}
}

// needs skips the test, except in CI, unless the programs are installed.
func needs(t *testing.T, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil && os.Getenv("CI") == "" {
			t.Skip(err)
		}
	}
}
