package drbd

import (
	"os"
	"testing"
)

func TestOnlyAVolumeThatWasGivenUpMakesRoom(t *testing.T) {
	for _, unused := range [][]uint64{nil, {2}} {
		p := place{Dirs: Dirs{Data: t.TempDir()}, policy: "a", unused: unused}
		file := make([]byte, 64*mib)
		copy(file, frameFixed(imageMagic, headerFor(2, 32*mib)))
		if err := os.MkdirAll(p.dir(), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(p.image(), file, 0o600); err != nil {
			t.Fatal(err)
		}
		aside, err := p.clear(4)
		if _, gone := os.Stat(p.image()); err != nil || gone == nil || (aside == "") != (unused != nil) {
			t.Errorf("with %v given up, it was set aside as %q: %v", unused, aside, err)
		}
	}
}

func TestAnImageThatWasNeverFinishedLeavesRoomForTheNext(t *testing.T) {
	p := place{Dirs: Dirs{Data: t.TempDir()}, policy: "a"}
	if err := os.WriteFile(p.image()+unfinished, make([]byte, 64*mib), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := p.reclaimable(nil); got < 64*mib {
		t.Errorf("%d bytes count as room", got)
	}
}
