//go:build !holdfast_notls

package cli

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/holdfast/holdfast/conn"
	"github.com/holdfast/holdfast/internal/test/redistest"
)

func TestPEMFilesAsPeopleSaveThem(t *testing.T) {
	ca := redistest.NewCA(t)
	read := func(path string) string {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		return string(data)
	}
	file := func(text string) conn.File {
		path := filepath.Join(t.TempDir(), "file.pem")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		return conn.File{Path: path, Setting: "--flag"}
	}
	authority, cert, key := read(ca.CAFile), read(ca.CertFile), read(ca.KeyFile)
	for form, save := range map[string]func(string) string{
		"Windows":          func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		"CR":               func(s string) string { return strings.ReplaceAll(s, "\n", "\r") },
		"pasted from YAML": func(s string) string { return "    " + strings.ReplaceAll(s, "\n", " \n    ") },
		"no last newline":  strings.TrimSpace,
		"with a title":     func(s string) string { return "subject=CN = redis\n" + s },
	} {
		config, err := tlsConfig(conn.TLSOptions{CA: file(save(authority)), Cert: file(save(cert) + save(key))})
		if err != nil {
			t.Fatalf("%s: %v", form, err)
		}
		got, _ := config.GetClientCertificate(nil)
		if !config.RootCAs.Equal(ca.Pool) || !bytes.Equal(got.Leaf.Raw, ca.Certificate.Leaf.Raw) {
			t.Errorf("%s: other certificates were read", form)
		}
	}
	for cause, options := range map[string]conn.TLSOptions{
		"no PEM certificate": {CA: file(key)},
		"UTF-16 or binary":   {CA: file("\xff\xfe-\x00-\x00")},
		"no such file":       {CA: conn.File{Path: filepath.Join(t.TempDir(), "secret"), Setting: "--flag"}},
		"is a directory":     {CA: conn.File{Path: t.TempDir(), Setting: "--flag"}},
		"passphrase":         {Cert: file(cert), Key: file(strings.ReplaceAll(cert, "CERTIFICATE", "ENCRYPTED PRIVATE KEY"))},
		"does not match":     {Cert: file(cert), Key: file(read(redistest.NewCA(t).KeyFile))},
	} {
		_, err := tlsConfig(options)
		if err == nil || !strings.Contains(err.Error(), cause) || !strings.HasPrefix(err.Error(), "--flag") || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, cause)
		}
	}
}
