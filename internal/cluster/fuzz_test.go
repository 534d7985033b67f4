package cluster

import (
	"bytes"
	"crypto/ed25519"
	"encoding/json"
	"reflect"
	"testing"
)

// fixedSigner has the same key in each of the fuzzer's processes.
func fixedSigner() *Signer {
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))
	return &Signer{Chain: Chain{{Key: key.Public().(ed25519.PublicKey)}}, Key: key}
}

func FuzzOnlyWhatWasSignedOpens(f *testing.F) {
	signer := fixedSigner()
	manifest, roster := must(signer.SignManifest(&Manifest{Revision: 7})), must(signer.SignRoster(&Roster{Revision: 8}))
	f.Add(must(json.Marshal(manifest)))
	f.Add(must(json.Marshal(roster)))
	f.Add([]byte(`{"version":1,"kind":"manifest","epoch":18446744073709551615}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var doc Signed
		if json.Unmarshal(data, &doc) != nil {
			return
		}
		if _, err := signer.Chain.OpenManifest(doc); (err == nil) != reflect.DeepEqual(doc, manifest) {
			t.Fatalf("%+v as a manifest: %v", doc, err)
		}
		if _, err := signer.Chain.OpenRoster(doc); (err == nil) != reflect.DeepEqual(doc, roster) {
			t.Fatalf("%+v as a roster: %v", doc, err)
		}
	})
}

// A restored controller signs again what it has opened.
func FuzzManifestKeepsItsMeaningWhenSignedAgain(f *testing.F) {
	signer := fixedSigner()
	f.Add([]byte(`{"revision":7,"policy":{"name":"web","timing":"fast","stopTimeout":"10s","routes":[{"listen":80,"port":8080}]}}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		doc := Signed{Version: documentVersion, Kind: KindManifest, Body: body}
		doc.Signature = ed25519.Sign(signer.Key, doc.message())
		m, err := signer.Chain.OpenManifest(doc)
		if err != nil {
			return
		}
		second := must(signer.SignManifest(m))
		if third := must(signer.SignManifest(must(signer.Chain.OpenManifest(second)))); !bytes.Equal(second.Body, third.Body) {
			t.Fatalf("%s became %s", second.Body, third.Body)
		}
	})
}

func FuzzNoOutsiderExtendsAChain(f *testing.F) {
	signer := fixedSigner()
	next := ChainLink{Key: bytes.Repeat([]byte{1}, ed25519.PublicKeySize)}
	next.Signature = ed25519.Sign(signer.Key, linkMessage(1, next.Key))
	f.Add(must(json.Marshal(Chain{signer.Chain[0], next})))
	f.Add([]byte(`[{},{"key":"AA=="}]`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var offered Chain
		if json.Unmarshal(data, &offered) != nil {
			return
		}
		got, err := signer.Chain.Follow(offered)
		if err == nil && (got.Cluster() != signer.Chain.Cluster() || len(got) > 1 && !reflect.DeepEqual(got[1], next)) {
			t.Fatalf("followed %+v", got)
		}
	})
}

func FuzzParseIdentity(f *testing.F) {
	f.Add(must(json.Marshal(NewIdentity())))
	f.Add([]byte(`{"version":1,"tlsPrivate":"AA=="}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		id, err := ParseIdentity(data)
		if err != nil {
			return
		}
		if again, err := ParseIdentity(must(json.Marshal(id))); err != nil || again.ID() != id.ID() || again.BoxPrivate != id.BoxPrivate {
			t.Fatalf("it does not come back the same: %v", err)
		}
	})
}
