package volume

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The kernel's reservation ioctls (linux/pr.h) serve SCSI and NVMe alike, but
// on most kernels cannot read a reservation. That takes each one's own command.
const (
	iocRegister     = 0x401870c8
	iocReserve      = 0x401070c9
	iocPreempt      = 0x401870cb
	iocPreemptAbort = 0x401870cc
	writeExclusive  = 1
	ignoreOldKey    = 1

	iocSCSI        = 0x2285 // SG_IO
	iocNVMeID      = 0x4e40
	iocNVMeCommand = 0xc0484e43

	commandTimeoutMillis = 30000
)

// blockDevice is an open disk.
type blockDevice struct{ *os.File }

func openReservations(path string) (blockDevice, error) {
	file, err := os.OpenFile(path, os.O_RDWR|unix.O_NONBLOCK, 0)
	return blockDevice{file}, err
}

// ioctl fails on a positive result too: that is the disk's refusal, and comes with no errno.
func (d blockDevice) ioctl(what string, request uintptr, argument unsafe.Pointer) error {
	status, _, errno := unix.Syscall(unix.SYS_IOCTL, d.Fd(), request, uintptr(argument))
	switch {
	case errno == unix.EOPNOTSUPP, errno == unix.ENOTTY, errno == unix.EINVAL:
		return fmt.Errorf("%w (%s: %v)", errNoReservations, what, errno)
	case errno != 0:
		return fmt.Errorf("%s: %w", what, errno)
	case status != 0:
		return fmt.Errorf("the disk refused to %s, with the status %#x", what, status)
	}
	return nil
}

// keyPair is both struct pr_registration and struct pr_preempt.
type keyPair struct {
	old, next uint64
	// option is the flags of a registration, and the type of a preempt.
	option, _ uint32
}

func (d blockDevice) register(key uint64, replace bool) error {
	pair := keyPair{next: key, option: ignoreOldKey}
	if replace {
		pair.old = key // Any old key but 0 has the kernel send NVMe's replace.
	}
	return d.ioctl("register", iocRegister, unsafe.Pointer(&pair))
}

func (d blockDevice) reserve(key uint64) error {
	return d.ioctl("reserve", iocReserve, unsafe.Pointer(&struct {
		key     uint64
		kind, _ uint32
	}{key: key, kind: writeExclusive}))
}

func (d blockDevice) preempt(key, victim uint64, abort bool) error {
	request := uintptr(iocPreempt)
	if abort {
		request = iocPreemptAbort
	}
	// The kernel calls the caller's key the old one, and the victim's the new.
	return d.ioctl("preempt", request, unsafe.Pointer(&keyPair{old: key, next: victim, option: writeExclusive}))
}

func (d blockDevice) holder() (uint64, error) {
	if namespace, err := unix.IoctlRetInt(int(d.Fd()), iocNVMeID); err == nil {
		return d.nvmeHolder(uint32(namespace))
	}
	return d.scsiHolder()
}

// scsiRequest is struct sg_io_hdr.
type scsiRequest struct {
	interfaceID, direction     int32
	commandLength, senseLength uint8
	_                          uint16
	dataLength                 uint32
	data, command, sense       *byte
	timeout                    uint32
	_                          [2]uint32
	_                          uintptr
	status                     uint8
	_                          [3]uint8
	hostStatus, driverStatus   uint16
	_                          [3]uint32
}

func (d blockDevice) scsiHolder() (uint64, error) {
	const fromDevice, illegalRequest = -3, 5
	var data, sense [32]byte
	command := [10]byte{0: 0x5e, 1: 0x01, 8: byte(len(data))} // PERSISTENT RESERVE IN, READ RESERVATION
	request := scsiRequest{
		interfaceID: 'S', direction: fromDevice, timeout: commandTimeoutMillis,
		command: &command[0], commandLength: uint8(len(command)),
		sense: &sense[0], senseLength: uint8(len(sense)), data: &data[0], dataLength: uint32(len(data)),
	}
	if err := d.ioctl("read the reservation", iocSCSI, unsafe.Pointer(&request)); err != nil {
		return 0, err
	}
	senseKey := sense[2] & 0xf
	if sense[0]&0x7f >= 0x72 { // descriptor format
		senseKey = sense[1] & 0xf
	}
	switch {
	case request.status == 0 && request.hostStatus == 0 && request.driverStatus == 0:
		return scsiKey(data)
	case senseKey == illegalRequest:
		return 0, errNoReservations
	}
	return 0, fmt.Errorf("read the reservation: status %#x, host status %#x, sense key %#x", request.status, request.hostStatus, senseKey)
}

var errOtherType = errors.New("other software has reserved the disk, and not as write-exclusive; check `device`, or clear the reservation")

func scsiKey(data [32]byte) (uint64, error) {
	switch {
	case binary.BigEndian.Uint32(data[4:]) == 0:
		return 0, nil
	case data[21]&0xf != writeExclusive:
		return 0, errOtherType
	}
	return binary.BigEndian.Uint64(data[8:]), nil
}

// nvmeRequest is struct nvme_passthru_cmd.
type nvmeRequest struct {
	opcode, _  uint8
	_          uint16
	namespace  uint32
	_          [2]uint64
	data       uint64
	_          uint32
	dataLength uint32
	words      [6]uint32
	timeout, _ uint32
}

func (d blockDevice) nvmeHolder(namespace uint32) (key uint64, err error) {
	const reservationReport = 0x0e
	data := make([]byte, 4096)
	var pinned runtime.Pinner
	pinned.Pin(&data[0])
	defer pinned.Unpin()
	// A controller takes only the format that fits the length of its host's id.
	for _, extended := range []uint32{1, 0} {
		request := nvmeRequest{
			opcode: reservationReport, namespace: namespace, timeout: commandTimeoutMillis,
			data: uint64(uintptr(unsafe.Pointer(&data[0]))), dataLength: uint32(len(data)), words: [6]uint32{uint32(len(data)/4 - 1), extended},
		}
		if err = d.ioctl("report its reservations", iocNVMeCommand, unsafe.Pointer(&request)); err == nil {
			return nvmeKey(data, extended == 1)
		}
	}
	return 0, fmt.Errorf("%w; `nvme id-ns` shows in rescap whether it has any", err)
}

func nvmeKey(report []byte, extended bool) (uint64, error) {
	// The header is as long as an entry.
	size, keyAt := 24, 16
	if extended {
		size, keyAt = 64, 8
	}
	switch kind := report[4]; {
	case kind == 0:
		return 0, nil
	case kind != writeExclusive:
		return 0, errOtherType
	}
	count := min(int(binary.LittleEndian.Uint16(report[5:])), len(report)/size-1)
	for entry := range slices.Chunk(report[size:size+count*size], size) {
		if entry[2]&1 != 0 {
			return binary.LittleEndian.Uint64(entry[keyAt:]), nil
		}
	}
	return 0, errors.New("the disk is reserved, and its report names no holder")
}
