package cli

import (
	"fmt"
	"strings"
)

func overview() string {
	var rows []string
	for _, e := range subcommands() {
		rows = append(rows, fmt.Sprintf("  holdfast %s %s\t%s", e.name, e.operands, e.summary))
	}
	return "holdfast runs commands under distributed locks on Redis or Valkey.\n\nUsage:\n" + table(rows) + overviewEnd
}

const overviewEnd = `  holdfast --version

The server is --url, or else $HOLDFAST_URL, $REDIS_URL or ` + defaultURL + `.
"holdfast run --help" and its like give the flags.

Examples:
  export HOLDFAST_URL=redis://cache.internal:6379
  holdfast run deploy -- ./deploy.sh
  holdfast run -n --min-hold 5m nightly -- ./backup.sh
  holdfast status deploy
  holdfast list 'orders:*'
`

// manual is a subcommand's help, less its flags.
type manual struct{ usage, about, examples string }

func (m manual) format(flags []flag) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Usage: %s\n\n%s\n\nFlags:\n", m.usage, m.about)
	for _, f := range flags {
		short := "   "
		if f.short != "" {
			short = "-" + f.short + ","
		}
		fmt.Fprintf(&b, "  %s --%-20s %s\n", short, f.long+" "+f.value, f.help)
	}
	fmt.Fprintf(&b, "\nExamples:\n%s\n", m.examples)
	return b.String()
}
