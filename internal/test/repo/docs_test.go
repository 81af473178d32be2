package repo

import (
	"encoding/json"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/manual"
)

var (
	link        = regexp.MustCompile(`\]\(([^)\s]+)[^)]*\)`)
	notInSlug   = regexp.MustCompile(`[^\pL\pN _-]`)
	commandLine = regexp.MustCompile(`(?m)^\s*(\$|go|holdfast|redis-cli) `)
)

func TestRelativeLinksResolve(t *testing.T) {
	for _, page := range manual.Pages(t, root) {
		t.Run(page.Path, func(t *testing.T) {
			for _, match := range link.FindAllStringSubmatch(page.Prose(), -1) {
				file, anchor, _ := strings.Cut(match[1], "#")
				if strings.Contains(file, ":") {
					continue
				}
				target := page.Path
				if file != "" {
					target = path.Join(path.Dir(page.Path), file)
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
	for _, heading := range manual.Read(t, root, page).Headings() {
		slug := notInSlug.ReplaceAllString(strings.ToLower(heading), "")
		slugs = append(slugs, strings.ReplaceAll(slug, " ", "-"))
	}
	return slugs
}

// Package manual says what runs each language.
func TestNoBlockEscapesBeingRun(t *testing.T) {
	for _, page := range manual.Pages(t, root) {
		for _, b := range page.Blocks() {
			switch {
			case !slices.Contains(manual.Languages, b.Language):
				t.Errorf("%s:%d: the language is %q, and must be one of %q", page.Path, b.Line, b.Language, manual.Languages)
			case b.Language == "text" && commandLine.MatchString(b.Text):
				t.Errorf("%s:%d: a command line belongs in an sh or console block", page.Path, b.Line)
			case b.Language == "json" && !json.Valid([]byte(b.Text)):
				t.Errorf("%s:%d: this is not JSON", page.Path, b.Line)
			case b.Language == "acl" && page.Path != "docs/access.md":
				t.Errorf("%s:%d: only the rules in docs/access.md are tested", page.Path, b.Line)
			}
		}
	}
}

func TestURLsAndParametersOfTheSettingsParse(t *testing.T) {
	isURL, isParameter := regexp.MustCompile(`^\S+(://.|:63)`), regexp.MustCompile(`^\w+=.`)
	parsed := 0
	for _, code := range manual.Read(t, root, "docs/settings.md").Inline() {
		if isParameter.MatchString(code) {
			code = "redis+sentinel://host/name?" + code
		}
		if isURL.MatchString(code) {
			parsed++
			if _, err := conn.ParseURL(code); err != nil {
				t.Errorf("%s: %v", code, err)
			}
		}
	}
	if parsed == 0 {
		t.Error("the page has no URL")
	}
}
