// Holdfast runs commands under distributed locks on Redis or Valkey, and shows,
// breaks and checks those locks. See "holdfast --help" and docs/command.md.
package main

import (
	"os"

	"github.com/holdfast/holdfast/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args)) }
