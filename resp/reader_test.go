package resp_test

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/resp"
)

func integer(n int64) resp.Value { return resp.Value{Kind: resp.Integer, Int: n} }
func bulk(s string) resp.Value   { return resp.Value{Kind: resp.Bulk, Str: s} }

func array(elems ...resp.Value) resp.Value {
	return resp.Value{Kind: resp.Array, Elems: append([]resp.Value{}, elems...)}
}

func read(wire string) (resp.Value, error) {
	return resp.NewReader(strings.NewReader(wire)).Read()
}

// forms pairs each type of value with the bytes that stand for it.
var forms = []struct {
	name  string
	wire  string
	value resp.Value
}{
	{"simple string", "+OK\r\n", resp.Value{Kind: resp.Simple, Str: "OK"}},
	{"error", "-ERR no\r\n", resp.Value{Kind: resp.Failure, Str: "ERR no"}},
	{"largest integer", ":9223372036854775807\r\n", integer(1<<63 - 1)},
	{"smallest integer", ":-9223372036854775808\r\n", integer(-1 << 63)},
	{"minus one is not null", ":-1\r\n", integer(-1)},
	{"binary string", "$4\r\n\x00\r\n\xff\r\n", bulk("\x00\r\n\xff")},
	{"empty string", "$0\r\n\r\n", bulk("")},
	{"null", "$-1\r\n", resp.Value{}},
	{"empty array", "*0\r\n", array()},
	{"nested array", "*3\r\n:1\r\n*1\r\n$1\r\na\r\n$-1\r\n", array(integer(1), array(bulk("a")), resp.Value{})},
}

func TestRead(t *testing.T) {
	for _, form := range forms {
		t.Run(form.name, func(t *testing.T) {
			got, err := read(form.wire)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(form.value, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestNullArrayReadsAsNull(t *testing.T) {
	if got, err := read("*-1\r\n"); err != nil || got.Kind != resp.Null {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestReplyCutShortIsNeverAValue(t *testing.T) {
	for _, form := range forms {
		for n := range len(form.wire) {
			if got, err := read(form.wire[:n]); !errors.Is(err, io.EOF) {
				t.Errorf("%q gave %+v, %v; want EOF", form.wire[:n], got, err)
			}
		}
	}
}

func TestMalformedReply(t *testing.T) {
	for _, tc := range []struct{ name, wire, want string }{
		{"HTTP, before its line ends", "HTTP/1.1 400", "cannot start with 'H'"},
		{"RESP3", "%1\r\n+a\r\n:1\r\n", "cannot start with '%'"},
		{"bare line feed", "+OK\n", "does not end in CR LF"},
		{"no digits", ":\r\n", "malformed number"},
		{"integer overflow", ":9223372036854775808\r\n", "malformed number"},
		{"negative string length", "$-2\r\n", "bulk length -2"},
		{"negative array length", "*-2\r\n", "array length -2"},
		{"length that wraps in 32 bits", "$4294967297\r\na\r\n", "bulk length 4294967297"},
		{"string past its length", "$1\r\nab\r\n", "longer than its length"},
		{"bad element", "*2\r\n:1\r\n?\r\n", "cannot start with '?'"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			wantRefusal(t, tc.wire, tc.want)
		})
	}
}

func wantRefusal(t *testing.T, wire, cause string) {
	t.Helper()
	if _, err := read(wire); !errors.Is(err, resp.ErrProtocol) || !strings.Contains(err.Error(), cause) {
		t.Errorf("got %v, want a protocol error that says %q", err, cause)
	}
}

func bulkOf(size int) string {
	return fmt.Sprintf("$%d\r\n%s\r\n", size, strings.Repeat("x", size))
}

func arrayOf(n int, elem string) string {
	return fmt.Sprintf("*%d\r\n%s", n, strings.Repeat(elem, n))
}

// Where a header shows that a limit is passed, the header alone is refused.
func TestLimits(t *testing.T) {
	line := func(size int) string { return "+" + strings.Repeat("x", size-len("\r\n")) + "\r\n" }
	nested := func(depth int) string { return strings.Repeat("*1\r\n", depth) }
	longest := bulkOf(resp.MaxBulk)

	for _, tc := range []struct{ name, within, past, want string }{
		{"line", line(resp.MaxLine), line(resp.MaxLine + 1), "line longer than"},
		{"bulk", longest, fmt.Sprintf("$%d\r\n", resp.MaxBulk+1), "bulk length"},
		{"array", arrayOf(resp.MaxArray/2, ":1\r\n"), fmt.Sprintf("*%d\r\n", resp.MaxArray+1), "array length"},
		{"depth", nested(resp.MaxDepth) + ":1\r\n", nested(resp.MaxDepth + 1), "nested deeper than"},
		{"reply", arrayOf(3, longest), arrayOf(4, longest), "reply larger than"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			if _, err := read(tc.within); err != nil {
				t.Errorf("within the limit: %v", err)
			}
			wantRefusal(t, tc.past, tc.want)
		})
	}
}

func TestEmptyValuesCountTowardsTheReplyLimit(t *testing.T) {
	wantRefusal(t, arrayOf(1100, arrayOf(1000, "+\r\n")), "reply larger than")
}

func TestReplyLimitStartsAgainWithEachReply(t *testing.T) {
	const replies = resp.MaxReply/resp.MaxBulk + 1
	r := resp.NewReader(strings.NewReader(strings.Repeat(bulkOf(resp.MaxBulk), replies)))
	for i := range replies {
		if _, err := r.Read(); err != nil {
			t.Fatalf("reply %d: %v", i, err)
		}
	}
}

func TestAwaitConsumesNothingAndOutlivesATimeout(t *testing.T) {
	// The second read of the stream times out, between the two replies.
	r := resp.NewReader(iotest.TimeoutReader(io.MultiReader(strings.NewReader(":1\r\n"), strings.NewReader(":2\r\n"))))
	next := func(want int64) {
		t.Helper()
		if err := r.Await(); err != nil || !r.Buffered() {
			t.Fatalf("Await() = %v, Buffered() = %t", err, r.Buffered())
		}
		if v, err := r.Read(); err != nil || v.Int != want || r.Buffered() {
			t.Fatalf("Read() = %+v, %v, Buffered() = %t; want %d and nothing left", v, err, r.Buffered(), want)
		}
	}

	next(1)
	if err := r.Await(); !errors.Is(err, iotest.ErrTimeout) {
		t.Fatalf("Await() = %v, want the timeout", err)
	}
	next(2)
}
