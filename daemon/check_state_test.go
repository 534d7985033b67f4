package daemon

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyALongStallIsAHungDisk(t *testing.T) {
	for stall, want := range map[time.Duration]error{0: nil, 1900 * time.Millisecond: nil, 2100 * time.Millisecond: errDiskHung, time.Hour: errDiskHung} {
		synctest.Test(t, func(t *testing.T) {
			began, told := time.Now(), 0
			awaitLook(t.Context(), func() diskLook {
				time.Sleep(stall)
				return diskLook{}
			}, func(l diskLook) {
				if told++; !errors.Is(l.unsaved, want) || time.Since(began) > 2*time.Second {
					t.Errorf("a stall of %v gave %v after %v", stall, l.unsaved, time.Since(began))
				}
			})
			if told != 1 {
				t.Errorf("a stall of %v was told %d times", stall, told)
			}
		})
	}
}
