package vm

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"

	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// Disk outlasts its machine's power cuts, but for the writes since the last flush,
// as one with a write cache does. The test serves it to QEMU over NBD.
type Disk struct {
	// Name is its serial number, which the guest shows in /sys/block/*/serial.
	Name string
	t    testing.TB
	path string
	size int64

	mu      sync.Mutex
	changed *sync.Cond
	health  Health
	// unflushed has what each write since the last flush replaced, oldest first.
	unflushed []extent
}

type extent struct {
	at   int64
	data []byte
}

// Health is how a disk answers.
type Health int

// The states of a disk.
const (
	Working Health = iota
	Failing
	Hanging
)

// NewDisk makes an ext4 disk with a copy of a folder's files.
func NewDisk(t testing.TB, name string, size int64, folder string) *Disk {
	t.Helper()
	d := &Disk{Name: name, t: t, path: filepath.Join(t.TempDir(), name), size: size}
	d.changed = sync.NewCond(&d.mu)
	run(t, "mke2fs", "-q", "-t", "ext4", "-b", "4096", "-m", "0", "-E", "lazy_itable_init=0", "-d", folder, d.path, fmt.Sprint(size>>10, "k"))
	return d
}

func run(t testing.TB, program string, args ...string) {
	t.Helper()
	if out, err := exec.Command(program, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", program, err, out)
	}
}

// Set changes how the disk answers, until its machine's next power cut.
func (d *Disk) Set(health Health) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.health = health
	d.changed.Broadcast()
}

// Save copies the disk as it is at one moment. Revert is for when its machine is off.
func (d *Disk) Save() (revert func()) {
	d.t.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	saved := filepath.Join(d.t.TempDir(), d.Name)
	run(d.t, "cp", "--sparse=always", d.path, saved)
	return func() { run(d.t, "cp", "--sparse=always", saved, d.path) }
}

// Has reports whether the text is anywhere on the disk.
func (d *Disk) Has(text string) bool { return bytes.Contains(read(d.t, d.path), []byte(text)) }

// connect serves the disk at a socket until cut is called, which is after QEMU has ended.
func (d *Disk) connect(socket string) (cut func()) {
	d.t.Helper()
	file, err := os.OpenFile(d.path, os.O_RDWR, 0)
	labtest.Must(d.t, err)
	listener, err := net.Listen("unix", socket)
	labtest.Must(d.t, err)
	var serving sync.WaitGroup
	serving.Go(func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_ = d.serve(conn, file) // It ends with QEMU.
		}
	})
	return func() {
		defer file.Close()
		_ = listener.Close()
		d.Set(Failing) // What hangs must not land now.
		serving.Wait()
		for _, old := range slices.Backward(d.unflushed) {
			_, err := file.WriteAt(old.data, old.at)
			labtest.Must(d.t, err)
		}
		d.unflushed, d.health = nil, Working
	}
}

// NBD's old handshake, and its simple replies.
type (
	nbdGreeting struct {
		Magic, Style, Size uint64
		Flags              uint32
		_                  [124]byte
	}
	nbdRequest struct {
		Magic          uint32
		Flags, Command uint16
		Cookie         uint64
		Offset         int64
		Length         uint32
	}
	nbdReply struct {
		Magic, Error uint32
		Cookie       uint64
	}
)

const (
	nbdMagic, nbdOldStyle, nbdReplyMagic = 0x4e42444d41474943, 0x420281861253, 0x67446698
	nbdHasFlags, nbdCanFlush             = 1, 4
	nbdRead, nbdWrite, nbdFlush          = 0, 1, 3
)

func (d *Disk) serve(conn io.ReadWriter, file *os.File) error {
	err := binary.Write(conn, binary.BigEndian, nbdGreeting{Magic: nbdMagic, Style: nbdOldStyle, Size: uint64(d.size), Flags: nbdHasFlags | nbdCanFlush})
	for err == nil {
		var request nbdRequest
		if err := binary.Read(conn, binary.BigEndian, &request); err != nil {
			return err
		}
		data := make([]byte, request.Length)
		if request.Command == nbdWrite {
			if _, err := io.ReadFull(conn, data); err != nil {
				return err
			}
		}
		reply := nbdReply{Magic: nbdReplyMagic, Cookie: request.Cookie}
		if d.do(file, request, data) != nil {
			reply.Error = uint32(syscall.EIO)
		}
		if request.Command != nbdRead || reply.Error != 0 {
			data = nil
		}
		head, _ := binary.Append(nil, binary.BigEndian, reply) // Every field has a fixed size.
		_, err = conn.Write(append(head, data...))
	}
	return err
}

func (d *Disk) do(file *os.File, request nbdRequest, data []byte) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.health == Hanging {
		d.changed.Wait()
	}
	switch {
	case d.health == Failing:
		err = syscall.EIO
	case request.Command == nbdRead:
		_, err = file.ReadAt(data, request.Offset)
	case request.Command == nbdWrite:
		old := extent{request.Offset, make([]byte, len(data))}
		if _, err = file.ReadAt(old.data, old.at); err == nil {
			d.unflushed = append(d.unflushed, old)
			_, err = file.WriteAt(data, request.Offset)
		}
	case request.Command == nbdFlush:
		d.unflushed = nil
	default:
		err = syscall.EINVAL
	}
	return err
}
