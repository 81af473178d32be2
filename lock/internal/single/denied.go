package single

import (
	"errors"
	"fmt"
	"strings"

	"github.com/holdfast/holdfast/conn"
)

// deniedKey is an ACL's refusal of a key. Redis does not say which key it was, and
// it is seldom the lock's own.
type deniedKey struct {
	refusal error
	lock    string
}

func (e *deniedKey) Error() string {
	tagged := e.lock
	if !strings.Contains(tagged, "{") {
		tagged = "{" + tagged + "}"
	}
	return fmt.Sprintf("%v (the ACL must allow the lock's key and those beside it: ~%.200s ~%.200[3]s:* ~redisson_*:%.200[3]s ~holdfast_*:%.200[3]s ~holdfast_leases:*)",
		e.refusal, e.lock, tagged)
}

func (e *deniedKey) Unwrap() error { return e.refusal }

// withPatterns adds the key patterns that a lock needs to an ACL's refusal of a key.
func withPatterns(err error, lock string) error {
	if conn.Code(err) != "NOPERM" || !strings.Contains(err.Error(), " key") || errors.As(err, new(*deniedKey)) {
		return err
	}
	return &deniedKey{err, lock}
}
