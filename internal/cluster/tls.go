package cluster

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

// ErrNotMember refuses a TLS peer whose key is not on the roster.
var ErrNotMember = errors.New("the peer's key is not on the roster")

// ServerTLS accepts any member. It calls roster at each handshake, so a removed
// node is refused from then on; closing its open connections is the caller's job.
func (id *Identity) ServerTLS(roster func() *Roster) *tls.Config {
	return KeyTLS(id.TLSPrivate, func(key ed25519.PublicKey) error {
		if _, ok := roster().ByTLSKey(key); !ok {
			return ErrNotMember
		}
		return nil
	})
}

// ClientTLS accepts only the member peer, and only while it is on the roster.
func (id *Identity) ClientTLS(roster func() *Roster, peer lease.NodeID) *tls.Config {
	return KeyTLS(id.TLSPrivate, func(key ed25519.PublicKey) error {
		m, ok := roster().ByTLSKey(key)
		if !ok {
			return ErrNotMember
		}
		if m.ID != peer {
			return fmt.Errorf("node %s answered in place of the one that was dialled", m.Name)
		}
		return nil
	})
}

// Peer returns the member at the other end of a finished handshake.
func (r *Roster) Peer(state tls.ConnectionState) (Member, bool) {
	return r.ByTLSKey(PeerKey(state))
}

func (r *Roster) ByTLSKey(key ed25519.PublicKey) (Member, bool) {
	return r.find(func(m Member) bool { return len(key) > 0 && m.TLSKey.Equal(key) })
}

// PeerKey returns the key of the other end's certificate, or nil.
func PeerKey(state tls.ConnectionState) ed25519.PublicKey {
	if len(state.PeerCertificates) == 0 {
		return nil
	}
	key, _ := state.PeerCertificates[0].PublicKey.(ed25519.PublicKey)
	return key
}

// KeyTLS is mutual TLS 1.3, for either end, in which a peer is judged by its key
// alone. Names and dates in certificates count for nothing, so a wrong wall
// clock never cuts a node off.
func KeyTLS(own ed25519.PrivateKey, accept func(ed25519.PublicKey) error) *tls.Config {
	certificate := sync.OnceValues(func() (*tls.Certificate, error) {
		template := &x509.Certificate{NotBefore: time.Unix(0, 0), NotAfter: NoExpiry}
		der, err := x509.CreateCertificate(rand.Reader, template, template, own.Public(), own)
		return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: own}, err
	})
	return &tls.Config{
		MinVersion:             tls.VersionTLS13,
		GetCertificate:         func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() },
		GetClientCertificate:   func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return certificate() },
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true, //nolint:gosec // VerifyConnection checks the key.
		SessionTicketsDisabled: true,
		VerifyConnection: func(state tls.ConnectionState) error {
			key := PeerKey(state)
			if key == nil {
				return errors.New("the peer has no ed25519 certificate")
			}
			return accept(key)
		},
	}
}

// NoExpiry is the date that X.509 sets aside for a certificate that never expires.
var NoExpiry = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)

const (
	day             = 24 * time.Hour
	certificateLife = 90 * day
	renewAfter      = 30 * day
	// backdate is for a caller whose clock is behind, as by a whole time zone.
	backdate = 14 * time.Hour
)

// CertificateFor is what a member's certificate says if it is signed now.
func CertificateFor(m Member, now time.Time) *x509.Certificate {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: m.Name},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(certificateLife),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames: []string{m.Name, "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	for _, address := range m.CertifiedAddresses() {
		if ip := net.ParseIP(address); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		}
	}
	return template
}

// CertificateDue reports whether a member needs a new certificate. It reads only the wall
// clock, as callers do, so it is right after a step of that clock or a time switched off.
func CertificateDue(leaf *x509.Certificate, m Member, now time.Time) bool {
	fresh := CertificateFor(m, now)
	return leaf.NotAfter.Sub(now) <= certificateLife-renewAfter ||
		// It never expires, or was signed by a clock that was ahead.
		leaf.NotAfter.After(fresh.NotAfter.Add(backdate)) ||
		// The roster names the member otherwise.
		!slices.Equal(leaf.DNSNames, fresh.DNSNames) ||
		!slices.EqualFunc(leaf.IPAddresses, fresh.IPAddresses, net.IP.Equal)
}
