package page

import (
	"database/sql"
	"testing"

	"github.com/holdfast/holdfast/internal/peers/recipes/sqltest"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

func TestFencedRebuildIsRefusedAfterALaterHoldersRead(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	db := sqltest.Open(s)
	s.Must(rebuild(s.Context(), s.A.Client, db, "r", func(body string) string { return body + "a" }))
	err := rebuild(s.Context(), s.A.Client, db, "r", func(body string) string {
		s.A.Net.Blackhole() // so that it does not hear of its loss, as in a pause
		s.Redis.Must(s, "DEL", "report:r")
		s.Must(rebuild(s.Context(), s.B.Client, db, "r", func(body string) string { return body + "b" }))
		return body + "stale"
	})
	harness.WantErr(s, err, sql.ErrNoRows)
	sqltest.WantRow(s, db, `SELECT body FROM reports`, "ab")
}
