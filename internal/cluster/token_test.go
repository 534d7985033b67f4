package cluster

import (
	"reflect"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

var sampleToken = JoinToken{
	Key:         FingerprintOf([]byte("key")),
	Secret:      [JoinSecretSize]byte{1, 2, 3},
	Controllers: []string{"192.0.2.1:7441", "[2001:db8::1]:7441"},
}

func TestATokenSurvivesBeingCopied(t *testing.T) {
	text := sampleToken.Encode()
	for _, copied := range []string{text, text + "\r\n", "\ufeff " + text, strings.ToUpper(text), text[:40] + "\n  " + text[40:]} {
		if got, err := ParseJoinToken(copied); err != nil || !reflect.DeepEqual(got, sampleToken) {
			t.Errorf("%q: got %v, %v", copied, got, err)
		}
	}
}

func TestADamagedTokenIsRefused(t *testing.T) {
	text := sampleToken.Encode()
	for i := range len(text) - 1 {
		typo := "a"
		if text[i] == 'a' {
			typo = "b"
		}
		for _, damaged := range []string{text[:i], text[:i] + typo + text[i+1:]} {
			if _, err := ParseJoinToken(damaged); api.CodeOf(err) != api.CodeTokenInvalid {
				t.Errorf("%q: got %v", damaged, err)
			}
		}
	}
	if _, err := ParseJoinToken("inc2" + text[4:]); api.CodeOf(err) != api.CodeNewerVersion {
		t.Errorf("a newer format: got %v", err)
	}
}

func FuzzParseJoinToken(f *testing.F) {
	f.Add(sampleToken.Encode())
	f.Fuzz(func(t *testing.T, text string) {
		token, err := ParseJoinToken(text)
		if err != nil {
			if api.CodeOf(err) == "" {
				t.Fatalf("a refusal with no code: %v", err)
			}
			return
		}
		if again, err := ParseJoinToken(token.Encode()); err != nil || !reflect.DeepEqual(again, token) {
			t.Fatalf("%v came back as %v, %v", token, again, err)
		}
	})
}
