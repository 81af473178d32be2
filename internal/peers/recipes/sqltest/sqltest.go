// Package sqltest gives the recipes' tests a database.
package sqltest

import (
	"database/sql"
	"path/filepath"
	"testing"

	_ "modernc.org/sqlite" // the driver

	"github.com/holdfast/holdfast/internal/test/harness"
)

// Open returns a new database with one report, "r", and one item of stock, "s".
func Open(t testing.TB) *sql.DB {
	db, err := sql.Open("sqlite", filepath.Join(t.TempDir(), "db"))
	harness.Must(t, err)
	t.Cleanup(func() { harness.Must(t, db.Close()) })
	_, err = db.Exec(`
		CREATE TABLE reports (id TEXT, body TEXT, fence BIGINT NOT NULL DEFAULT 0);
		CREATE TABLE stock (sku TEXT, count INT);
		INSERT INTO reports (id, body) VALUES ('r', '');
		INSERT INTO stock VALUES ('s', 0)`)
	harness.Must(t, err)
	return db
}

// WantRow checks the one value that query selects.
func WantRow(t testing.TB, db *sql.DB, query, want string) {
	t.Helper()
	var got string
	harness.Must(t, db.QueryRow(query).Scan(&got))
	harness.Equal(t, query, want, got)
}
