package resp

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
)

// Limits on one reply.
const (
	MaxLine  = 16 << 10 // bytes in a simple string, an error or a header
	MaxBulk  = 16 << 20 // bytes in a bulk string
	MaxArray = 1 << 20  // elements in an array
	MaxDepth = 8        // arrays within arrays
	MaxReply = 64 << 20 // bytes in all, counting valueSize for each value

	valueSize = 64
)

// ErrProtocol means that the input is not RESP2, or is past a limit.
var ErrProtocol = errors.New("resp: protocol error")

// Reader reads values from a stream.
type Reader struct {
	in   *bufio.Reader
	room int // what is left of MaxReply for the reply being read
}

// NewReader returns a Reader that buffers r.
func NewReader(r io.Reader) *Reader {
	return &Reader{in: bufio.NewReaderSize(r, MaxLine)}
}

// Await blocks until the next value has begun to arrive. It consumes nothing,
// so it alone may be called again after a timeout.
func (r *Reader) Await() error {
	_, err := r.in.Peek(1)
	return err
}

// Buffered reports whether bytes have arrived that no Read has consumed.
func (r *Reader) Buffered() bool { return r.in.Buffered() > 0 }

// Read returns the next value. An error reply is a value, not an error.
func (r *Reader) Read() (Value, error) {
	r.room = MaxReply
	return r.value(0)
}

func (r *Reader) value(depth int) (Value, error) {
	// The type is judged first, so that a peer that speaks another protocol is
	// refused without waiting for the end of a line.
	prefix, err := r.in.ReadByte()
	if err != nil {
		return Value{}, err
	}
	if strings.IndexByte("+-:$*", prefix) < 0 {
		return Value{}, fmt.Errorf("%w: a reply cannot start with %q", ErrProtocol, prefix)
	}
	line, err := r.line()
	if err != nil {
		return Value{}, err
	}
	switch prefix {
	case '+':
		return Value{Kind: Simple, Str: string(line)}, nil
	case '-':
		return Value{Kind: Failure, Str: string(line)}, nil
	}

	n, err := strconv.ParseInt(string(line), 10, 64)
	switch {
	case err != nil:
		return Value{}, fmt.Errorf("%w: malformed number", ErrProtocol)
	case prefix == ':':
		return Value{Kind: Integer, Int: n}, nil
	case n == -1:
		return Value{}, nil
	case prefix == '$':
		return r.bulk(n)
	default:
		return r.array(n, depth)
	}
}

// line returns the rest of the line, which is valid until the next read.
func (r *Reader) line() ([]byte, error) {
	line, err := r.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return nil, fmt.Errorf("%w: line longer than %d bytes", ErrProtocol, MaxLine)
	}
	if err != nil {
		return nil, err
	}
	line, ok := bytes.CutSuffix(line, []byte("\r\n"))
	if !ok {
		return nil, fmt.Errorf("%w: line does not end in CR LF", ErrProtocol)
	}
	return line, r.spend(valueSize + len(line))
}

func (r *Reader) bulk(n int64) (Value, error) {
	if n < 0 || n > MaxBulk {
		return Value{}, fmt.Errorf("%w: bulk length %d is outside 0 to %d", ErrProtocol, n, MaxBulk)
	}
	if err := r.spend(int(n)); err != nil {
		return Value{}, err
	}
	var text strings.Builder
	if _, err := io.CopyN(&text, r.in, n+2); err != nil {
		return Value{}, err
	}
	s, ok := strings.CutSuffix(text.String(), "\r\n")
	if !ok {
		return Value{}, fmt.Errorf("%w: bulk string longer than its length", ErrProtocol)
	}
	return Value{Kind: Bulk, Str: s}, nil
}

func (r *Reader) array(n int64, depth int) (Value, error) {
	if n < 0 || n > MaxArray {
		return Value{}, fmt.Errorf("%w: array length %d is outside 0 to %d", ErrProtocol, n, MaxArray)
	}
	if depth == MaxDepth {
		return Value{}, fmt.Errorf("%w: arrays nested deeper than %d", ErrProtocol, MaxDepth)
	}
	// An element takes three bytes or more, so what has arrived bounds the guess.
	elems := make([]Value, 0, min(int(n), r.in.Buffered()/3))
	for range n {
		v, err := r.value(depth + 1)
		if err != nil {
			return Value{}, err
		}
		elems = append(elems, v)
	}
	return Value{Kind: Array, Elems: elems}, nil
}

func (r *Reader) spend(n int) error {
	if r.room -= n; r.room < 0 {
		return fmt.Errorf("%w: reply larger than %d bytes", ErrProtocol, MaxReply)
	}
	return nil
}
