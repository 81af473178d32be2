//go:build unix

package main

import (
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

func TestCommandLinesOfTheDeploymentGuide(t *testing.T) {
	t.Parallel()
	guide, err := os.ReadFile("../../docs/deploy.md")
	if err != nil {
		t.Fatal(err)
	}
	lines := regexp.MustCompile(`(?m)(?:^ExecStart=\S+|command: \[holdfast,) (run.*) --,? /`).FindAllStringSubmatch(string(guide), -1)
	if len(lines) != 4 {
		t.Fatalf("found %d command lines, want 4", len(lines))
	}
	expand := strings.NewReplacer(",", "", `"`, "", "${CREDENTIALS_DIRECTORY}", ".", "$(POD_IP)", "10.0.0.1")
	for _, line := range lines {
		h := newHost(t, redistest.Config{Password: "secret"}.Start(t).URL())
		h.write("redis", "secret\n")
		h.run(append(strings.Fields(expand.Replace(line[1])), "--", "printenv", "HOLDFAST_HELD")...).says(0, ":1")
	}
}
