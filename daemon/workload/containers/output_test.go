package containers

import (
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyAbandonedOutputIsTakenAndAStalledLogBlocksNothing(t *testing.T) {
	open := func(logged bool) (*pipe, func(int)) {
		var ends [2]int
		if err := unix.Pipe2(ends[:], unix.O_NONBLOCK|unix.O_CLOEXEC); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _, _ = unix.Close(ends[0]), unix.Close(ends[1]) })
		return &pipe{fd: ends[0], size: 4096, logged: logged}, func(n int) {
			if _, err := unix.Write(ends[1], make([]byte, n)); err != nil {
				t.Fatal(err)
			}
		}
	}
	stream, say := open(true)
	own, sayToItself := open(false)
	notes, stalled := make(chan string, 1), make(chan struct{})
	defer close(stalled)
	log := &relog{write: func(note string, _ []byte) error { notes <- note; <-stalled; return nil }}

	say(10)
	sayToItself(10)
	for look := 1; look <= abandonedAfter; look++ {
		if relieve([]*pipe{stream, own}, log); (stream.left == 0) != (look == abandonedAfter) || own.left != 10 {
			t.Fatalf("after look %d the stream has %d bytes, and the container's own pipe %d", look, stream.left, own.left)
		}
	}
	if note := <-notes; note != noteTookOver {
		t.Errorf("the log was told %q", note)
	}
	say(3000)
	if relieve([]*pipe{stream}, log); stream.left != 0 || log.note != noteLost {
		t.Errorf("with the log stalled the stream has %d bytes, and the log is owed %q", stream.left, log.note)
	}
}
