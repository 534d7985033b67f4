package mesh

import (
	"os"
	"reflect"
	"testing"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/lease"
)

func openSample(t *testing.T, name string, k kind) []byte {
	t.Helper()
	datagram, err := os.ReadFile("testdata/v1/" + name)
	if err != nil {
		t.Fatal(err)
	}
	l, body, ok := decrypt(nil, &[32]byte{1, 2, 3}, datagram)
	if !ok || datagram[0] != version || statedSender(datagram) != 1 || l != (label{from: 1, to: 2, process: 3, number: 4, kind: k, relayed: true}) {
		t.Fatalf("%s has the label %+v", name, l)
	}
	return body
}

// The samples are datagrams of version 1, which every later release must still read.
func TestVersion1Datagrams(t *testing.T) {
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
	if messages, ok := decodeFrame(openSample(t, "frame", kindFrame), &header); !ok || header != wantHeader || !reflect.DeepEqual(messages, wantMessages) {
		t.Errorf("the frame is %+v %+v", header, messages)
	}
	if got, ok := decodePiece(openSample(t, "call", kindCall)); !ok || !reflect.DeepEqual(got, wantPiece) {
		t.Errorf("the piece is %+v", got)
	}
}

func TestVersion1DatagramOfAMirror(t *testing.T) {
	slot := lease.Slot{Policy: "shop"}
	record := &lease.Record{Period: 5, Token: 6, At: 7, Writer: 8, InSync: [2]lease.NodeID{9, 10}, Volume: 11, Stamp: lease.Stamp{Epoch: 12, Count: 13}}
	want := []lease.Message{
		{Kind: lease.KindGrant, Slot: slot, Record: record, Era: 14, Written: 15},
		{Kind: lease.KindReplica, Slot: slot, Payload: "\x00\xffword"},
	}
	if got, ok := decodeFrame(openSample(t, "mirror", kindFrame), new(paths.Header)); !ok || !reflect.DeepEqual(got, want) {
		t.Errorf("the frame is %+v", got)
	}
}
