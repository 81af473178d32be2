package repo

import (
	"errors"
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"
)

var (
	fenced     = regexp.MustCompile("(?ms)^[ \t]*```(\\w*)[^\n]*\n(.*?)^[ \t]*```")
	inlineCode = regexp.MustCompile("`[^`\n]*`")
	link       = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	heading    = regexp.MustCompile(`(?m)^#+ +(.*)$`)
	notInSlug  = regexp.MustCompile(`[^\pL\pN _-]`)
	wholeFile  = regexp.MustCompile(`(?m)^package \w+`)
	qualifier  = regexp.MustCompile(`\b([a-z]\w*)\.[A-Z]`)
)

func pages(t *testing.T) []string {
	return append(files(t, "docs", ".md"), "README.md", "CHANGELOG.md")
}

// prose returns a page without its code blocks.
func prose(t *testing.T, page string) string {
	return fenced.ReplaceAllString(read(t, page), "")
}

func TestRelativeLinksResolve(t *testing.T) {
	for _, page := range pages(t) {
		t.Run(page, func(t *testing.T) {
			for _, match := range link.FindAllStringSubmatch(inlineCode.ReplaceAllString(prose(t, page), ""), -1) {
				file, anchor, _ := strings.Cut(match[1], "#")
				if strings.Contains(file, ":") {
					continue
				}
				target := page
				if file != "" {
					target = path.Join(path.Dir(page), file)
				}
				if _, err := fs.Stat(repo, target); err != nil {
					t.Errorf("link to %s: %v", match[1], err)
				} else if anchor != "" && path.Ext(target) == ".md" && !slices.Contains(anchors(t, target), anchor) {
					t.Errorf("link to %s: %s has no such heading", match[1], target)
				}
			}
		})
	}
}

// anchors returns the anchor of each heading, as git hosts spell it.
func anchors(t *testing.T, page string) (slugs []string) {
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		slug := notInSlug.ReplaceAllString(strings.ToLower(match[1]), "")
		slugs = append(slugs, strings.ReplaceAll(slug, " ", "-"))
	}
	return slugs
}

// A Go block is either a whole file, or declarations that leave out their
// imports of the standard library and of holdfast. One that is marked "external"
// needs other modules or blocks, and is left to internal/peers/recipes.
func TestGoBlocksCompile(t *testing.T) {
	if testing.Short() {
		t.Skip("compiles whatever the manual imports")
	}
	c := newChecker(t)
	blocks := 0
	for _, page := range pages(t) {
		t.Run(page, func(t *testing.T) {
			text := read(t, page)
			for _, at := range fenced.FindAllStringSubmatchIndex(text, -1) {
				if text[at[2]:at[3]] != "go" || strings.HasPrefix(text[at[3]:], " external") {
					continue
				}
				blocks++
				origin := fmt.Sprintf("//line %s:%d:1\n", page, 1+strings.Count(text[:at[4]], "\n"))
				if err := c.check(origin + text[at[4]:at[5]]); err != nil {
					t.Error(err)
				}
			}
		})
	}
	t.Logf("checked %d blocks", blocks)
}

func TestCheckerTellsGoodBlocksFromBad(t *testing.T) {
	c := newChecker(t)
	for block, good := range map[string]bool{
		"var _ = lock.Lease(time.Second)":                        true,
		"func f(url *net.TCPAddr) int { return url.Port }":       true,
		"import \"time\"\nvar _ = lock.Lease(time.Second)":       true,
		"var _ = lock.NoSuchOption()":                            false,
		"func f() { unused := 1 }":                               false,
		"x := 1":                                                 false,
		"package main\nvar _ = time.Second":                      false,
		"package main\nimport \"time\"\nfunc main() { print() }": false,
	} {
		if err := c.check(block); (err == nil) != good {
			t.Errorf("%q: got %v", block, err)
		}
	}
}

// A checker type-checks blocks against the packages as they are now.
type checker struct {
	fset     *token.FileSet
	importer types.Importer
	packages map[string]string // import path by name
}

func newChecker(t *testing.T) checker {
	c := checker{fset: token.NewFileSet(), packages: map[string]string{}}
	c.importer = importer.ForCompiler(c.fset, "gc", func(path string) (io.ReadCloser, error) {
		return os.Open(goList(t, "-e", "-export", "-f={{.Export}}", path)[0])
	})
	// Of packages with one name, the last listed wins: math/rand/v2, text/template.
	for _, line := range goList(t, "-f={{.Name}} {{.ImportPath}}", "std", "./resp", "./conn", "./watchdog", "./lock", "./"+locktest) {
		if name, path, _ := strings.Cut(line, " "); !strings.Contains(path, "internal") && !strings.HasPrefix(path, "vendor") {
			c.packages[name] = path
		}
	}
	return c
}

func (c checker) check(block string) error {
	header := ""
	if !wholeFile.MatchString(block) {
		header = c.header(block)
	}
	file, err := parser.ParseFile(c.fset, "", header+block, 0)
	if err != nil {
		return err
	}
	var errs []error
	config := types.Config{Importer: c.importer, GoVersion: "go1.25", Error: func(err error) {
		// The header may import a package that was really a variable's name.
		var e types.Error
		if !errors.As(err, &e) || !e.Soft || e.Pos >= file.FileStart+token.Pos(len(header)) {
			errs = append(errs, err)
		}
	}}
	_, _ = config.Check("block", c.fset, []*ast.File{file}, nil) // errs has them all
	return errors.Join(errs...)
}

// header returns the package clause and the imports that a block leaves out.
func (c checker) header(block string) string {
	header := "package block\n"
	for _, match := range qualifier.FindAllStringSubmatch(block, -1) {
		name := match[1]
		imported := regexp.MustCompile(`(?m)^\s*(import )?"(\S*/)?` + name + `(/v\d+)?"$`)
		if path, ok := c.packages[name]; ok && !imported.MatchString(header+block) {
			header += fmt.Sprintf("import %q\n", path)
		}
	}
	return header
}
