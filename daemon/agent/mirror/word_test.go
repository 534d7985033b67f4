package mirror

import (
	"encoding/binary"
	"os"
	"testing"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

var sampleWord = word{
	Version: 1, Sent: 2, Echo: 3, Invite: FillWhole, Session: 4, Stamp: lease.Stamp{Epoch: 5, Count: 6},
	Says: standing{
		Nonce: 7, Volume: 8, Period: 9, Peer: 10,
		State: cluster.ReplicaUpToDate, Generation: 11, Parent: 12, WasPrimary: true, Link: Connecting,
		Resting: true, Interrupted: true, Promotable: true,
		Size: 13, Backing: 14, Fits: true, Address: Address{0: 15, 47: 16},
	},
}

func readSample(tb testing.TB) string {
	tb.Helper()
	sample, err := os.ReadFile("testdata/v1/word")
	if err != nil {
		tb.Fatal(err)
	}
	return string(sample)
}

// hearOnce returns what a new replica makes of a payload, or nil.
func hearOnce(payload string) *word {
	r := New(lease.Holder{Node: 1}, nil, "shop")
	if !r.Hear(1, lease.Holder{Node: 2}, payload) {
		return nil
	}
	return &r.words.heard[0].word
}

// The sample is a word of version 1, which every later release must still read.
func TestVersion1Word(t *testing.T) {
	sample := readSample(t)
	for name, payload := range map[string]string{"as it is": sample, "with a later release's fields": sample + "later"} {
		if got := hearOnce(payload); got == nil || *got != sampleWord {
			t.Errorf("%s: got %+v", name, got)
		}
	}
	for name, payload := range map[string]string{"empty": "", "cut short": sample[:len(sample)-1], "of version 2": "\x02" + sample[1:]} {
		if got := hearOnce(payload); got != nil {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

// Package mesh checks that a payload of this size fits a datagram.
func TestAWordFitsADatagram(t *testing.T) {
	if n := binary.Size(word{}); n < 0 || n > 512 {
		t.Errorf("a word takes %d bytes", n)
	}
}
