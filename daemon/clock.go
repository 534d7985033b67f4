package daemon

import (
	"crypto/sha256"
	"encoding/binary"
	"os"

	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/lease"
)

// readClocks reads the protocol's two clocks. Go's own monotonic clock is
// neither: it is slewed, and it stands still in suspend.
func readClocks() lease.Now { return lease.Now{Raw: kernel.Raw(), Boot: kernel.Boot()} }

func readBootID() (lease.BootID, error) {
	text, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	sum := sha256.Sum256(text)
	return lease.BootID(binary.BigEndian.Uint64(sum[:])), err
}
