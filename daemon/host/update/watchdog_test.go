package update

import (
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/release"
)

func TestWatchdogStaysWhenItsReplacementDoesNotRun(t *testing.T) {
	var outdated error
	u := New(Options{Store: release.In(t.TempDir()), Log: slog.New(slog.DiscardHandler), Watchdog: &Watchdog{
		// The signal that ends the service would end this test.
		Beat: func() deadline.Watchdog {
			return deadline.Watchdog{At: deadline.Now(), Version: "1", Healthy: true, PID: os.Getpid()}
		},
		Outdated: func(err error) { outdated = err },
		Missing:  func(error) {},
	}})
	u.running, u.dir = "2", t.TempDir()
	if err := durable.Copy(filepath.Join(u.dir, release.Watchdog), strings.NewReader("#!/bin/sh\n[ $1 = --version ] && echo 2\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	u.keepWatchdog(t.Context())
	if outdated == nil || !strings.Contains(outdated.Error(), "watchdog 1 stays in service: watchdog 2 has exited") || u.state().Watchdog != "" {
		t.Errorf("got %v, and the state %+v", outdated, u.state())
	}
}
