package address

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"unicode/utf8"
)

// maxFile is far more than any bundle of certificates.
const maxFile = 4 << 20

// File is a text file with a password, a key or certificates.
type File struct {
	Path string
	// Setting is the flag or parameter that gave the path. Errors have it in
	// place of the path, which could be the secret itself given by mistake.
	Setting string
}

// Lines returns the lines that are not blank, without the white space and the
// byte order marks that editors put around them.
func (f File) Lines() ([]string, error) {
	data, err := f.read()
	if err != nil {
		return nil, err
	}
	return f.split(data)
}

// PEM returns the lines as one text, and parts blocks that cat has joined.
func (f File) PEM() ([]byte, error) {
	data, err := f.read()
	if err != nil {
		return nil, err
	}
	const asn1Sequence = 0x30
	if !utf8.Valid(data) && data[0] == asn1Sequence {
		return nil, errors.New(f.Setting + ": the file is DER or PKCS #12; convert it to PEM with openssl x509, pkey or pkcs12")
	}
	lines, err := f.split(data)
	return []byte(strings.ReplaceAll(strings.Join(lines, "\n"), "----------BEGIN", "-----\n-----BEGIN")), err
}

func (f File) read() (data []byte, _ error) {
	file, err := os.Open(f.Path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxFile+1))
	}
	switch pathErr := new(fs.PathError); {
	case errors.As(err, &pathErr) && Stray(f.Path) != "":
		return nil, fmt.Errorf("%s: %w (the path %s)", f.Setting, pathErr.Err, Stray(f.Path))
	case errors.As(err, &pathErr): // as every error of an os.File is
		return nil, fmt.Errorf("%s: %w", f.Setting, pathErr.Err)
	case len(data) > maxFile:
		return nil, errors.New(f.Setting + ": the file is too large")
	}
	return data, nil
}

func (f File) split(data []byte) (lines []string, _ error) {
	if slices.Contains(data, 0) {
		return nil, errors.New(f.Setting + ": the file is UTF-16 or binary; save it as UTF-8 text")
	}
	for line := range strings.FieldsFuncSeq(string(data), func(r rune) bool { return r == '\r' || r == '\n' }) {
		if line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); line != "" {
			lines = append(lines, line)
		}
	}
	return lines, nil
}
