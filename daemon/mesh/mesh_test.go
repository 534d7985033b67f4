package mesh

import (
	"bytes"
	"encoding/binary"
	"maps"
	"net"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestFirstDatagramCarriesMessages(t *testing.T) {
	for _, ip := range []string{"127.0.0.1", "::1"} {
		a, b := newNode(t, 1, ip, nil), newNode(t, 2, ip, nil)
		join(a, b)
		a.send(2, probe(1))
		b.expect(t, probe(1))
	}
}

func TestManySlotsShareSmallDatagrams(t *testing.T) {
	a, b := newNode(t, 1, "127.0.0.1", nil), newNode(t, 2, "127.0.0.1", nil)
	wire := newTap(t, b, always)
	join(a, b)
	envelopes := make([]lease.Envelope, 500)
	for i := range envelopes {
		envelopes[i] = lease.Envelope{To: 2, Message: probe(i)}
	}
	a.do(func() { a.Queue(envelopes) })
	for _, e := range envelopes {
		b.expect(t, e.Message)
	}
	if n := len(wire.datagrams()); n > 20 {
		t.Errorf("500 messages took %d datagrams", n)
	}
	for _, d := range wire.datagrams() {
		if len(d) > MaxDatagram || bytes.Contains(d, []byte("web")) {
			t.Fatalf("too long or not encrypted: %q", d)
		}
	}
}

// behindRelay returns two nodes that list no address, and their relay.
func behindRelay(t *testing.T, handler Handler) (a, b, relay *node) {
	a, b = newNode(t, 1, "127.0.0.1", nil), newNode(t, 2, "127.0.0.1", handler)
	relay = newNode(t, 3, "127.0.0.1", nil, api.RoleRelay)
	a.member.Addresses, b.member.Addresses = nil, nil
	join(a, b, relay)
	eventually(t, "both reach the relay", func() bool { return a.hears(3) && b.hears(3) })
	return a, b, relay
}

func TestRelayForwardsWhileItsLoopIsStalled(t *testing.T) {
	a, b, relay := behindRelay(t, nil)
	relay.do(func() {
		envelopes := make([]lease.Envelope, 200)
		for i := range envelopes {
			envelopes[i] = lease.Envelope{To: 2, Message: probe(i)}
		}
		a.do(func() { a.Queue(envelopes) })
		for _, e := range envelopes {
			b.expect(t, e.Message)
		}
		b.send(1, probe(2))
		a.expect(t, probe(2))
	})
}

func TestFrameOnTwoPathsCountsOnce(t *testing.T) {
	a, b := newNode(t, 1, "127.0.0.1", nil), newNode(t, 2, "127.0.0.1", nil)
	join(a, b, newNode(t, 3, "127.0.0.1", nil, api.RoleRelay))
	for i := range 100 {
		a.send(2, probe(i))
		b.expect(t, probe(i))
	}
	if dropped := b.Dropped(); len(dropped) != 0 {
		t.Errorf("second copies were counted as drops: %v", dropped)
	}
}

func TestRemovedNodeGetsNothing(t *testing.T) {
	a, b, relay := behindRelay(t, nil)
	relay.do(func() { relay.SetRoster(rosterOf(a, relay)) })
	a.send(2, probe(1))
	b.send(1, probe(2))
	eventually(t, "the relay refuses both directions", func() bool {
		dropped := relay.Dropped()
		return dropped["no_route"] > 0 && dropped["not_a_member"] > 0
	})
	if len(a.got)+len(b.got) != 0 {
		t.Error("a message got through")
	}
}

// encryptedBy returns a frame as from would send it to to, after edit has changed its label.
func encryptedBy(from, to *node, number uint64, edit func(*label)) []byte {
	l := label{from: from.self, to: to.self, process: from.process, number: number, kind: kindFrame}
	edit(&l)
	body := appendHeader(nil, &paths.Header{From: lease.Holder{Boot: 7}, Seq: number})
	return encrypt(nil, &from.directory.Load().members[to.self].key, l, body)
}

func unchanged(*label) {}

// badDatagrams delivers one good datagram, for some of the others to replay.
func badDatagrams(a, b *node, deliver func([]byte)) map[string][][]byte {
	good := encryptedBy(a, b, 5000, unchanged)
	deliver(good)
	with := func(i int, v byte) []byte { d := bytes.Clone(good); d[i] ^= v; return d }
	reflected := encryptedBy(b, a, 1, unchanged)
	binary.BigEndian.PutUint64(reflected[1:], uint64(a.self))
	return map[string][][]byte{
		"truncated":       {{}, good[:boxOverhead-1]},
		"oversized":       {append(bytes.Clone(good), make([]byte, MaxDatagram)...)},
		"unknown_version": {with(0, 2)},
		"not_a_member":    {with(1, 1)},
		"forged": {
			with(20, 1), with(len(good)-1, 1), good[:len(good)-1], reflected,
			encryptedBy(a, b, 5001, func(l *label) { l.to = 9 }),
		},
		"replayed": {good, encryptedBy(a, b, 1, unchanged)},
	}
}

func idlePair(t testing.TB) (a, b *node) {
	a, b = newNode(t, 1, "127.0.0.1", nil), newNode(t, 2, "127.0.0.1", nil)
	a.SetRoster(rosterOf(a, b))
	b.SetRoster(rosterOf(a, b))
	return a, b
}

func TestOnlyANodeThatForwardsNothingSparesItsReader(t *testing.T) {
	for role, want := range map[api.Role]bool{api.RoleRunner: true, api.RoleRelay: false} {
		a, b := newNode(t, 1, "127.0.0.1", nil), newNode(t, 2, "127.0.0.1", nil, role)
		a.SetRoster(rosterOf(a, b))
		b.SetRoster(rosterOf(a, b))
		announced := make(chan bool, 1)
		b.OnFrames(func(spare bool) {
			<-b.Frames()
			announced <- spare
		})
		a.sendTo(b.Address(), encryptedBy(a, b, 1, unchanged))
		if spare := <-announced; spare != want {
			t.Errorf("a %s's reader is spare: %v", role, spare)
		}
	}
}

func TestAFrameIsAnnouncedThoughTheSocketIsNeverEmpty(t *testing.T) {
	a, b := idlePair(t)
	announced := make(chan bool)
	b.OnFrames(func(spare bool) {
		<-b.Frames()
		announced <- spare
		<-announced
	})
	a.sendTo(b.Address(), encryptedBy(a, b, 1, unchanged))
	<-announced
	a.sendTo(b.Address(), encryptedBy(a, b, 2, unchanged))
	for range 10 * burst {
		a.sendTo(b.Address(), []byte("junk"))
	}
	announced <- true
	spare := <-announced
	junk := b.Dropped()["truncated"]
	announced <- true
	if spare || junk >= burst {
		t.Errorf("the frame waited for %d datagrams, and the reader is spare: %v", junk, spare)
	}
}

func TestBadDatagramsAreDroppedAndCounted(t *testing.T) {
	a, b := idlePair(t)
	conn, err := net.Dial("udp", b.Address().String())
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	send := func(datagram []byte) {
		if _, err := conn.Write(datagram); err != nil {
			t.Fatal(err)
		}
	}
	bad := badDatagrams(a, b, send)
	bad["not_a_relay"] = [][]byte{encryptedBy(a, b, 1, func(l *label) { l.kind = kindForward })}
	bad["malformed"] = [][]byte{encryptedBy(a, b, 1, func(l *label) { l.kind = 99 })}
	want := map[string]uint64{}
	for cause, datagrams := range bad {
		for _, d := range datagrams {
			send(d)
			want[cause]++
		}
		eventually(t, cause+" is counted", func() bool { return maps.Equal(b.Dropped(), want) })
	}
	if n := len(b.Frames()); n != 1 {
		t.Errorf("%d frames reached the loop, want only the good one", n)
	}
}

func TestBadDatagramsAllocateNothing(t *testing.T) {
	a, b := idlePair(t)
	source, scratch := a.Address(), make([]byte, MaxDatagram)
	for cause, datagrams := range badDatagrams(a, b, func(good []byte) { b.open(good, a.Address(), make([]byte, MaxDatagram)) }) {
		for _, d := range datagrams {
			if n := testing.AllocsPerRun(100, func() { b.open(d, source, scratch) }); n != 0 {
				t.Errorf("a %s datagram allocates %v times", cause, n)
			}
		}
	}
}

func TestRecordingsOfManyProcessesFillNothingWithoutBound(t *testing.T) {
	a, b := idlePair(t)
	scratch := make([]byte, MaxDatagram)
	for process := range uint64(frameQueue + 10) {
		b.open(encryptedBy(a, b, process+1, func(l *label) { l.process = process }), a.Address(), scratch)
	}
	if n := len(b.directory.Load().members[1].streams); n != maxStreams {
		t.Errorf("%d replay windows are kept", n)
	}
	if f := <-b.Frames(); f.header.Seq != 11 || b.Dropped()["queue_full"] != 10 {
		t.Errorf("the oldest frame left is %d; dropped: %v", f.header.Seq, b.Dropped())
	}
}

func TestRelayCannotSpeakForAnother(t *testing.T) {
	a, b, relay := behindRelay(t, nil)
	forged := encryptedBy(relay, b, 1<<20, func(l *label) { l.from = a.self })
	relay.sendTo(b.Address(), forged)
	binary.BigEndian.PutUint64(forged[1:], uint64(a.self))
	relay.sendTo(b.Address(), forged)
	eventually(t, "both are refused", func() bool { return b.Dropped()["forged"] == 2 })
}
