package link

import (
	"strings"
	"testing"
)

// These bytes are version 1, which every later release must still read.
func TestVersion1Link(t *testing.T) {
	sample := strings.NewReader("INCL\x01\x03" + "sixteen bytes..." + "\x08\x00\x00\x09" + "\x01\x00\x35web/db")
	if purpose, got, err := readPreamble(sample); err != nil || purpose != purposeLeg || string(got[:]) != "sixteen bytes..." {
		t.Fatalf("the preamble is %d %q, %v", purpose, got, err)
	}
	kind, payload, err := readMessage(sample)
	if target, _ := parseTarget(payload); err != nil || kind != kindOpen || target != (Target{Policy: "web", Service: "db", Port: 53, UDP: true}) {
		t.Errorf("the frame is %d %+v, %v", kind, target, err)
	}
	if party, err := parseParty("192.0.2.1 tcp port 80"); err != nil || party != (Party{Route: "tcp port 80", Client: "192.0.2.1"}) {
		t.Errorf("the party is %+v, %v", party, err)
	}
	for i, kind := range []Kind{
		Data, End, Leave, kindBye, kindAbort, kindPing, kindPong, kindOpen, kindAccept, kindDecline, kindBusy,
		kindRegister, kindUnregister, kindCall, kindRinging, kindNoAnswer, kindRing, kindPass, kindBind, kindParty,
	} {
		if int(kind) != i+1 {
			t.Errorf("kind %d has become %d", i+1, kind)
		}
	}
}
