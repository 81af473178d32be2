package cli

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/conn"
)

func TestResolveURL(t *testing.T) {
	for _, tc := range []struct{ flag, holdfastURL, redisURL, want string }{
		{"flag", "ours", "theirs", "flag"},
		{"", "ours\r\n", "theirs", "ours"},
		{"", " ", "theirs", "theirs"},
		{"", "", "", "redis://localhost:6379"},
	} {
		t.Setenv("HOLDFAST_URL", tc.holdfastURL)
		t.Setenv("REDIS_URL", tc.redisURL)
		if got := (&server{url: tc.flag}).resolveURL(); got != tc.want {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}

func TestReadPassword(t *testing.T) {
	const password = "pä ss#@/%"
	read := func(content string) (string, error) {
		path := filepath.Join(t.TempDir(), "password")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return readPassword(conn.File{Path: path})
	}
	for _, form := range []string{"P", "P\n", "P\r\n", "P\r", "\uFEFFP\r\n", "\nP\n\n", " P \t\n"} {
		if got, err := read(strings.Replace(form, "P", password, 1)); got != password || err != nil {
			t.Errorf("%q: got %q, %v", form, got, err)
		}
	}
	for content, want := range map[string]string{
		"\uFEFF\r\n":           "empty",
		"user\n" + password:    "several lines",
		"\xff\xfep\x00w\x00\n": "UTF-16",
	} {
		if _, err := read(content); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), password) {
			t.Errorf("%q: got error %v, want %q", content, err, want)
		}
	}
}
