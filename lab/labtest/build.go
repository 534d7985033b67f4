package labtest

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/incumbent-ha/incumbent/lab/image"
)

var built = struct {
	sync.Mutex
	paths map[string]string
}{paths: map[string]string{}}

// Program returns the path of "workload", "guest-agent" or a program in cmd/. It is taken
// from the folder that INCUMBENT_BIN names if it is there, and else is built from
// this checkout, once for each test binary.
func Program(t testing.TB, name string) string {
	t.Helper()
	if dir := os.Getenv("INCUMBENT_BIN"); dir != "" {
		if _, err := os.Stat(filepath.Join(dir, name)); err == nil {
			return filepath.Join(dir, name)
		}
	}
	built.Lock()
	defer built.Unlock()
	if built.paths[name] == "" {
		path, err := build(name)
		Must(t, err)
		built.paths[name] = path
	}
	return built.paths[name]
}

// Programs returns the named programs as lab.Spec takes them.
func Programs(t testing.TB, names ...string) map[string]string {
	t.Helper()
	paths := map[string]string{}
	for _, name := range names {
		paths[name] = Program(t, name)
	}
	return paths
}

func build(name string) (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the checkout: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(module)))
	pkg := "./cmd/" + name
	switch name {
	case "workload":
		pkg = "./lab/testapp/cmd/workload"
	case "guest-agent":
		pkg = "./vmtests/agent/cmd/guest-agent"
	}
	// A fixed place lets the go command skip the link when nothing changed.
	path := filepath.Join(root, ".tools", "lab", name)
	cmd := exec.Command("go", "build", "-tags=grpcnotrace", "-buildvcs=false", "-ldflags=-s -w", "-o", path, pkg)
	cmd.Dir, cmd.Env = root, append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", name, err, out)
	}
	return path, nil
}

// ImageArchive writes the test image as a `docker save` archive and returns its path.
func ImageArchive(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "workload.tar")
	Must(t, image.Workload(Program(t, "workload")).Save(path))
	return path
}
