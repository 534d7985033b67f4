package cluster

import (
	"crypto/ed25519"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestAChangedDocumentDoesNotOpen(t *testing.T) {
	first := NewSigner()
	signer := first.Rotate()
	good := must(signer.SignManifest(&Manifest{Revision: 7}))
	if m, err := signer.Chain.OpenManifest(good); err != nil || m.Revision != 7 {
		t.Fatalf("got %v, %v", m, err)
	}
	roster := must(signer.SignRoster(&Roster{Revision: 7}))
	for name, change := range map[string]func(*Signed){
		"body":          func(d *Signed) { d.Body = []byte(`{"revision":8}`) },
		"epoch":         func(d *Signed) { d.Epoch = 0 },
		"unknown epoch": func(d *Signed) { d.Epoch = 2 },
		"no signature":  func(d *Signed) { d.Signature = nil },
		"a roster":      func(d *Signed) { *d = roster },
		"relabelled":    func(d *Signed) { *d = roster; d.Kind = KindManifest },
		"other cluster": func(d *Signed) { *d = must(NewSigner().SignManifest(&Manifest{})) },
	} {
		doc := good
		change(&doc)
		if _, err := signer.Chain.OpenManifest(doc); err == nil {
			t.Errorf("%s: it opened", name)
		}
	}
	good.Version++
	if _, err := signer.Chain.OpenManifest(good); api.CodeOf(err) != api.CodeNewerVersion {
		t.Errorf("a newer format: got %v", err)
	}
}

func TestAChainIsFollowedOnlyForward(t *testing.T) {
	zero := NewSigner()
	one := zero.Rotate()
	two := one.Rotate()
	if got, err := zero.Chain.Follow(two.Chain); err != nil || got.Epoch() != 2 {
		t.Errorf("two missed rotations: %v", err)
	}
	if got, err := two.Chain.Follow(zero.Chain); err != nil || got.Epoch() != 2 {
		t.Errorf("an older chain must change nothing: %v", err)
	}
	for name, offered := range map[string]Chain{
		"a longer fork by a retired key": zero.Rotate().Rotate().Chain,
		"another cluster":                NewSigner().Rotate().Rotate().Chain,
		"an unsigned key":                append(slices.Clone(one.Chain), ChainLink{Key: NewSigner().Chain.Current()}),
		"a key of the wrong length":      {zero.Chain[0], {Key: ed25519.PublicKey{1}}, {}},
	} {
		if _, err := one.Chain.Follow(offered); err == nil {
			t.Errorf("%s was followed", name)
		}
	}
}

func TestAnIdentityKeepsItsIDAndRefusesDamage(t *testing.T) {
	id := NewIdentity()
	data := must(json.Marshal(id))
	if got := must(ParseIdentity(data)); got.ID() != id.ID() || got.BoxPrivate != id.BoxPrivate {
		t.Error("the keys changed on their way through the file")
	}
	for text, want := range map[string]string{
		string(data[:len(data)/2]):          "damaged",
		`{"version":1}`:                     "a key is missing",
		`{"version":2,"tlsPrivate":[true]}`: "format version 2",
	} {
		if _, err := ParseIdentity([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTLSJoinsOnlyTheMembersMeant(t *testing.T) {
	a, b, c, outsider := NewIdentity(), NewIdentity(), NewIdentity(), NewIdentity()
	roster := &Roster{Members: []Member{a.Member(), b.Member(), c.Member()}}
	current := func() *Roster { return roster }
	connect := func(client, server, meant *Identity) bool {
		listener := must(tls.Listen("tcp", "127.0.0.1:0", server.ServerTLS(current)))
		defer listener.Close()
		raw := must(net.Dial("tcp", listener.Addr().String()))
		defer raw.Close()
		dialled := make(chan error)
		go func() { dialled <- tls.Client(raw, client.ClientTLS(current, meant.ID())).Handshake() }()
		conn, _ := must(listener.Accept()).(*tls.Conn)
		defer conn.Close()
		if accepted := conn.Handshake(); <-dialled != nil || accepted != nil {
			return false
		}
		if peer, _ := roster.Peer(conn.ConnectionState()); peer.ID != client.ID() {
			t.Errorf("the server took its peer for %d", peer.ID)
		}
		return true
	}
	if !connect(a, b, b) {
		t.Error("two members did not connect")
	}
	if connect(outsider, b, b) || connect(a, outsider, outsider) || connect(a, c, b) {
		t.Error("an outsider, or the wrong member, was accepted")
	}
	roster = &Roster{Members: roster.Members[1:]}
	if connect(a, b, b) {
		t.Error("a removed member was accepted")
	}
}

func TestASecretIsNotPrinted(t *testing.T) {
	b := Bundle{Secrets: []Secret{{Value: SecretValue("A")}}}
	for _, verb := range []string{"%v", "%+v", "%#v"} {
		if text := fmt.Sprintf(verb, b); !strings.Contains(text, hidden) {
			t.Errorf("%s printed %s", verb, text)
		}
	}
}
