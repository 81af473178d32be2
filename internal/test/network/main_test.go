package network

import (
	"os"
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/proxy"
	"github.com/holdfast/holdfast/lock"
)

const (
	name  = harness.Name
	lease = harness.Lease
)

// Operations of the lock's scripts, as the proxy sees them.
var (
	acquire = proxy.Word("acquire")
	fenced  = proxy.Word("fenced")
	renew   = proxy.Word("renew")
	count   = proxy.Word("count")
	release = proxy.Word("release")
)

// impatient is for tests that wait for a command to time out.
var impatient = lock.Config{Timeout: time.Second}

func TestMain(m *testing.M) {
	if url := os.Getenv(holderURL); url != "" {
		holdAndReport(url)
		return
	}
	harness.Main(m)
}
