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
	"github.com/holdfast/holdfast/resp"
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
	if err := cmp.Or(args.only("PATTERN"), checkStray("pattern", args.name)); err != nil {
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

	s := scanner{locks: locks, nodes: nodes, prefix: c.prefix, found: map[string]lock.Status{}, denied: map[string]bool{}}
	var failures []error
	for _, primary := range nodes.Primaries() {
		if err := s.scan(ctx, primary.Addr, literal(c.prefix)+cmp.Or(args.name, "*")); err != nil {
			failures = append(failures, fmt.Errorf("the list is incomplete: %s: %w", primary.Addr, err))
		}
	}
	if len(s.denied) > 0 {
		say("left out %d keys that this user may not read", len(s.denied))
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
		if len(s.Holders) == 0 { // they were in a key that was deleted or evicted
			s.Holders = []lock.Holder{{}}
		}
		for _, h := range s.Holders {
			rows = append(rows, fmt.Sprintf("%s\t%s\t%s\t%s\t%s\t%s\t%d\t%s\t%s\t%s\t%s\t%s",
				s.Kind, cell(h.Host), cell(h.PID), cell(h.Count), timeLeft(s), cell(s.Token), waiting(s), cell(h.ID),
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
	denied map[string]bool
	err    error // the first on this node
}

// scan finds the locks on one primary whose keys match pattern.
func (s *scanner) scan(ctx context.Context, addr, pattern string) error {
	s.err = nil
	hashes := func(pattern string, visit func(key string)) {
		s.pages(ctx, addr, []string{"SCAN"}, []string{"MATCH", pattern, "TYPE", "hash"}, func(keys []resp.Value) {
			// Asked together, a page's keys share round trips.
			var wg sync.WaitGroup
			for _, key := range keys {
				wg.Go(func() { visit(key.Str) })
			}
			wg.Wait()
		})
	}
	hashes(pattern, func(key string) { s.inspect(ctx, key) })
	// A lock whose key was deleted or evicted is known only to an eviction record.
	hashes(recordKeys+"*", func(record string) {
		s.pages(ctx, addr, []string{"HSCAN", record}, []string{"MATCH", pattern}, func(entries []resp.Value) {
			for entry := range slices.Chunk(entries, 2) {
				// A holder's own entry has its name in the value too, and is no lock.
				if key := entry[0].Str; !strings.HasSuffix(entry[len(entry)-1].Str, " "+key) {
					s.inspect(ctx, key)
				}
			}
		})
	})
	return s.err
}

// pages runs a command of SCAN's family to its end, or to the first failure on
// this node. The cursor goes between command and options.
func (s *scanner) pages(ctx context.Context, addr string, command, options []string, visit func([]resp.Value)) {
	for cursor := "0"; ; {
		page, err := s.nodes.Command(ctx, addr, slices.Concat(command, []string{cursor, "COUNT", "500"}, options)...)
		visit(page.At(1).Elems)
		s.mu.Lock()
		// A user who may not read the records has written none.
		if command[0] == "SCAN" || conn.Code(err) != "NOPERM" {
			s.err = cmp.Or(s.err, err)
		}
		failed := s.err != nil
		s.mu.Unlock()
		if cursor = page.At(0).Str; cursor == "0" || cursor == "" || failed {
			return
		}
	}
}

// maxName is the longest name that a lock can have.
const maxName = 4096

const (
	// ownKeys begins the names of the Hashes that holdfast keeps for a whole server.
	ownKeys = "holdfast_leases:"
	// recordKeys begins those of the eviction records among them.
	recordKeys = ownKeys + "{"
)

// literal makes a pattern that matches only s.
var literal = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`).Replace

func (s *scanner) inspect(ctx context.Context, key string) {
	name := strings.TrimPrefix(key, s.prefix)
	if name == "" || len(key) > maxName || strings.HasPrefix(key, ownKeys) {
		return
	}
	s.mu.Lock()
	_, known := s.found[name]
	s.mu.Unlock()
	if known {
		return
	}
	status, err := s.locks.Mutex(name).Status(ctx)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case errors.Is(err, lock.ErrNotLock):
	case conn.Code(err) == "NOPERM":
		s.denied[name] = true
	case err != nil:
		s.err = cmp.Or(s.err, err)
	case status.Locked():
		s.found[name] = status
	}
}
