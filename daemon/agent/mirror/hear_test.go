package mirror_test

import (
	"os"
	"testing"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/lease"
)

// Whatever its peer says, a replica goes on, and a disk from before the record is not promoted.
func FuzzHear(f *testing.F) {
	sample, err := os.ReadFile("testdata/v1/word")
	if err != nil {
		f.Fatal(err)
	}
	b := newNode(peer, newManifest(), mirror.Task{Duty: mirror.Follow})
	b.open(f, rebooted(me))
	f.Add(b.wordFor(f, me), string(sample), false)
	f.Add(string(sample), "", true)
	f.Fuzz(func(t *testing.T, first, second string, holds bool) {
		task := mirror.Task{Duty: mirror.Follow}
		if holds {
			task = mirror.Task{Duty: mirror.Hold, Copy: 1, Token: 8}
		}
		a := newNode(me, newManifest(), task)
		a.read(2, lease.Record{Period: period, Token: 7, InSync: [2]lease.NodeID{me, peer}, Volume: volume, Stamp: stamp(99)}, true)
		a.open(t, rebooted(peer))
		for _, payload := range []string{first, second} {
			a.Hear(start, b.self, payload)
			for _, cmd := range a.advance(start).Commands {
				if cmd.Op == mirror.OpPromote {
					t.Fatal("it asks to be promoted")
				}
			}
			if a.Report().Promotable {
				t.Fatal("it is promotable")
			}
		}
	})
}
