package state

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"os"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

var (
	n2    = cluster.Member{Name: "n2", Addresses: []string{"192.0.2.2", "2001:db8::2"}}
	today = time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
)

func renew(t *testing.T, s *Certificate, template *x509.Certificate) {
	t.Helper()
	err := s.Renew(t.Context(), func(_ context.Context, der []byte) ([]byte, error) {
		key, err := x509.ParsePKIXPublicKey(der)
		if err != nil {
			return nil, err
		}
		return x509.CreateCertificate(rand.Reader, template, &x509.Certificate{}, key, ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)))
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestACertificateIsDueByTheWallClockAlone(t *testing.T) {
	for days, want := range map[int]struct{ due, problem bool }{
		-400: {true, false}, -1: {true, false}, 0: {}, 29: {}, 30: {true, false}, 59: {true, false}, 60: {true, true}, 400: {true, true},
	} {
		dir, now := t.TempDir(), today.AddDate(0, 0, days)
		renew(t, OpenCertificate(dir), cluster.CertificateFor(n2, today))
		s := OpenCertificate(dir)
		if s.Due(n2, now) != want.due || (s.Problem(now) != nil) != want.problem {
			t.Errorf("on day %d: due is %v, and the problem %v", days, s.Due(n2, now), s.Problem(now))
		}
		if renew(t, s, cluster.CertificateFor(n2, now)); s.Due(n2, now) || s.Problem(now) != nil {
			t.Errorf("on day %d, a renewal did not mend it", days)
		}
	}
}

func TestACertificateFollowsTheRosterAndReplacesAnEndlessOne(t *testing.T) {
	s := OpenCertificate(t.TempDir())
	if !s.Due(n2, today) {
		t.Error("a node with no certificate asks for none")
	}
	renew(t, s, cluster.CertificateFor(n2, today))
	if !s.Due(cluster.Member{Name: "n2", Addresses: []string{"192.0.2.2"}}, today) {
		t.Error("it goes on naming an address that the roster has dropped")
	}
	endless := cluster.CertificateFor(n2, today)
	endless.NotBefore, endless.NotAfter = time.Unix(0, 0), cluster.NoExpiry
	if renew(t, s, endless); !s.Due(n2, today) {
		t.Error("an endless certificate is kept")
	}
	if err := s.Discard(); err != nil {
		t.Fatal(err)
	}
	_, served := s.Certificate()
	if _, err := os.Stat(s.path); served == nil || err == nil {
		t.Errorf("after a discard: %v, %v", served, err)
	}
}
