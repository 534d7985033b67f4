package drbd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/durable"
)

// The kernel asks a program what to do when a peer is lost and before a resync. Some
// answers resume frozen writes, and drbdadm's for a resource that it does not know
// ends the resync. The program is one setting for the host. So ours stands in front: it
// answers 0, which changes nothing, for our resources, and hands all others on.

const (
	helperSetting = "/sys/module/drbd/parameters/usermode_helper"
	// helperDir is the host's and not a node's, like the setting. Both last until the next boot.
	helperDir  = "/run/incumbent-drbd"
	helperPath = helperDir + "/helper"
)

// helperScript is called with an event, and the name of a resource or "minor-N".
func helperScript(next string) string {
	quoted := "'" + strings.ReplaceAll(next, "'", `'\''`) + "'"
	return `#!/bin/sh
# Incumbent decides for its own mirrors. Every other resource gets the helper that it had.
[ -e "` + helperDir + `/ours/$2" ] && exit 0
[ -x ` + quoted + ` ] || exit 0
exec ` + quoted + ` "$@"
`
}

var helperMu sync.Mutex

func helperMarks(policy string, minor uint32) []string {
	return []string{filepath.Join(helperDir, "ours", prefix+policy), filepath.Join(helperDir, "ours", fmt.Sprintf("minor-%d", minor))}
}

// shield keeps the host's helper from a device. It changes nothing that is right.
func shield(policy string, minor uint32) error {
	helperMu.Lock()
	defer helperMu.Unlock()
	setting, err := os.ReadFile(helperSetting)
	if err != nil {
		return err
	}
	next := strings.TrimSpace(string(setting))
	if next != helperPath {
		if err := writeHelper(next); err != nil {
			return err
		}
	}
	for _, mark := range helperMarks(policy, minor) {
		if unix.Access(mark, unix.F_OK) != nil {
			if err := errors.Join(os.MkdirAll(filepath.Dir(mark), 0o700), os.WriteFile(mark, nil, 0o600)); err != nil {
				return err
			}
		}
	}
	if next == helperPath {
		return nil
	}
	return os.WriteFile(helperSetting, []byte(helperPath), 0)
}

func writeHelper(next string) error {
	if err := os.MkdirAll(helperDir, 0o700); err != nil {
		return err
	}
	// Most hosts run no program from /run itself.
	if !isMounted(helperDir) {
		if err := unix.Mount("tmpfs", helperDir, "tmpfs", unix.MS_NODEV|unix.MS_NOSUID, "size=1m,mode=700"); err != nil {
			return fmt.Errorf("mount %s: %w", helperDir, err)
		}
	}
	return durable.ReplaceFile(helperPath, []byte(helperScript(next)), 0o700)
}

// unshield is for a device that is gone, whose minor may become another's.
func unshield(policy string, minor uint32) error {
	marks := helperMarks(policy, minor)
	return errors.Join(os.RemoveAll(marks[0]), os.RemoveAll(marks[1]))
}
