package link

import (
	"bytes"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/internal/config"
)

func FuzzWhatIsReadWritesBackTheSame(f *testing.F) {
	f.Add(appendFrame(nil, kindOpen, Target{Policy: "web", Service: "db", Port: 53, UDP: true}.encode()))
	f.Add(appendFrame(nil, kindParty, Party{Route: "tcp port 80", Client: "2001:db8::/64"}.encode()))
	f.Add(preamble(purposeLeg, make([]byte, len(ticket{}))...))
	f.Add([]byte{byte(Data), 0xff, 0xff, 0xff})
	f.Fuzz(func(t *testing.T, data []byte) {
		if purpose, _, err := readPreamble(bytes.NewReader(data)); err == nil && !bytes.HasPrefix(data, preamble(purpose)) {
			t.Fatal("the preamble differs")
		}
		kind, payload, err := readMessage(bytes.NewReader(data))
		if err != nil {
			return
		}
		if !bytes.HasPrefix(data, appendFrame(nil, kind, []byte(payload))) {
			t.Fatal("the frame differs")
		}
		if target, err := parseTarget(payload); err == nil && string(target.encode()) != payload {
			t.Fatal("the target differs")
		}
		if party, err := parseParty(payload); err == nil && string(party.encode()) != payload {
			t.Fatal("the party differs")
		}
	})
}

func TestANewerVersionIsRefusedByName(t *testing.T) {
	_, _, err := readPreamble(strings.NewReader("INCL\x07\x01"))
	if err == nil || !strings.Contains(err.Error(), "link version 7") {
		t.Fatalf("got %v", err)
	}
}

func TestTrafficLeavesTheDaemonDescriptors(t *testing.T) {
	for _, files := range []int{8192, 20000, 1 << 20} {
		l := config.Default().Limits
		l.Connections = 1 << 30
		l = affordable(l, files)
		if most := 2*l.Connections + 2*maxAccepted + l.Handshakes; most > files-reservedFiles || l.Connections < files/4 {
			t.Errorf("with %d files, %d connections may take %d", files, l.Connections, most)
		}
	}
}
