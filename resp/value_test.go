package resp_test

import (
	"errors"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/resp"
)

func TestOnlyAFailureIsAnError(t *testing.T) {
	if err := bulk("ERR no").Err(); err != nil {
		t.Errorf("a string gave the error %v", err)
	}
	err := resp.Value{Kind: resp.Failure, Str: "ERR no"}.Err()
	if !errors.Is(err, resp.Error("ERR no")) || err.Error() != "ERR no" {
		t.Errorf("a failure gave %#v", err)
	}
}

func TestLookupsGiveNullForAReplyOfTheWrongShape(t *testing.T) {
	pairs := array(bulk("role"), bulk("port"), bulk("port"), integer(6379), bulk("odd"))
	for _, tc := range []struct {
		name      string
		got, want resp.Value
	}{
		{"last element", pairs.At(4), bulk("odd")},
		{"past the end", pairs.At(5), resp.Value{}},
		{"element of an integer", integer(1).At(0), resp.Value{}},
		{"field named like an earlier value", pairs.Field("port"), integer(6379)},
		{"missing field", pairs.Field("host"), resp.Value{}},
		{"field with no value", pairs.Field("odd"), resp.Value{}},
	} {
		if diff := cmp.Diff(tc.want, tc.got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", tc.name, diff)
		}
	}
}
