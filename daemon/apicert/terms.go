package apicert

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/cluster"
)

const (
	day        = 24 * time.Hour
	lifetime   = 90 * day
	renewAfter = 30 * day
	// warnWithin is how long before its end a certificate that was not renewed is a problem.
	warnWithin = 30 * day
	// backdate is for a caller whose clock is behind, as by a whole time zone.
	backdate = 14 * time.Hour
)

// Template is what a member's certificate says if it is signed now.
func Template(m cluster.Member, now time.Time) *x509.Certificate {
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: m.Name},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(lifetime),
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

// Due reports whether a member needs a new certificate. It reads only the wall
// clock, as callers do, so it is right after a step of that clock or a time switched off.
func Due(leaf *x509.Certificate, m cluster.Member, now time.Time) bool {
	fresh := Template(m, now)
	return leaf.NotAfter.Sub(now) <= lifetime-renewAfter ||
		// It never expires, or was signed by a clock that was ahead.
		leaf.NotAfter.After(fresh.NotAfter.Add(backdate)) ||
		// The roster names the member otherwise.
		!slices.Equal(leaf.DNSNames, fresh.DNSNames) ||
		!slices.EqualFunc(leaf.IPAddresses, fresh.IPAddresses, net.IP.Equal)
}
