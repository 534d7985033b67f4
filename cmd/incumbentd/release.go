package main

import (
	"fmt"
	"os"

	"github.com/incumbent-ha/incumbent/daemon"
	"github.com/incumbent-ha/incumbent/internal/release"
)

// runRelease runs the daemon of the host's current release, which may be this one.
func runRelease(o daemon.Options) error {
	store := release.In(o.StateDir)
	if err := store.LaunchDaemon(release.StartLimit); err != nil {
		fmt.Fprintln(os.Stderr, "incumbentd: running the packaged release:", err)
	}
	if err := run(o); err != nil {
		return err
	}
	return store.Stopped()
}

func rollBack(stateDir string) error {
	version, err := release.In(stateDir).RollBack()
	if err == nil {
		fmt.Printf("The next start is that of %s: run `systemctl restart incumbentd`.\n", version)
	}
	return err
}
