package volume

import (
	"encoding/binary"
	"errors"
	"testing"
	"unsafe"
)

// target follows the standard's rules for one write-exclusive reservation. The
// VM tests use a real one; this gives the orders of events that they cannot.
type target struct {
	keys    map[string]uint64
	owner   string
	noAbort bool
	// nvme changes a host's key only by a replace, which it refuses a host with none.
	nvme bool
	// afterRead runs once, between a host's read and its next command.
	afterRead func()
}

type initiator struct {
	*target
	name string
}

var errConflict = errors.New("reservation conflict")

func (i initiator) holder() (uint64, error) {
	key := i.keys[i.owner]
	if do := i.afterRead; do != nil {
		i.afterRead = nil
		do()
	}
	return key, nil
}

func (i initiator) register(key uint64, replace bool) error {
	if old, has := i.keys[i.name]; i.nvme && has != replace && old != key {
		return errConflict
	}
	i.keys[i.name] = key
	return nil
}

func (i initiator) reserve(key uint64) error {
	if i.keys[i.name] != key || i.owner != "" && i.owner != i.name {
		return errConflict
	}
	i.owner = i.name
	return nil
}

func (i initiator) preempt(key, victim uint64, abort bool) error {
	if i.keys[i.name] != key || i.keys[i.owner] != victim || abort && i.noAbort {
		return errConflict
	}
	delete(i.keys, i.owner)
	i.owner = i.name
	return nil
}

func (d *target) take(t *testing.T, host string, token uint64) error {
	return takeOver(t.Context(), initiator{d, host}, token)
}

func (d *target) expect(t *testing.T, err error, host string, token uint64) {
	t.Helper()
	if err != nil || d.owner != host || d.keys[host] != keyMark|token {
		t.Fatalf("%q has the disk, with the keys %x and the error %v; want %s", d.owner, d.keys, err, host)
	}
}

func TestAStaleHolderNeverPreemptsANewerOne(t *testing.T) {
	for _, d := range []*target{{}, {noAbort: true}, {nvme: true}} {
		d.keys = map[string]uint64{}
		d.expect(t, d.take(t, "a", 1), "a", 1)
		d.expect(t, d.take(t, "b", 2), "b", 2)
		d.expect(t, d.take(t, "b", 3), "b", 3)
		wantError(t, d.take(t, "a", 1), "reserved for a newer holder")
		d.expect(t, nil, "b", 3)

		// The host freezes just after it has read the older key.
		d.afterRead = func() { d.expect(t, d.take(t, "c", 5), "c", 5) }
		wantError(t, d.take(t, "a", 4), "reserved for a newer holder")
		d.expect(t, nil, "c", 5)
		d.expect(t, d.take(t, "a", 6), "a", 6) // It still has the key of that try.
	}
}

func TestOtherSoftwareIsNotPreempted(t *testing.T) {
	d := &target{keys: map[string]uint64{"x": 0xabc}, owner: "x"}
	wantError(t, d.take(t, "a", 1<<40), "other software")
	if d.owner != "x" {
		t.Fatal("it was preempted")
	}
}

func TestRequestsHaveTheKernelsSizes(t *testing.T) {
	if scsi, nvme, pair := unsafe.Sizeof(scsiRequest{}), unsafe.Sizeof(nvmeRequest{}), unsafe.Sizeof(keyPair{}); scsi != 88 || nvme != 72 || pair != 24 {
		t.Errorf("got %d, %d and %d", scsi, nvme, pair)
	}
}

func FuzzNVMeReport(f *testing.F) {
	f.Add([]byte{0, 0, 0, 0, 1, 0xff, 0xff}, true)
	f.Fuzz(func(t *testing.T, head []byte, extended bool) {
		report := make([]byte, 4096)
		copy(report, head)
		if key, err := nvmeKey(report, extended); report[4] != writeExclusive && key != 0 {
			t.Errorf("got %#x, %v from a disk that is not reserved for writes", key, err)
		}
	})
}

func TestTheHolderIsFoundInBothFormsOfAnNVMeReport(t *testing.T) {
	for extended, at := range map[bool][2]int{false: {50, 64}, true: {130, 136}} { // the second entry's status and key
		report := make([]byte, 4096)
		report[4], report[5], report[at[0]] = writeExclusive, 2, 1
		binary.LittleEndian.PutUint64(report[at[1]:], keyMark|9)
		if key, err := nvmeKey(report, extended); key != keyMark|9 {
			t.Errorf("extended %v: got %#x, %v", extended, key, err)
		}
	}
}
