package mesh

import (
	"os"
	"reflect"
	"testing"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/lease"
)

// The samples are datagrams of version 1, which every later release must still read.
func TestVersion1Datagrams(t *testing.T) {
	key := [32]byte{1, 2, 3}
	open := func(name string, k kind) []byte {
		datagram, err := os.ReadFile("testdata/v1/" + name)
		if err != nil {
			t.Fatal(err)
		}
		l, body, ok := decrypt(nil, &key, datagram)
		if !ok || datagram[0] != version || statedSender(datagram) != 1 || l != (label{from: 1, to: 2, process: 3, number: 4, kind: k, relayed: true}) {
			t.Fatalf("%s has the label %+v", name, l)
		}
		return body
	}

	wantHeader := paths.Header{
		From: lease.Holder{Boot: 5}, Clock: 6, Seq: 7, Echo: paths.Echo{Boot: 8, Clock: 9, Age: 10},
		Digest: 11, Interval: 12, Heard: 13, Path: 14, Able: true,
	}
	var wantMessages []lease.Message
	for _, k := range []lease.Kind{
		lease.KindProbe, lease.KindClaim, lease.KindRenew, lease.KindGrant, lease.KindState, lease.KindRelease, lease.KindProvisional, lease.KindNotice,
	} {
		wantMessages = append(wantMessages, lease.Message{
			Kind: k, Slot: lease.Slot{Policy: "web", Index: 15}, Generation: 16,
			Holding: lease.Holding{Holder: lease.Holder{Node: 17, Boot: 18}, Token: 19, Began: 20},
			Ballot:  21, Raise: 22, Proven: 23, Sent: 24, Asker: 25, Hold: 26, Successor: 27, Close: k == lease.KindGrant, Ready: k == lease.KindNotice,
		})
	}
	wantPiece := piece{call: 5, step: stepAnswer, size: 3, wanted: 6, via: 7, heardVia: 8, failed: true, data: []byte("abc")}

	var header paths.Header
	if messages, ok := decodeFrame(open("frame", kindFrame), &header); !ok || header != wantHeader || !reflect.DeepEqual(messages, wantMessages) {
		t.Errorf("the frame is %+v %+v", header, messages)
	}
	if got, ok := decodePiece(open("call", kindCall)); !ok || !reflect.DeepEqual(got, wantPiece) {
		t.Errorf("the piece is %+v", got)
	}
}
