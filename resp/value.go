// Package resp turns RESP2 bytes into values and back.
//
// A [Reader] trusts nothing it reads: lengths and nesting are checked against
// fixed limits before anything is allocated, and memory grows with the bytes
// that arrive, not with the lengths they claim. After any error the stream's
// framing is unknown, so its connection must be dropped.
//
// The package knows no sockets, and nothing in it is safe for concurrent use.
package resp

// Kind is the type of a [Value].
type Kind uint8

// The RESP2 types. Both null forms read as Null.
const (
	Null    Kind = iota
	Simple       // Str
	Failure      // Str
	Integer      // Int
	Bulk         // Str
	Array        // Elems
)

// Value is one reply. Its Kind says which other field is set.
type Value struct {
	Kind  Kind
	Int   int64
	Str   string
	Elems []Value
}

// Err returns the reply as an [Error] if it is a Failure, and nil otherwise.
func (v Value) Err() error {
	if v.Kind != Failure {
		return nil
	}
	return Error(v.Str)
}

// At returns element i of an Array, or Null if there is none, so that a reply
// of the wrong shape cannot cause a panic.
func (v Value) At(i int) Value {
	if i >= len(v.Elems) {
		return Value{}
	}
	return v.Elems[i]
}

// Field returns the value for name in an Array of alternating names and
// values, or Null if there is none.
func (v Value) Field(name string) Value {
	for i := 0; i < len(v.Elems); i += 2 {
		if v.Elems[i].Str == name {
			return v.At(i + 1)
		}
	}
	return Value{}
}

// Error is the text of an error reply.
type Error string

func (e Error) Error() string { return string(e) }
