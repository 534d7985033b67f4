package deadline

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/lease"
)

// Clock converts between this process's CLOCK_BOOTTIME and the kernel's. They
// differ inside a time namespace, which BPF ignores. All that is shared is
// stored on the kernel's clock; all that this package takes and returns is on
// the process's.
type Clock struct{ ahead time.Duration }

// NewClock reads the offset of this process's time namespace.
func NewClock() (Clock, error) {
	text, err := os.ReadFile("/proc/self/timens_offsets")
	if errors.Is(err, fs.ErrNotExist) {
		return Clock{}, nil // a kernel without time namespaces
	} else if err != nil {
		return Clock{}, err
	}
	for line := range strings.Lines(string(text)) {
		var seconds, nanoseconds int64
		if _, err := fmt.Sscanf(line, "boottime %d %d", &seconds, &nanoseconds); err == nil {
			return Clock{time.Duration(seconds)*time.Second + time.Duration(nanoseconds)}, nil
		}
	}
	return Clock{}, fmt.Errorf("/proc/self/timens_offsets has no boottime line: %q", text)
}

// Now reads this process's CLOCK_BOOTTIME.
func Now() lease.Time { return kernel.Boot() }

// ToKernel returns t on the clock of bpf_ktime_get_boot_ns. Zero and
// [lease.Forever] are not moments and stay as they are.
func (c Clock) ToKernel(t lease.Time) uint64 { return uint64(shift(t, -c.ahead)) }

// FromKernel undoes ToKernel.
func (c Clock) FromKernel(t uint64) lease.Time { return shift(lease.Time(t), c.ahead) }

func shift(t lease.Time, by time.Duration) lease.Time {
	if t <= 0 || t == lease.Forever {
		return max(t, 0)
	}
	return max(t.Add(by), 1)
}
