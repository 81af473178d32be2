package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/cli/job"
	"github.com/holdfast/holdfast/lock"
)

type listCommand struct {
	server
	json bool
}

func (*listCommand) help() manual {
	return manual{
		usage: "holdfast list [flags] [PATTERN]",
		about: `Lists the held locks whose names match PATTERN (*, ? and [a-z], as in SCAN), one
line a holder. It scans every primary, so give a pattern on a large database.`,
		examples: `  holdfast list
  holdfast list --json 'orders:*' | jq -r '.[].name'`,
	}
}

func (c *listCommand) flags() []flag {
	return append([]flag{{"", "json", "", "print JSON", enable(&c.json)}}, c.server.flags()...)
}

func (c *listCommand) execute(args arguments) (int, error) {
	job.DieOfSignals()
	if err := args.only("PATTERN"); err != nil {
		return exitFailure, err
	}
	cfg, err := c.config()
	if err != nil {
		return exitFailure, err
	}
	ctx := context.Background()
	locks, nodes, err := c.dialBoth(ctx, cfg)
	if err != nil {
		return exitFailure, err
	}
	defer locks.Close()
	defer nodes.Close()

	s := scanner{locks: locks, nodes: nodes, prefix: c.prefix, found: map[string]lock.Status{}}
	var failures []error
	for _, primary := range nodes.Primaries() {
		if err := s.scan(ctx, primary.Addr, literal(c.prefix)+cmp.Or(args.name, "*")); err != nil {
			failures = append(failures, fmt.Errorf("the list is incomplete: %s: %w", primary.Addr, err))
		}
	}
	if s.denied > 0 {
		say("left out %d keys that this user may not read", s.denied)
	}
	// What the other nodes hold is worth seeing while one is down.
	return outcome(errors.Join(append(failures, c.print(s.found))...))
}

func (c *listCommand) print(found map[string]lock.Status) error {
	views := []lockView{}
	// The name comes last, where its length and width cannot upset the columns.
	rows := []string{"KIND\tHOST\tPID\tCOUNT\tLEFT\tTOKEN\tQUEUE\tHOLDER\tSTATE\tAGE\tNOTE\tNAME"}
	for _, name := range slices.Sorted(maps.Keys(found)) {
		s := found[name]
		views = append(views, newLockView(s))
		for _, h := range s.Holders {
			rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%d\t%s\t%s\t%d\t%s\t%s\t%s\t%s\t%s",
				s.Kind, cell(h.Host), cell(h.PID), h.Count, timeLeft(s), cell(s.Token), waiting(s), word(h.ID),
				holderState(h), age(h), cell(brief(h.Note)), word(name)))
		}
	}
	if c.json {
		return outputJSON(views)
	}
	return output(table(rows))
}

type scanner struct {
	locks  *lock.Client
	nodes  *conn.Client
	prefix string

	mu     sync.Mutex
	found  map[string]lock.Status // by name, since SCAN may repeat a key
	denied int
	err    error // the first on this node
}

func (s *scanner) scan(ctx context.Context, addr, pattern string) error {
	s.err = nil
	for cursor := "0"; ; {
		page, err := s.nodes.Command(ctx, addr, "SCAN", cursor, "MATCH", pattern, "COUNT", "500", "TYPE", "hash")
		if err != nil {
			return err
		}
		// Asked together, a page's keys share round trips.
		var wg sync.WaitGroup
		for _, key := range page.At(1).Elems {
			wg.Go(func() { s.inspect(ctx, key.Str) })
		}
		wg.Wait()
		if cursor = page.At(0).Str; cursor == "0" || cursor == "" || s.err != nil {
			return s.err
		}
	}
}

// maxName is the longest name that a lock can have.
const maxName = 4096

// recordKeys begins the names of the only Hashes that holdfast keeps beside
// locks. Its other side keys have other types, which SCAN leaves out.
const recordKeys = "holdfast_leases:{"

// literal makes a pattern that matches only s.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace

func (s *scanner) inspect(ctx context.Context, key string) {
	name := strings.TrimPrefix(key, s.prefix)
	if name == "" || len(key) > maxName || strings.HasPrefix(key, recordKeys) {
		return
	}
	status, err := s.locks.Mutex(name).Status(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case errors.Is(err, lock.ErrNotLock):
	case conn.Code(err) == "NOPERM":
		s.denied++
	case err != nil:
		s.err = cmp.Or(s.err, err)
	case status.Locked():
		s.found[name] = status
	}
}
