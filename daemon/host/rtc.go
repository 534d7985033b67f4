package host

import (
	"context"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/lease"
)

const rtcInterval = 100 * time.Millisecond

// WatchRTC watches the RTC whose sysfs folder is dir, until ctx ends. Its gaps
// are only hints, since an RTC can be set. It leaves /dev/rtc alone, which only
// one program at a time can open.
func WatchRTC(ctx context.Context, dir string, o Observer) {
	o.watch(ctx, source{interval: rtcInterval, slack: time.Second, read: func() (lease.Time, lease.BootID, error) {
		text, err := kernel.ReadFile(filepath.Join(dir, "since_epoch"))
		if err != nil {
			return 0, 0, err
		}
		seconds, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 34)
		return lease.Time(seconds) * lease.Time(time.Second), 0, err
	}})
}
