package main

import (
	"archive/zip"
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

const (
	lastRelease = "d11393b"
	// With this in its environment, the command is a twin.
	twinVariable = "HOLDFAST_BENCH_TWIN"
)

// A twin is this command, built on the release's library, in a child process with
// the same flags and with servers of its own. It is told a workload's name, opens
// that workload's trial, and then runs one slice for each order.
type twin struct {
	link
	stop func()
}

// A link is one end of the pipes between the command and its twin. Each message to
// the twin has one answer.
type link struct {
	in  *gob.Decoder
	out *gob.Encoder
}

func linkOver(r io.Reader, w io.Writer) link { return link{gob.NewDecoder(r), gob.NewEncoder(w)} }

// An order asks for one slice of an entrant. Without an entrant, it ends the trial.
type order struct {
	Entrant string
	Slice   time.Duration
}

type answer struct {
	Figures map[string]float64 // by the metric's name
	Failure string
}

func (l link) answer(s sample, failure error) error {
	a := answer{Figures: map[string]float64{}}
	for m, v := range s {
		a.Figures[m.name] = v
	}
	if failure != nil {
		a.Failure = failure.Error()
	}
	return l.out.Encode(a)
}

// ask sends the twin a workload's name or an order, and returns these figures of
// its answer.
func ask[M string | order](l link, message M, figures ...metric) (sample, error) {
	var a answer
	err := l.out.Encode(message)
	if err == nil {
		err = l.in.Decode(&a)
	}
	if err == nil && a.Failure != "" {
		err = errors.New(a.Failure)
	}
	if err != nil {
		return nil, fmt.Errorf("the release: %w", err)
	}
	s := sample{}
	for _, m := range figures {
		if v, ok := a.Figures[m.name]; ok {
			s[m] = v
		}
	}
	return s, nil
}

// serveWorkloads is the twin's whole life. It ends when the parent hangs up.
func (b *bench) serveWorkloads(parent link, known []workload) error {
	b.parent, b.out, b.details = &parent, printer{w: io.Discard}, io.Discard
	if _, err := b.servers.single(); err != nil { // now, so that it is as old as the parent's
		return err
	}
	for {
		var name string
		if err := parent.in.Decode(&name); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		w := known[slices.IndexFunc(known, func(w workload) bool { return w.name == name })]
		if err := parent.answer(nil, b.runOne(w)); err != nil {
			return err
		}
	}
}

// serveSlices says that the trial is open, and follows orders until it ends.
func (l link) serveSlices(opened []*result) error {
	for err := l.answer(nil, nil); ; {
		var next order
		if err == nil {
			err = l.in.Decode(&next)
		}
		if err != nil || next.Entrant == "" {
			return err
		}
		err = l.answer(named(opened, next.Entrant).measure(next.Slice))
	}
}

// rivals has the twin open a workload's trial, and returns its side of each result.
// The caller must end the trial with an empty order.
func (l link) rivals(workload string, results []*result, figures []metric) (rivals []*result, err error) {
	if _, err := ask(l, workload); err != nil {
		return nil, err
	}
	for _, r := range results {
		rivals = append(rivals, &result{
			entrant: entrant{name: r.name + ", released"},
			runner:  once(func(slice time.Duration) (sample, error) { return ask(l, order{r.name, slice}, figures...) }),
		})
	}
	return rivals, nil
}

// notableGap is by how much a figure must be worse than the release's to be marked.
const notableGap = 0.1

// besideRelease adds a row for each entrant and figure to the release's table.
func (b *bench) besideRelease(t trial, results, rivals []*result) {
	columns := table{
		"Beside the release; a ratio in bold is worse by more than a tenth",
		[]string{"Workload", "Case", "Figure"}, []string{b.release, "Now", "Ratio"},
	}
	for i, rival := range rivals {
		for _, m := range t.released {
			ratio := results[i].median(m) / rival.median(m)
			cell := number(ratio)
			if m.moreIsBetter && ratio < 1-notableGap || !m.moreIsBetter && ratio > 1+notableGap {
				cell = "**" + cell + "**"
			}
			b.out.later(columns, b.workload, results[i].name, m.name, rival.cell(m), results[i].cell(m), cell)
		}
	}
}

// startTwin returns nil, and prints why, if the release's source cannot be had.
func (b *bench) startTwin() (*twin, error) {
	if b.release == "" {
		return nil, nil
	}
	root, source, err := archive(b.release)
	if err != nil {
		b.out.line("The release, %s, is left out: %v.", b.release, err)
		return nil, nil
	}
	dir, err := b.servers.tempDir()
	if err != nil {
		return nil, err
	}
	program, err := buildTwin(dir, root, source)
	if err != nil {
		return nil, fmt.Errorf("building on %s: %w", b.release, err)
	}
	return spawnTwin(program)
}

// archive returns the root of this clone, and the files of one of its commits.
func archive(commit string) (root string, source *zip.Reader, err error) {
	top, err := output("", "git", "rev-parse", "--show-toplevel")
	if err != nil {
		return "", nil, err
	}
	root = strings.TrimSpace(string(top))
	zipped, err := output(root, "git", "archive", "--format=zip", "--end-of-options", commit)
	if err != nil {
		return "", nil, err
	}
	source, err = zip.NewReader(bytes.NewReader(zipped), int64(len(zipped)))
	return root, source, err
}

// buildTwin unpacks the release in dir, with today's benchmark in place of its own.
func buildTwin(dir, root string, source *zip.Reader) (program string, err error) {
	if err := os.CopyFS(dir, source); err != nil {
		return "", err
	}
	for _, path := range []string{"internal/peers", "internal/test"} {
		if err := os.RemoveAll(filepath.Join(dir, path)); err != nil {
			return "", err
		}
		if err := os.CopyFS(filepath.Join(dir, path), os.DirFS(filepath.Join(root, path))); err != nil {
			return "", err
		}
	}
	module := filepath.Join(dir, "internal/peers")
	program = filepath.Join(module, "twin")
	_, err = output(module, "go", "build", "-tags", "released", "-o", program, "./bench")
	return program, err
}

func spawnTwin(program string) (*twin, error) {
	cmd := exec.Command(program, os.Args[1:]...)
	cmd.Dir = filepath.Dir(program) // so that the holdfast command that it builds is the release's
	cmd.Env, cmd.Stderr = append(os.Environ(), twinVariable+"=1"), os.Stderr
	orders, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	exited, err := redistest.Spawn(cmd)
	if err != nil {
		return nil, err
	}
	return &twin{linkOver(answers, orders), func() {
		orders.Close()
		<-exited
	}}, nil
}

// output runs a program in dir. An error has what the program said of it.
func output(dir, program string, args ...string) ([]byte, error) {
	var said bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &said
	out, err := cmd.Output()
	if err != nil {
		if said.Len() > 0 {
			err = errors.New(strings.TrimSpace(said.String()))
		}
		return nil, fmt.Errorf("%s %s: %w", program, args[0], err)
	}
	return out, nil
}
