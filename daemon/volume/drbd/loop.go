package drbd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// loopTries allows for other programs that take the free loop device first.
const loopTries = 20

// loop returns a loop device over part of the image, or with size 0 over all the rest.
// The device goes away once it is closed, here and by DRBD.
//
// Each write to it is durable when it returns. Nothing less will do, since a
// primary does not wait for its peer's flush.
func (im *image) loop(at, size int64) (*os.File, error) {
	if !setFlag(im.File, flagSync) {
		return nil, fmt.Errorf("the file system of %s has no `chattr +S`, without which a write is not durable; "+
			"keep the data folder on ext4, XFS or Btrfs, or give the volume a `device`", im.Name())
	}
	file, err := os.OpenFile(fmt.Sprintf("/proc/self/fd/%d", im.Fd()), os.O_RDWR|unix.O_DSYNC, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// One size of block on every host, since the two ends must agree, and the one that suits every disk.
	config := unix.LoopConfig{Fd: uint32(file.Fd()), Size: blockSize, Info: unix.LoopInfo64{
		Offset: uint64(at), Sizelimit: uint64(size), Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO,
	}}
	device, err := configureLoop(&config)
	for try := 1; errors.Is(err, unix.EBUSY) && try < loopTries; try++ {
		device, err = configureLoop(&config)
	}
	if err != nil {
		return nil, fmt.Errorf("make a loop device for %s: %w", im.Name(), err)
	}
	return device, nil
}

// refuseDiscards keeps the room of a loop device's file. DRBD offers no discards if its disk does not.
func refuseDiscards(loop *os.File) error {
	return os.WriteFile(filepath.Join("/sys/block", filepath.Base(loop.Name()), "queue/discard_max_bytes"), []byte("0"), 0)
}

func configureLoop(config *unix.LoopConfig) (*os.File, error) {
	control, err := os.Open("/dev/loop-control")
	if err != nil {
		return nil, fmt.Errorf("%w; run `modprobe loop`", err)
	}
	defer control.Close()
	free, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, err
	}
	device, err := os.OpenFile(fmt.Sprintf("/dev/loop%d", free), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	if err := unix.IoctlLoopConfigure(int(device.Fd()), config); err != nil {
		return nil, errors.Join(err, device.Close())
	}
	return device, nil
}

// isBehind reports whether the image is the file that a loop device has, and not one that has taken its name.
func (im *image) isBehind(loop *os.File) bool {
	info, err := unix.IoctlLoopGetStatus64(int(loop.Fd()))
	return err == nil && info.Inode == im.stat.Ino && info.Device == im.stat.Dev
}

// fitLoop tells the device's disk how large its file is. A daemon may have ended before it could.
func (s *status) fitLoop() error {
	if !s.attached() {
		return nil
	}
	loop, err := os.Open(s.backing)
	if err != nil {
		return err
	}
	defer loop.Close()
	return unix.IoctlSetInt(int(loop.Fd()), unix.LOOP_SET_CAPACITY, 0)
}
