package durable

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func (r *Reserved) mustWrite(t testing.TB, text string) {
	t.Helper()
	if err := r.Write([]byte(text)); err != nil {
		t.Fatal(err)
	}
	if data, err := ReadFile(r.Path); err != nil || string(bytes.TrimRight(data, " ")) != text {
		t.Fatalf("%d bytes were written, and are not read back (%v)", len(text), err)
	}
}

// sizes has those of a folder's files, by inode.
func sizes(t *testing.T, dir string) map[uint64]int64 {
	t.Helper()
	entries, err := os.ReadDir(dir)
	if err != nil {
		t.Fatal(err)
	}
	all := map[uint64]int64{}
	for _, e := range entries {
		info, err := e.Info()
		if err != nil {
			t.Fatal(err)
		}
		all[info.Sys().(*syscall.Stat_t).Ino] = info.Size()
	}
	return all
}

func TestAWriteWithinTheRoomTakesNothingAndLeavesTheOldFileWhole(t *testing.T) {
	dir := t.TempDir()
	r := &Reserved{Path: filepath.Join(dir, "file"), Room: 10_000}
	// An earlier release left no room.
	if err := WriteFile(r.Path, []byte("first"), 0o600); err != nil || r.Ready(5) {
		t.Fatal(err, r.Ready(5))
	}
	last := strings.Repeat("a", 50_000)
	r.mustWrite(t, last)
	before := sizes(t, dir)
	if !r.Ready(len(last)) || len(before) != 2 {
		t.Fatalf("one write left %v", before)
	}
	for _, next := range []string{strings.Repeat("b", 55_000), strings.Repeat("c", 40_000), strings.Repeat("d", 45_000)} {
		r.mustWrite(t, next)
		if old, _ := os.ReadFile(r.Path + ReserveSuffix); string(bytes.TrimRight(old, " ")) != last {
			t.Error("the file in force was written to, so a power cut could have torn it")
		}
		for inode, size := range sizes(t, dir) {
			if before[inode] != size {
				t.Errorf("inode %d went from %d bytes to %d", inode, before[inode], size)
			}
		}
		last = next
	}
	r.mustWrite(t, "small")
	if r.mustWrite(t, "smaller"); !r.Ready(7) || r.Ready(20_000) {
		t.Errorf("small contents keep %v", sizes(t, dir))
	}
}

func TestWhatACrashLeftInTheReserveIsNeverRead(t *testing.T) {
	r := &Reserved{Path: filepath.Join(t.TempDir(), "file"), Room: 10_000}
	r.mustWrite(t, "old")
	for _, size := range []int{0, 100, 30_000, 1 << 20} {
		if err := os.WriteFile(r.Path+ReserveSuffix, bytes.Repeat([]byte("x"), size), 0o600); err != nil {
			t.Fatal(err)
		}
		r = &Reserved{Path: r.Path, Room: r.Room}
		r.mustWrite(t, "new")
	}
}

func BenchmarkWrite(b *testing.B) {
	data := bytes.Repeat([]byte("x"), 1000)
	b.Run("plain", func(b *testing.B) {
		path := filepath.Join(b.TempDir(), "file")
		for b.Loop() {
			if err := WriteFile(path, data, 0o600); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("reserved", func(b *testing.B) {
		r := &Reserved{Path: filepath.Join(b.TempDir(), "file"), Room: 32 << 10}
		for b.Loop() {
			if err := r.Write(data); err != nil {
				b.Fatal(err)
			}
		}
	})
}
