package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/hook"
)

const (
	// blankSpan must be all zeros on a disk that is formatted. A file system
	// whose superblock is damaged has no signature, but is not blank.
	blankSpan = 1 << 20

	// The exit statuses of blkid and e2fsck.
	blkidFoundNothing = 2
	fsckUncorrected   = 4
)

func exitStatus(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

// identify sees that the device has the file system that the claim names, and
// returns its UUID. With none, the device is blank and may be formatted. It writes nothing.
func identify(ctx context.Context, c Attachment, path string) (uuid string, err error) {
	v := &c.Volume
	head, err := readFresh(path)
	if err != nil {
		return "", fmt.Errorf("read %s: %w", v.Device, err)
	}
	found, err := probe(ctx, path)
	if err != nil {
		return "", err
	}
	// This comes first, so that a volume is formatted once in its life.
	if err := checkIdentity(v.Device, found["UUID"], c.Filesystem); err != nil {
		return "", err
	}
	switch kind := found["TYPE"]; {
	case kind == "" && found["PTTYPE"] != "":
		return "", fmt.Errorf("%s has a partition table and no file system; name the partition in `device`", v.Device)
	case kind == "" && !isBlank(head):
		return "", fmt.Errorf("%s has data but no file system that can be recognised; repair it by hand, or check `device`", v.Device)
	case kind == "" && !v.Format:
		return "", fmt.Errorf("%s has no file system; run mkfs.%s on it, or set `format: true`", v.Device, v.Filesystem)
	case kind == "":
		return "", nil
	case kind != v.Filesystem:
		return "", fmt.Errorf("%s holds %s, not %s; check `device` and `filesystem`", v.Device, kind, v.Filesystem)
	case v.UUID != "" && !strings.EqualFold(found["UUID"], v.UUID):
		return "", fmt.Errorf("%s has the file system %s, not %s; check `device` and `uuid`", v.Device, found["UUID"], v.UUID)
	}
	return uuidIn(found, v.Device)
}

func isBlank(head []byte) bool { return slices.Max(head) == 0 }

// readFresh drops what this host cached while another one wrote, and returns the start of the disk.
func readFresh(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if err := unix.IoctlSetInt(int(file.Fd()), unix.BLKFLSBUF, 0); err != nil {
		return nil, err
	}
	head := make([]byte, blankSpan)
	_, err = io.ReadFull(file, head)
	return head, err
}

func makeFilesystem(ctx context.Context, v *api.Volume, path string) (uuid string, err error) {
	argv := []string{"mkfs." + v.Filesystem, "-q"}
	if v.UUID != "" {
		argv = append(argv, map[string][]string{api.FilesystemExt4: {"-U", v.UUID}, api.FilesystemXFS: {"-m", "uuid=" + v.UUID}}[v.Filesystem]...)
	}
	if _, err := hook.Run(ctx, append(argv, path)); err != nil {
		return "", err
	}
	return uuidOf(ctx, path)
}

// checkFilesystem replays ext4's journal and makes the repairs that lose
// nothing, as a boot does. XFS replays and verifies its log as it is mounted.
func checkFilesystem(ctx context.Context, v *api.Volume, path string) error {
	if v.Filesystem != api.FilesystemExt4 {
		return nil
	}
	_, err := hook.Run(ctx, []string{"e2fsck", "-p", path})
	switch status := exitStatus(err); {
	case err == nil, status > 0 && status < fsckUncorrected:
		return nil
	case status == fsckUncorrected:
		return fmt.Errorf("the check of %s failed; stop the policy, copy the disk, and repair it by hand: %w", v.Device, err)
	}
	return fmt.Errorf("the check of %s failed: %w", v.Device, err)
}
