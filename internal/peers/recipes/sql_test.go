package recipes

import (
	"database/sql"
	"testing"

	"github.com/holdfast/holdfast/internal/peers/recipes/sqltest"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/internal/test/manual"
	"github.com/holdfast/holdfast/lock"
)

func TestFencedWriteIsRefusedAfterALaterHolders(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	db := sqltest.Open(s)
	s.Must(Publish(s.Context(), s.A.Client, db, "r", "first"))
	s.Must(Publish(s.Context(), s.B.Client, db, "r", "second"))
	_, err := db.Exec(`UPDATE reports SET fence = fence * 2`)
	s.Must(err)
	harness.WantErr(s, Publish(s.Context(), s.A.Client, db, "r", "stale"), sql.ErrNoRows)
	sqltest.WantRow(s, db, `SELECT body FROM reports`, "second")
}

// SQLite refuses a second writer in place of waiting, so an overlap would be an error.
func TestRestocksTakeTurns(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	db, parties := sqltest.Open(s), []*harness.Party{s.A, s.B}
	harness.InParallel(s, 20, func(i int) error { return Restock(s.Context(), parties[i%2].Client, db, "s", 2) })
	sqltest.WantRow(s, db, `SELECT count FROM stock`, "40")
}

func TestSQLBlocksRun(t *testing.T) {
	db := sqltest.Open(t)
	_, err := db.Exec(`ALTER TABLE reports DROP COLUMN fence`) // the manual adds it
	harness.Must(t, err)
	for _, page := range manual.Pages(t, root) {
		for _, b := range page.Blocks() {
			if b.Language == "sql" {
				_, err := db.Exec(b.Text)
				harness.Must(t, err)
			}
		}
	}
}
