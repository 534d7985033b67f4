package cluster

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"slices"
	"time"
)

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
