package mesh

import (
	"math"
	"reflect"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/internal/kernel"
	"github.com/incumbent-ha/incumbent/lease"
)

// fill gives every field a value of its own, so that one which the wire format
// lacks or mixes up is noticed.
func fill(v reflect.Value, next *int) {
	*next++
	switch {
	case v.Kind() == reflect.Struct:
		for i := range v.NumField() {
			fill(v.Field(i), next)
		}
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), next)
	case v.Kind() == reflect.Array:
		for i := range v.Len() {
			fill(v.Index(i), next)
		}
	case v.Kind() == reflect.String:
		v.SetString("web")
	case v.CanInt():
		v.SetInt(int64(*next))
	case v.CanUint():
		v.SetUint(uint64(*next))
	default:
		v.SetBool(true)
	}
}

func filled[T any]() (v T) {
	fill(reflect.ValueOf(&v).Elem(), new(int))
	return v
}

func encodeFrame(h paths.Header, messages ...lease.Message) []byte {
	body := appendHeader(nil, &h)
	for _, m := range messages {
		body = putBytes(body, fieldMessages, appendMessage(nil, &m))
	}
	return body
}

func TestEveryFieldCrossesTheWireAndUnknownOnesAreSkipped(t *testing.T) {
	header, message := filled[paths.Header](), filled[lease.Message]()
	got := paths.Header{From: lease.Holder{Node: header.From.Node}}
	messages, ok := decodeFrame(putBytes(encodeFrame(header, message), 99, []byte("later")), &got)
	if !ok || got != header || !reflect.DeepEqual(messages, []lease.Message{message}) {
		t.Fatalf("%+v %+v came back as %+v %+v", header, message, got, messages)
	}
}

// A message that does not fit is dropped. No real one has both a record and a payload.
func TestLargestMessageFits(t *testing.T) {
	const all = math.MaxUint64
	m := lease.Message{
		Kind: math.MaxUint8, Slot: lease.Slot{Policy: strings.Repeat("a", 63), Index: lease.MaxSlots}, Generation: all,
		Holding: lease.Holding{Holder: lease.Holder{Node: all, Boot: all}, Token: all, Began: maxReading},
		Ballot:  all, Raise: all, Proven: all, Sent: maxReading, Asker: all, Hold: maxReading, Successor: all,
		Close: true, Ready: true, Outcome: math.MaxUint8, Wait: maxReading, Era: all, Written: all,
		Record: &lease.Record{
			Period: all, Token: all, At: maxReading, Writer: all, InSync: [2]lease.NodeID{all, all}, Volume: all, Stamp: lease.Stamp{Epoch: all, Count: all},
		},
		Payload: strings.Repeat("a", 512), // Package mirror checks that its word is no longer.
	}
	if n := len(putBytes(nil, fieldMessages, appendMessage(nil, &m))); n > batchSize {
		t.Errorf("a message takes %d bytes of %d", n, batchSize)
	}
}

func TestLargestHeadersFit(t *testing.T) {
	const all = math.MaxUint64
	h := paths.Header{
		From: lease.Holder{Boot: all}, Clock: maxReading, Seq: all, Digest: all, Interval: paths.IdleInterval,
		Echo: paths.Echo{Boot: all, Clock: maxReading, Age: maxReading}, Heard: math.MaxUint32, Path: paths.Count - 1, Able: true,
	}
	if n := len(appendHeader(nil, &h)); n > maxHeader {
		t.Errorf("a header takes %d bytes", n)
	}
	p := piece{call: all, step: 255, size: MaxAnswer, index: chunks(MaxAnswer), wanted: all, via: all, heardVia: all, failed: true, data: make([]byte, chunkSize)}
	if n := len(appendPiece(nil, &p)); n > maxBody {
		t.Errorf("a piece takes %d bytes", n)
	}
}

func FuzzFrame(f *testing.F) {
	f.Add(encodeFrame(filled[paths.Header](), filled[lease.Message]()))
	f.Fuzz(func(t *testing.T, body []byte) {
		var h, again paths.Header
		messages, ok := decodeFrame(body, &h)
		if !ok {
			return
		}
		if got, ok := decodeFrame(encodeFrame(h, messages...), &again); !ok || again != h || !reflect.DeepEqual(got, messages) {
			t.Fatalf("%+v %+v came back as %+v %+v", h, messages, again, got)
		}
	})
}

func FuzzPiece(f *testing.F) {
	f.Add(appendPiece(nil, &piece{call: 1, step: stepAnswer, size: 3, data: []byte("abc")}))
	f.Fuzz(func(t *testing.T, body []byte) {
		p, ok := decodePiece(body)
		if !ok {
			return
		}
		if got, ok := decodePiece(appendPiece(nil, &p)); !ok || !reflect.DeepEqual(appendPiece(nil, &got), appendPiece(nil, &p)) {
			t.Fatalf("%+v came back as %+v", p, got)
		}
		a := newAssembly(p.size)
		if first, second := a.add(p), a.add(p); first && second {
			t.Fatalf("%+v was taken twice", p)
		}
	})
}

// Bytes from an outsider must all be dropped. The same bytes encrypted by a member
// may mean something, but must not upset the loop.
func FuzzDatagram(f *testing.F) {
	a, b := idlePair(f)
	f.Add(uint8(kindFrame), encodeFrame(filled[paths.Header](), filled[lease.Message]()))
	f.Add(uint8(kindCall), appendPiece(nil, &piece{call: 1, step: stepRequest}))
	key, scratch, number := &a.directory.Load().members[2].key, make([]byte, MaxDatagram), uint64(0)
	f.Fuzz(func(t *testing.T, k uint8, data []byte) {
		b.open(data, a.Address(), scratch)
		if len(b.frames) != 0 {
			t.Fatal("an unencrypted datagram was accepted")
		}
		number++
		b.open(encrypt(nil, key, label{from: 1, to: 2, number: number, kind: kind(k)}, data), a.Address(), scratch)
		if len(b.frames) != 0 {
			b.Receive(kernel.Boot(), <-b.frames)
			b.Flush(kernel.Boot())
		}
	})
}
