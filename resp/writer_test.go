package resp_test

import (
	"testing"

	"github.com/holdfast/holdfast/resp"
)

func TestCommandsAreAppendedPieceByPiece(t *testing.T) {
	wire := resp.AppendCommand(nil, "GET", "a b\r\n")
	wire = resp.AppendArray(wire, 3)
	wire = resp.AppendBulk(wire, "queue:{", "a", "}")
	wire = resp.AppendBulk(wire)
	wire = resp.AppendBulkInt(wire, -1<<63)

	const want = "*2\r\n$3\r\nGET\r\n$5\r\na b\r\n\r\n" +
		"*3\r\n$9\r\nqueue:{a}\r\n$0\r\n\r\n$20\r\n-9223372036854775808\r\n"
	if string(wire) != want {
		t.Errorf("got  %q\nwant %q", wire, want)
	}
}
