package scripts

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// machine is a source tree on a PATH of its own, whose apt offers some packages and installs none for real.
func machine(t *testing.T, installed, offered string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	script, err := os.ReadFile("go.sh")
	files := map[string]string{
		"scripts/go.sh":  string(script),
		"bin/sudo":       "#!/bin/sh\nexec \"$@\"",
		"bin/apt-get":    "#!/bin/sh\necho apt-get \"$@\"",
		"bin/apt-cache":  "#!/bin/sh\nfor p in " + offered + "; do echo \"$p - Go\"; done",
		"bin/dpkg-query": "#!/bin/sh\necho /usr/share/doc; echo " + dir + "/packaged/bin/go",

		"packaged/bin/go": "#!/bin/sh\necho go version go1.22.2 linux/amd64",
	}
	if installed != "" {
		files["bin/go"] = "#!/bin/sh\necho go version " + installed + " linux/amd64"
	}
	for name, text := range files {
		path := filepath.Join(dir, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o700))
	}
	for _, tool := range strings.Fields("bash cut dirname env grep ln mkdir sort tail") {
		path, missing := exec.LookPath(tool)
		err = errors.Join(err, missing, os.Symlink(path, filepath.Join(dir, "bin", tool)))
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func provide(dir string) (string, error) {
	cmd := exec.Command(filepath.Join(dir, "scripts/go.sh"))
	cmd.Env = []string{"PATH=" + filepath.Join(dir, "bin")}
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestGoIsInstalledWhereNoneCanFetchTheRelease(t *testing.T) {
	for _, installed := range []string{"", "go1.19.8"} {
		dir := machine(t, installed, "golang-1.22-go golang-1.9-go golang-1.21-go")
		out, err := provide(dir)
		if err != nil || !strings.HasPrefix(out, "Installing Go") || !strings.HasSuffix(out, " golang-1.22-go\n") {
			t.Errorf("with %q: %v\n%s", installed, err, out)
		}
		if out, err := provide(dir); err != nil || out != "" {
			t.Errorf("with %q, the second time: %v\n%s", installed, err, out)
		}
	}
}

func TestAGoThatWillDoIsLeftAlone(t *testing.T) {
	for _, installed := range []string{"go1.21.0", "go1.30rc1", "devel go1.31-0123abc"} {
		if out, err := provide(machine(t, installed, "golang-1.22-go")); err != nil || out != "" {
			t.Errorf("with %q: %v\n%s", installed, err, out)
		}
	}
}

func TestWithNoGoToInstallTheRemedyIsNamed(t *testing.T) {
	for _, offered := range []string{"", "golang-1.19-go"} {
		if out, err := provide(machine(t, "", offered)); err == nil || !strings.Contains(out, "backports") || strings.Contains(out, "apt-get install") {
			t.Errorf("with %q on offer: %v\n%s", offered, err, out)
		}
	}
}
