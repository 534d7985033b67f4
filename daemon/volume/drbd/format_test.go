package drbd

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// The samples are of version 1, and are never rewritten. The rest of each block is zeros.
const (
	sampleHeader = "696e63756d62656e74206d6972726f7200000001000000100de5bcb400000000000000060000000002200000"
	sampleLabel  = "696e63756d62656e74206c6162656c0a00000001000000208af0ac0b0000000000100000000000000000000600000000000000070000000000000008"
	sampleNote   = "696e63756d62656e74206e6f74650a000000000100000042627ebb6e7b2273617665223a332c226e6f7465223a7b22766f6c756d65223a2236222c22" +
		"70656572223a2239222c2277686f6c65223a747275657d2c226c61746572223a317d"
	sampleAddress = "01000000000000000000000000000000000000000000000000000000000000021d15ee48"
)

func sample(t testing.TB, text string) []byte {
	t.Helper()
	b := make([]byte, blockSize)
	if _, err := hex.Decode(b, []byte(text)); err != nil {
		t.Fatal(err)
	}
	return b
}

func TestVersion1(t *testing.T) {
	if got, err := parseHeader(sample(t, sampleHeader)); err != nil || got != (header{6, 34 * mib}) || got.limit() != 1<<40 {
		t.Errorf("header: %+v, %v", got, err)
	}
	want := label{mib, 6, lease.Stamp{Epoch: 7, Count: 8}}
	if got, err := labelAt(disk{mib: sample(t, sampleLabel)}, mib); err != nil || got != want {
		t.Errorf("label: %+v, %v", got, err)
	}
	if got, err := parseNote(sample(t, sampleNote)); err != nil || got != (savedNote{3, mirror.Note{Volume: 6, Peer: 9, Whole: true}}) {
		t.Errorf("note: %+v, %v", got, err)
	}
	b := mirror.Address(sample(t, sampleAddress))
	if got := decodeAddress(b); got != (address{tunnel.Endpoint{Key: [32]byte{0: 1, 31: 2}, Port: 7445}, 61000}) || got.encode() != b {
		t.Errorf("address: %+v", got)
	}
}

func TestALaterVersionIsRefusedByName(t *testing.T) {
	b := sample(t, sampleHeader)
	b[magicSize+3] = 2
	if _, err := parseHeader(b); err == nil || errors.Is(err, errNoFrame) || !strings.Contains(err.Error(), "version 2") {
		t.Errorf("got %v", err)
	}
}

// disk has blocks at some places, and zeros at all others.
type disk map[int64][]byte

func (d disk) ReadAt(b []byte, at int64) (int, error) {
	clear(b)
	copy(b, d[at])
	return len(b), nil
}

func (d disk) stamp(size int64, count uint64) {
	d[size-Reserved] = frameFixed(labelMagic, label{size - Reserved, 6, lease.Stamp{Count: count}})
}

func TestTheNewestLabelIsFoundThroughGrowth(t *testing.T) {
	d, hint := disk{}, labelHint{}
	expect := func(size int64, count uint64) {
		t.Helper()
		for range 2 {
			l, next, err := findLabel(d, size, hint)
			if hint = next; err != nil || l.Stamp.Count != count {
				t.Fatalf("at a size of %d: got %+v, %v, want the count %d", size, l, err, count)
			}
		}
	}
	expect(64*mib, 0)
	d.stamp(64*mib, 1)
	expect(64*mib, 1)
	expect(700*mib, 1)
	d.stamp(700*mib, 2)
	d[800*mib] = d[64*mib-Reserved] // A copy of a label is none.
	expect(900*mib, 2)
	d.stamp(900*mib, 3)
	expect(900*mib, 3)
}

func TestATornSaveLeavesTheNoteBeforeIt(t *testing.T) {
	book := Dirs{Data: filepath.Join(t.TempDir(), "mirrors")}.notebook("shop")
	for period := range uint64(4) {
		if got, err := book.load(); err != nil || got.Period != period {
			t.Fatalf("got %+v, %v, want the period %d", got, err, period)
		}
		before, _ := os.ReadFile(book.path)
		if err := book.save(mirror.Note{Period: 100}); err != nil {
			t.Fatal(err)
		}
		after, err := os.ReadFile(book.path)
		if err != nil {
			t.Fatal(err)
		}
		torn := 0
		if len(before) > 0 && bytes.Equal(before[:blockSize], after[:blockSize]) {
			torn = blockSize
		}
		after[torn+frameSize+1] ^= 1
		if err := os.WriteFile(book.path, after, 0o600); err != nil {
			t.Fatal(err)
		}
		book = notebook{path: book.path}
		if got, err := book.load(); err != nil || got.Period != period {
			t.Fatalf("after a torn save: got %+v, %v, want the period %d", got, err, period)
		}
		if err := book.save(mirror.Note{Period: period + 1}); err != nil {
			t.Fatal(err)
		}
	}
}

func TestALostPeerIsNoticedWithinTheHold(t *testing.T) {
	for _, term := range []time.Duration{2 * time.Second, 2500 * time.Millisecond, 25 * time.Second, time.Hour} {
		m := &cluster.Manifest{}
		m.Lease.Timing.Term = term
		got, limit := tuningFor(m), m.Lease.Hold()*7/10
		silent := time.Duration(got.pingEvery)*time.Second + time.Duration(got.pingTimeout)*tenth
		hung := knockOuts * time.Duration(got.timeout) * tenth
		if silent > limit || hung > limit || got.pingTimeout < 5 || got.pingTimeout > 300 || got.timeout > 600 {
			t.Errorf("a term of %v gives %+v", term, got)
		}
	}
}

// frozenPrimary is a status with a primary that is up to date, has lost its peer, and waits for it.
func frozenPrimary() []byte {
	b := binary.NativeEndian.AppendUint32(binary.NativeEndian.AppendUint32(make([]byte, 4), firstMinor), uint32(noError))
	uuids := binary.NativeEndian.AppendUint64(binary.NativeEndian.AppendUint64(nil, 0x21), 0x11)
	const mandatory = 1 << 14
	b = append(b, group(groupContext, fields{contextResource | mandatory: "incumbent-shop"}).Serialize()...)
	return append(b, group(groupState, fields{
		stateBits: uint32(1 | 8<<4 | 8<<9 | 6<<13 | 1<<22), stateCapacity: int64(2048), stateUUIDs: uuids,
	}).Serialize()...)
}

func TestAStatusIsRead(t *testing.T) {
	m, err := parseMessage(frozenPrimary())
	s := parseStatus(m)
	want := mirror.Disk{
		State: cluster.ReplicaUpToDate, Volume: 6, Generation: 0x20, Parent: 0x10, WasPrimary: true,
		Primary: true, Frozen: true, Link: mirror.Connecting, Size: mib,
	}
	if got := describe(s, survey{label: label{Volume: 6}}); err != nil || got != want || s.policy() != "shop" {
		t.Errorf("got %+v, %v", got, err)
	}
	s.primary = false
	if got := describe(s, survey{label: label{Volume: 6}, err: errSlow}); got.State != cluster.ReplicaDetached || got.Unfit == "" {
		t.Errorf("a secondary whose stamp cannot be read: %+v", got)
	}
}

func FuzzMessage(f *testing.F) {
	f.Add(frozenPrimary())
	f.Fuzz(func(t *testing.T, b []byte) {
		m, err := parseMessage(b)
		if d := describe(parseStatus(m), survey{}); err != nil && d != (mirror.Disk{}) {
			t.Errorf("a garbled message gives %+v", d)
		}
	})
}

func FuzzBlocks(f *testing.F) {
	for _, text := range []string{sampleHeader, sampleLabel, sampleNote} {
		f.Add(sample(f, text)[:len(text)/2])
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		_, _ = parseNote(b)
		_, _ = labelAt(disk{0: b}, 0)
		// A checksum would stop nearly all of them.
		b = b[:min(len(b), blockSize-frameSize)]
		_, _ = parseNote(frame(noteMagic, b))
		if h, err := parseHeader(frame(imageMagic, b)); err == nil && (h.Volume == 0 || h.limit() <= 0) {
			t.Errorf("took %+v", h)
		}
		if got, err := unframe(noteMagic, frame(noteMagic, b)); err != nil || !bytes.Equal(got, b) {
			t.Errorf("framed %x, got %x, %v", b, got, err)
		}
	})
}
