// Package manual reads the code out of the README, the changelog and docs/, so that
// tests can run it. A block's language says what runs it:
//
//	go           internal/peers/recipes calls its functions on a real Redis
//	sql          internal/peers/recipes runs it on SQLite
//	sh, console  internal/peers/shipping runs it; in a console, only the lines after "$ "
//	ini, yaml    internal/peers/shipping runs its holdfast command line
//	acl          the tests of lock's access rules give it to a real Redis
//	json, text   nothing, since it is output or a layout
//
// A block names a server only as localhost:6379 or redis.internal:6379.
package manual

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// Languages are those that the package comment lists.
var Languages = []string{"go", "sql", "sh", "console", "ini", "yaml", "acl", "json", "text"}

var (
	fenced     = regexp.MustCompile("(?ms)^[ \t]*```(\\w*)[^\n]*\n(.*?)^[ \t]*```")
	inlineCode = regexp.MustCompile("`([^`\n]*)`")
	heading    = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	server     = regexp.MustCompile(`(?i)\b(?:redis|valkey)[\w+-]*://(?:[^\s@/]*@)?([^\s/?"']*)`)
)

// A Page is one Markdown file.
type Page struct {
	Path string // from the root of the repository
	text string
}

// A Block is one fenced block of code.
type Block struct {
	Language, Text string
	Heading        string // the last before it
	Line           int    // of its first line of code
}

// Pages returns every page of the repository at root.
func Pages(t testing.TB, root string) (pages []Page) {
	t.Helper()
	docs, err := filepath.Glob(filepath.Join(root, "docs", "*.md"))
	if err != nil || len(docs) == 0 {
		t.Fatalf("no pages in %s: %v", root, err)
	}
	for _, name := range docs {
		pages = append(pages, Read(t, root, "docs/"+filepath.Base(name)))
	}
	return append(pages, Read(t, root, "README.md"), Read(t, root, "CHANGELOG.md"))
}

// Read returns one page.
func Read(t testing.TB, root, path string) Page {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(root, path))
	if err != nil {
		t.Fatal(err)
	}
	return Page{path, string(text)}
}

// Blocks returns the page's blocks in order.
func (p Page) Blocks() (blocks []Block) {
	for _, at := range fenced.FindAllStringSubmatchIndex(p.text, -1) {
		before := Page{text: p.text[:at[0]]}
		b := Block{Language: p.text[at[2]:at[3]], Text: p.text[at[4]:at[5]], Line: 2 + strings.Count(before.text, "\n")}
		if headings := before.Headings(); len(headings) > 0 {
			b.Heading = headings[len(headings)-1]
		}
		blocks = append(blocks, b)
	}
	return blocks
}

func (p Page) withoutBlocks() string { return fenced.ReplaceAllString(p.text, "") }

// Prose returns the page without any of its code.
func (p Page) Prose() string { return inlineCode.ReplaceAllString(p.withoutBlocks(), "") }

// Headings returns the text of each heading.
func (p Page) Headings() []string { return captures(heading, p.withoutBlocks()) }

// Inline returns each piece of code that is inside a sentence or a table.
func (p Page) Inline() []string { return captures(inlineCode, p.withoutBlocks()) }

func captures(pattern *regexp.Regexp, text string) (list []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		list = append(list, match[1])
	}
	return list
}

// AimedAt returns code with addr in place of each server. It fails t if the code
// would reach any other.
func AimedAt(t testing.TB, addr, code string) string {
	t.Helper()
	code = strings.NewReplacer("localhost:6379", addr, "redis.internal:6379", addr).Replace(code)
	for _, host := range captures(server, code) {
		if host != addr {
			t.Fatalf("write localhost:6379 or redis.internal:6379 in place of %q", host)
		}
	}
	return code
}
