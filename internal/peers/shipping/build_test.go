package shipping

import (
	"os"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/internal/test/redistest"
)

const noTLS = "-tags=holdfast_notls"

func TestBuildsForOtherSystems(t *testing.T) {
	const unoptimised = "-gcflags=all=-N -l -dwarf=false" // each target compiles the standard library anew
	for _, target := range []string{"linux/arm64", "linux/386", "darwin/arm64", "windows/amd64"} {
		t.Run(target, func(t *testing.T) {
			system, arch, _ := strings.Cut(target, "/")
			sh := newShell(t, root).with("GOOS="+system, "GOARCH="+arch)
			sh.run("go", "build", unoptimised, "./lock", "./cmd/holdfast")
			sh.run("go", "build", unoptimised, noTLS, "./lock")
		})
	}
}

// The limits are just above the sizes, so that growth is a decision.
func TestProgramSizeBesideRueidislock(t *testing.T) {
	size := func(t *testing.T, args ...string) int64 {
		sh := newShell(t, ".")
		program := sh.build(args...)
		sh.takesALock(program)
		info, err := os.Stat(program)
		if err != nil {
			t.Fatal(err)
		}
		return info.Size()
	}
	peer := size(t, "./testdata/rueidislock")

	for _, tc := range []struct {
		name, tags string
		limit      float64
	}{
		{"default", "-tags=", 1.08},
		{"without TLS", noTLS, 0.70},
	} {
		t.Run(tc.name, func(t *testing.T) {
			ours := size(t, tc.tags, "./testdata/holdfast")
			ratio := float64(ours) / float64(peer)
			t.Logf("%d bytes, %.3f× rueidislock's %d", ours, ratio, peer)
			if ratio > tc.limit {
				t.Errorf("the limit is %v×", tc.limit)
			}
		})
	}
}

func TestWithoutTLSAnEncryptedURLIsRefused(t *testing.T) {
	sh := newShell(t, ".")
	program := sh.build(noTLS, "./testdata/holdfast")
	// The server speaks plain text, so a silent downgrade would succeed.
	out, err := sh.try(program, "rediss://"+redistest.Start(t).Addr)
	if err == nil || !strings.Contains(out, "holdfast_notls") {
		t.Errorf("got %v, %q; want a failure that names the build tag", err, out)
	}
}
