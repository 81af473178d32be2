package contract

import (
	"testing"
	"time"

	"github.com/holdfast/holdfast/internal/test/harness"
)

const (
	name  = harness.Name
	lease = harness.Lease
	slack = harness.Slack
	// waiterTimeout is how long a dead waiter stays in the way.
	waiterTimeout = 5 * time.Second
)

func TestMain(m *testing.M) { harness.MainWith(m, 22) }
