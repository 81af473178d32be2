package fuzz

import (
	"bytes"
	"errors"
	"io"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/holdfast/holdfast/internal/test/simulation/memredis"
	"github.com/holdfast/holdfast/resp"
)

// streams seeds the targets that read: what servers send, what other protocols
// send, and lengths that promise more than arrives.
var streams = []string{
	"+OK\r\n",
	"-NOSCRIPT No matching script. Please use EVAL.\r\n",
	"-MOVED 3999 127.0.0.1:6381\r\n",
	":0\r\n:-9223372036854775808\r\n:9223372036854775808\r\n",
	"$0\r\n\r\n$-1\r\n*-1\r\n*0\r\n",
	"$4\r\n\r\n\r\n\r\n",
	"*3\r\n$7\r\nmessage\r\n$26\r\nredisson_lock__channel:{a}\r\n$1\r\n0\r\n",
	"*2\r\n*2\r\n:1\r\n:1798761600000000\r\n-WRONGTYPE Operation against a key\r\n",
	"+a\rb\r\n+c\n",
	"$3\r\nabcd\r\n",
	"$-2\r\n",
	"%1\r\n+a\r\n:1\r\n",
	"HTTP/1.1 400 Bad Request\r\n\r\n",
	"\x15\x03\x03\x00\x02\x02\x46",
	"$" + strconv.Itoa(resp.MaxBulk) + "\r\nabc",
	strings.Repeat("*"+strconv.Itoa(resp.MaxArray)+"\r\n", resp.MaxDepth) + ":1\r\n",
	strings.Repeat("*1\r\n", resp.MaxDepth+1) + ":1\r\n",
}

// readAll returns the values in a stream and the error that ended it.
func readAll(in io.Reader) ([]resp.Value, error) {
	var values []resp.Value
	for r := resp.NewReader(in); ; {
		v, err := r.Read()
		if err != nil {
			return values, err
		}
		values = append(values, v)
	}
}

// FuzzRead checks that any stream ends in one of the two expected errors, and
// costs memory in proportion to its size, whatever lengths it claims.
func FuzzRead(f *testing.F) {
	const (
		fixed   = 256 << 10 // the Reader's buffer, and the fuzzing engine's own work
		perByte = 512       // a Value for every three bytes, at each depth and as slices grow
	)
	for _, stream := range streams {
		f.Add([]byte(stream))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		_, err := readAll(bytes.NewReader(stream))
		runtime.ReadMemStats(&after)

		if !errors.Is(err, io.EOF) && !errors.Is(err, resp.ErrProtocol) {
			t.Errorf("the stream ended with %v, want EOF or a protocol error", err)
		}
		used, limit := after.TotalAlloc-before.TotalAlloc, uint64(fixed+perByte*len(stream))
		if used > limit {
			t.Errorf("reading %d bytes allocated %d, want at most %d", len(stream), used, limit)
		}
	})
}

// FuzzRoundTrip checks that whatever can be read can be written and read again.
func FuzzRoundTrip(f *testing.F) {
	for _, stream := range streams {
		f.Add([]byte(stream))
	}
	f.Fuzz(func(t *testing.T, stream []byte) {
		want, _ := readAll(bytes.NewReader(stream))
		var written []byte
		for _, v := range want {
			written = memredis.AppendValue(written, v)
		}
		got, err := readAll(bytes.NewReader(written))
		if !errors.Is(err, io.EOF) {
			t.Errorf("reading %q back: %v", written, err)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("values changed on the way (-first +second):\n%s", diff)
		}
	})
}

// FuzzSplit checks that it makes no difference how the network splits a stream.
func FuzzSplit(f *testing.F) {
	for _, stream := range streams {
		f.Add([]byte(stream), []byte{0})
		f.Add([]byte(stream), []byte{2, 0, 6})
	}
	f.Fuzz(func(t *testing.T, stream, sizes []byte) {
		if len(sizes) == 0 {
			t.Skip("no split to try")
		}
		var packets []io.Reader
		for rest := stream; len(rest) > 0; {
			n := min(int(sizes[len(packets)%len(sizes)])+1, len(rest))
			packets, rest = append(packets, bytes.NewReader(rest[:n])), rest[n:]
		}

		want, wantErr := readAll(bytes.NewReader(stream))
		got, gotErr := readAll(io.MultiReader(packets...))
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("values differ (-whole +split):\n%s", diff)
		}
		if gotErr.Error() != wantErr.Error() {
			t.Errorf("split, the stream ended with %q; whole, with %q", gotErr, wantErr)
		}
	})
}

// FuzzCommand checks that no argument can escape its place in a command.
func FuzzCommand(f *testing.F) {
	f.Add("orders:42", "30000")
	f.Add("", "\x00\xff")
	f.Add("a\r\n*1\r\n$4\r\nPING\r\n", "\r\n")
	f.Fuzz(func(t *testing.T, key, value string) {
		got, err := readAll(bytes.NewReader(resp.AppendCommand(nil, key, value)))
		if !errors.Is(err, io.EOF) {
			t.Errorf("reading the command back: %v", err)
		}
		want := []resp.Value{{Kind: resp.Array, Elems: []resp.Value{
			{Kind: resp.Bulk, Str: key},
			{Kind: resp.Bulk, Str: value},
		}}}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("the command changed on the way (-written +read):\n%s", diff)
		}
	})
}
