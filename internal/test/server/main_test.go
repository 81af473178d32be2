package server

import (
	"errors"
	"testing"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/resp"
)

const (
	name  = harness.Name
	lease = harness.Lease
)

func TestMain(m *testing.M) { harness.MainWith(m, 24) }

// wantCode fails unless err is the server's refusal with this code.
func wantCode(t testing.TB, err error, code string) {
	t.Helper()
	harness.WantFailure(t, err)
	if got := conn.Code(err); got != code || !errors.As(err, new(resp.Error)) {
		t.Errorf("got %v (code %q), want the server's %s", err, got, code)
	}
}
