//go:build vm

package vmtests

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/vmtests/vm"
)

// TestTheMirrorsDriver runs the driver's own tests that need the real module.
func TestTheMirrorsDriver(t *testing.T) {
	const pkg = "../daemon/volume/drbd"
	binary := filepath.Join(t.TempDir(), "drbd.test")
	build := exec.Command("go", "test", "-c", "-tags=guest", "-ldflags=-s -w", "-o", binary, pkg)
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	g := vm.Alone(t, vm.Setup{})
	g.Copy("/root", binary)
	for _, file := range []string{"guest_test.go", "traps_test.go"} {
		source, err := os.ReadFile(filepath.Join(pkg, file))
		labtest.Must(t, err)
		for _, match := range regexp.MustCompile(`(?m)^func Test(\w+)`).FindAllStringSubmatch(string(source), -1) {
			t.Run(match[1], func(t *testing.T) {
				out, status := g.Try("INCUMBENT_IN_GUEST=1 /root/drbd.test -test.v -test.run '^Test" + match[1] + "$'")
				if status != 0 || !strings.Contains(out, "--- PASS") {
					t.Error(out)
				}
			})
		}
	}
}
