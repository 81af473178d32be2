package redisson

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

//go:embed Peer.java pom.xml
var sources embed.FS

// Available reports which of the programs that [Config.Start] runs is missing.
func Available() error {
	for _, program := range []string{"java", "javac", "mvn"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("redisson: a JDK (17 or later) and Maven are needed: %w", err)
		}
	}
	return nil
}

// build compiles Peer.java against one release of Redisson and returns its
// class path. The result is kept in the user's cache, under a name that changes
// with the sources.
func build(ctx context.Context, version string) (classPath string, err error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	digest, err := sourceDigest()
	if err != nil {
		return "", err
	}
	dir := filepath.Join(cache, "holdfast", "redisson-"+version+"-"+digest)
	if !exists(dir) {
		err = compile(ctx, version, dir)
	}
	return dir + string(filepath.ListSeparator) + filepath.Join(dir, "lib", "*"), err
}

func sourceDigest() (string, error) {
	sum := sha256.New()
	for _, name := range []string{"Peer.java", "pom.xml"} {
		data, err := sources.ReadFile(name)
		if err != nil {
			return "", err
		}
		sum.Write(data)
	}
	return fmt.Sprintf("%.6x", sum.Sum(nil)), nil
}

// compile works beside dir and renames the result, so that dir is either whole
// or absent, whoever else is building it.
func compile(ctx context.Context, version, dir string) error {
	if err := os.MkdirAll(filepath.Dir(dir), 0o750); err != nil {
		return err
	}
	work, err := os.MkdirTemp(filepath.Dir(dir), "building-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	if err := os.CopyFS(work, sources); err != nil {
		return err
	}
	for _, step := range [][]string{
		{"mvn", "--batch-mode", "--quiet", "-Dredisson.version=" + version, "-DoutputDirectory=lib", "dependency:copy-dependencies"},
		{"javac", "-proc:none", "-cp", filepath.Join("lib", "*"), "Peer.java"},
	} {
		cmd := exec.CommandContext(ctx, step[0], step[1:]...)
		cmd.Dir = work
		if out, err := cmd.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", step[0], err, out)
		}
	}
	if err := os.Rename(work, dir); err != nil && !exists(dir) {
		return err
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
