package recipes

import (
	"context"
	"database/sql"
	"errors"

	"github.com/holdfast/holdfast/lock"
)

// Publish is a fenced write. The database refuses a token below the greatest that
// it has seen, so a holder that was frozen past its lease cannot overwrite its
// successor's work. m.Token finds this lock's token even inside other locks.
func Publish(ctx context.Context, c *lock.Client, db *sql.DB, id, body string) error {
	m := c.Mutex("report:"+id, lock.Fenced())
	return m.Do(ctx, func(ctx context.Context) error {
		token, ok := m.Token(ctx)
		if !ok {
			return errors.New("the lock has no fencing token")
		}
		return db.QueryRowContext(ctx,
			`UPDATE reports SET body = $1, fence = $2 WHERE id = $3 AND fence <= $2 RETURNING id`,
			body, token, id).Scan(&id) // sql.ErrNoRows if a later holder has written
	})
}

// Restock begins and commits a transaction inside the lock, so that the next holder
// reads what this one wrote. With the lock's context, database/sql rolls the
// transaction back if the lock is lost.
//
// Do can return lock.ErrLost after a commit that succeeded. That means that the
// lock may not have covered all of the work, not that the work was undone.
func Restock(ctx context.Context, c *lock.Client, db *sql.DB, sku string, n int) error {
	return c.Mutex("stock:"+sku).Do(ctx, func(ctx context.Context) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }() // it does nothing after a commit
		if _, err := tx.ExecContext(ctx, `UPDATE stock SET count = count + $1 WHERE sku = $2`, n, sku); err != nil {
			return err
		}
		return tx.Commit()
	})
}
