package resp

import "strconv"

// AppendCommand appends a command: an array of bulk strings.
func AppendCommand(dst []byte, args ...string) []byte {
	dst = AppendArray(dst, len(args))
	for _, arg := range args {
		dst = AppendBulk(dst, arg)
	}
	return dst
}

// AppendArray appends the header of an array. The caller appends n elements.
func AppendArray(dst []byte, n int) []byte {
	return appendNumber(dst, '*', int64(n))
}

// AppendBulk appends one bulk string, made of parts joined together.
func AppendBulk(dst []byte, parts ...string) []byte {
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	dst = appendNumber(dst, '$', int64(size))
	for _, part := range parts {
		dst = append(dst, part...)
	}
	return append(dst, "\r\n"...)
}

// AppendBulkInt appends n as a bulk string, the form that commands take.
func AppendBulkInt(dst []byte, n int64) []byte {
	var digits [20]byte
	return AppendBulk(dst, string(strconv.AppendInt(digits[:0], n, 10)))
}

func appendNumber(dst []byte, prefix byte, n int64) []byte {
	return append(strconv.AppendInt(append(dst, prefix), n, 10), "\r\n"...)
}
