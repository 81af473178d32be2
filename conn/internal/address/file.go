package address

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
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
func (f File) Lines() (lines []string, _ error) {
	var data []byte
	file, err := os.Open(f.Path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxFile+1))
	}
	switch pathErr := new(fs.PathError); {
	case errors.As(err, &pathErr): // as every error of an os.File is
		return nil, fmt.Errorf("%s: %w", f.Setting, pathErr.Err)
	case len(data) > maxFile:
		return nil, errors.New(f.Setting + ": the file is too large")
	case slices.Contains(data, 0):
		return nil, errors.New(f.Setting + ": the file is UTF-16 or binary; save it as UTF-8 text")
	}
	for line := range strings.FieldsFuncSeq(string(data), func(r rune) bool { return r == '\r' || r == '\n' }) {
		if line = strings.TrimSpace(strings.TrimPrefix(line, "\ufeff")); line != "" {
			lines = append(lines, line)
		}
	}
	return lines, nil
}

// PEM returns the lines as one text, and parts blocks that cat has joined.
func (f File) PEM() ([]byte, error) {
	lines, err := f.Lines()
	return []byte(strings.ReplaceAll(strings.Join(lines, "\n"), "----------BEGIN", "-----\n-----BEGIN")), err
}
