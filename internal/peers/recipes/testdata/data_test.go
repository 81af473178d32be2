package recipes

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite"

	"github.com/holdfast/holdfast/internal/peers/recipes"
	"github.com/holdfast/holdfast/internal/test/harness"
	"github.com/holdfast/holdfast/lock"
)

func database(s *harness.Scene) *sql.DB {
	db, err := sql.Open("sqlite", filepath.Join(s.TempDir(), "db"))
	s.Must(err)
	s.Cleanup(func() { s.Must(db.Close()) })
	_, err = db.Exec(`
		CREATE TABLE reports (id TEXT, body TEXT, fence BIGINT NOT NULL DEFAULT 0);
		CREATE TABLE stock (sku TEXT, count INT);
		INSERT INTO reports (id, body) VALUES ('r', '');
		INSERT INTO stock VALUES ('s', 0)`)
	s.Must(err)
	return db
}

func wantRow(s *harness.Scene, db *sql.DB, query, want string) {
	s.Helper()
	var got string
	s.Must(db.QueryRow(query).Scan(&got))
	harness.Equal(s, query, want, got)
}

func TestFencedWriteIsRefusedAfterALaterHolders(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	db := database(s)
	s.Must(recipes.Publish(s.Context(), s.A.Client, db, "r", "first"))
	s.Must(recipes.Publish(s.Context(), s.B.Client, db, "r", "second"))
	_, err := db.Exec(`UPDATE reports SET fence = fence * 2`)
	s.Must(err)
	harness.WantErr(s, recipes.Publish(s.Context(), s.A.Client, db, "r", "stale"), sql.ErrNoRows)
	wantRow(s, db, `SELECT body FROM reports`, "second")
}

func TestFencedRebuildIsRefusedAfterALaterHoldersRead(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	db := database(s)
	s.Must(rebuild(s.Context(), s.A.Client, db, "r", func(body string) string { return body + "a" }))
	err := rebuild(s.Context(), s.A.Client, db, "r", func(body string) string {
		s.A.Net.Blackhole() // so that it does not hear of its loss, as in a pause
		s.Redis.Must(s, "DEL", "report:r")
		s.Must(rebuild(s.Context(), s.B.Client, db, "r", func(body string) string { return body + "b" }))
		return body + "stale"
	})
	harness.WantErr(s, err, sql.ErrNoRows)
	wantRow(s, db, `SELECT body FROM reports`, "ab")
}

// SQLite refuses a second writer in place of waiting, so an overlap would be an error.
func TestRestocksTakeTurns(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	db, parties := database(s), []*harness.Party{s.A, s.B}
	harness.InParallel(s, 20, func(i int) error { return recipes.Restock(s.Context(), parties[i%2].Client, db, "s", 2) })
	wantRow(s, db, `SELECT count FROM stock`, "40")
}

func TestTransfersInEveryDirection(t *testing.T) {
	s := harness.Pair(t, lock.Config{})
	accounts, parties := []string{"ann", "bob"}, []*harness.Party{s.A, s.B}
	harness.InParallel(s, 24, func(i int) error {
		from, to := accounts[i%2], accounts[i/2%2]
		return transfer(s.Context(), parties[i/4%2].Client, from, to, func(context.Context) error {
			for _, account := range []string{from, to} {
				if reply, err := s.Redis.Do("HLEN", "account:"+account); reply.Int != 1 {
					s.Errorf("%s has %d holders (%v)", account, reply.Int, err)
				}
			}
			return nil
		})
	})
	s.WantKeys()
}
