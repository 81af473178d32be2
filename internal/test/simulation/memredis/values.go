package memredis

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/resp"
)

var (
	null = resp.Value{}
	ok   = simple("OK")
)

func simple(text string) resp.Value        { return resp.Value{Kind: resp.Simple, Str: text} }
func failure(text string) resp.Value       { return resp.Value{Kind: resp.Failure, Str: text} }
func bulk(text string) resp.Value          { return resp.Value{Kind: resp.Bulk, Str: text} }
func array(elems ...resp.Value) resp.Value { return resp.Value{Kind: resp.Array, Elems: elems} }

func integer[N int | int64](n N) resp.Value { return resp.Value{Kind: resp.Integer, Int: int64(n)} }

func boolean(b bool) resp.Value {
	if b {
		return integer(1)
	}
	return integer(0)
}

func bulks(texts []string) resp.Value {
	list := array()
	for _, text := range texts {
		list.Elems = append(list.Elems, bulk(text))
	}
	return list
}

// refusal is the panic with which a command rejects an argument.
type refusal string

func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		panic(refusal("ERR value is not an integer or out of range"))
	}
	return n
}

func score(text string) float64 {
	f, err := strconv.ParseFloat(text, 64)
	if err != nil {
		panic(refusal("ERR value is not a valid float"))
	}
	return f
}

func formatFloat(f float64) string {
	if math.IsInf(f, 0) {
		return strings.TrimPrefix(strings.ToLower(fmt.Sprint(f)), "+")
	}
	return strconv.FormatFloat(f, 'g', 17, 64)
}

// AppendValue appends a reply in RESP2.
func AppendValue(dst []byte, v resp.Value) []byte {
	switch v.Kind {
	case resp.Simple:
		return append(dst, "+"+v.Str+"\r\n"...)
	case resp.Failure:
		return append(dst, "-"+v.Str+"\r\n"...)
	case resp.Integer:
		return append(strconv.AppendInt(append(dst, ':'), v.Int, 10), "\r\n"...)
	case resp.Bulk:
		return resp.AppendBulk(dst, v.Str)
	case resp.Array:
		dst = resp.AppendArray(dst, len(v.Elems))
		for _, elem := range v.Elems {
			dst = AppendValue(dst, elem)
		}
		return dst
	default:
		return append(dst, "$-1\r\n"...)
	}
}
