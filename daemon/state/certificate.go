package state

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

// warnWithin is how long before its end a certificate that was not renewed is a problem.
const warnWithin = 30 * 24 * time.Hour

// Certificate is the API's certificate on a node other than the controller. It
// is saved, so that the page and the metrics are there after a start with the
// controller down. It is safe for concurrent use.
type Certificate struct {
	path    string
	current atomic.Pointer[tls.Certificate]
}

// OpenCertificate takes up the certificate in a state directory. One that is missing or damaged waits for Renew.
func OpenCertificate(dir string) *Certificate {
	c := &Certificate{path: filepath.Join(dir, "api-v1.pem")}
	if text, err := os.ReadFile(c.path); err == nil {
		_ = c.use(text)
	}
	return c
}

func (c *Certificate) use(text []byte) error {
	pair, err := tls.X509KeyPair(text, text)
	if err == nil {
		c.current.Store(&pair)
	}
	return err
}

// Certificate returns the one in force.
func (c *Certificate) Certificate() (*tls.Certificate, error) {
	if pair := c.current.Load(); pair != nil {
		return pair, nil
	}
	return nil, errors.New("the controller has not yet signed this node's certificate for the API")
}

// Sign turns a public key into a certificate. Both are in DER.
type Sign func(context.Context, []byte) ([]byte, error)

// Due reports whether the member has no certificate, or needs a new one.
func (c *Certificate) Due(m cluster.Member, now time.Time) bool {
	pair := c.current.Load()
	return pair == nil || cluster.CertificateDue(pair.Leaf, m, now)
}

// Problem is nil unless the certificate is near its end, or past it.
func (c *Certificate) Problem(now time.Time) error {
	pair := c.current.Load()
	if pair == nil || pair.Leaf.NotAfter.Sub(now) > warnWithin {
		return nil
	}
	return fmt.Errorf("the API's certificate is valid only until %s; to renew it, the node must reach the controller, and their clocks agree",
		pair.Leaf.NotAfter.UTC().Format(time.DateOnly))
}

// Discard stops the use of the certificate, and removes it with its key.
func (c *Certificate) Discard() error {
	if c.current.Swap(nil) == nil {
		return nil
	}
	return os.Remove(c.path)
}

// Renew makes a new key, and has it signed. The old key is then gone.
func (c *Certificate) Renew(ctx context.Context, sign Sign) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	public, publicErr := x509.MarshalPKIXPublicKey(key.Public())
	private, privateErr := x509.MarshalECPrivateKey(key)
	if err := errors.Join(publicErr, privateErr); err != nil {
		return err
	}
	signed, err := sign(ctx, public)
	if err != nil {
		return err
	}
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}),
		pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: private})...)
	if err := c.use(text); err != nil {
		return err
	}
	return durable.WriteFile(c.path, text, 0o600)
}
