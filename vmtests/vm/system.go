package vm

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// System is a guest's distribution. The zero System is Debian 12 with AppArmor off.
type System struct {
	// suite is the argument of image.sh.
	suite string
	// kernelArgs come after KernelArgs.
	kernelArgs string
}

// Debian13 has AppArmor on.
var Debian13 = System{suite: "trixie", kernelArgs: "apparmor=1"}

// Image returns the folder of the system's image, which it builds if it must.
func (s System) Image(t testing.TB) string {
	t.Helper()
	labtest.Require(t)
	cmd := exec.Command("./image.sh", s.suite) // Tests run in their package's folder.
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	labtest.Must(t, err)
	return strings.TrimSpace(string(out))
}

// Image is that of Debian 12.
func Image(t testing.TB) string {
	t.Helper()
	return System{}.Image(t)
}
