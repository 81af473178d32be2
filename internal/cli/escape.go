package cli

import (
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf16"
)

// Names, notes and holder IDs are whatever bytes a client stored. Nothing from a
// server reaches a terminal except through the functions here.

// word returns s as it is if it reads as one plain word, and else in quotes
// with Go's escapes.
func word(s string) string {
	quoted := strconv.Quote(s)
	if s == "" || strings.Contains(s, " ") || len(quoted) != len(s)+2 {
		return quoted
	}
	return s
}

// printable escapes what a terminal would act on or hide, and leaves the rest.
func printable(s string) string {
	var b strings.Builder
	for _, r := range strings.Split(s, "") {
		if quoted := strconv.Quote(r); r != `"` && r != `\` {
			r = quoted[1 : len(quoted)-1]
		}
		b.WriteString(r)
	}
	return b.String()
}

// outputJSON prints v, escaping also what package json lets through: DEL, the
// C1 controls, and invisible and direction-changing characters.
func outputJSON[T lockView | []lockView | report](v T) error {
	data, err := json.MarshalIndent(v, "", "  ")
	if err != nil {
		return err
	}
	return output(printableJSON(data))
}

// outputJSONLine is outputJSON on one line.
func outputJSONLine(v changeView) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	return output(printableJSON(data))
}

func printableJSON(data []byte) string {
	var b strings.Builder
	for _, r := range string(data) {
		if r == '\n' || strconv.IsPrint(r) {
			b.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&b, `\u%04x`, unit)
		}
	}
	return b.String() + "\n"
}
