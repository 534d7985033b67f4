package controller

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"maps"
	"net"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/cluster"
	"github.com/incumbent-ha/incumbent/controller/records"
)

const maxAPITokens = 256

// apiTokenRecord has only the token's hash.
type apiTokenRecord struct {
	Hash      string    `json:"hash"`
	Scope     api.Scope `json:"scope"`
	CreatedAt time.Time `json:"createdAt"`
}

// CreateAPIToken makes a token for the API over TCP. Only this call returns it.
func (c *Controller) CreateAPIToken(ctx context.Context, req api.APITokenRequest) (api.APIToken, error) {
	if err := api.CheckSecretName(req.Name); err != nil {
		return api.APIToken{}, api.Errorf(api.CodeInvalid, "a token is named like a secret: %v", err)
	}
	scope := api.Scope(strings.ToLower(string(req.Scope)))
	if scope != api.ScopeAdmin && scope != api.ScopeReadOnly {
		return api.APIToken{}, api.Errorf(api.CodeInvalid, "%q is not a scope", req.Scope).
			WithRemedy("use %s or %s", api.ScopeAdmin, api.ScopeReadOnly)
	}
	token := api.APIToken{Name: req.Name, Scope: scope, Token: "incapi1-" + strings.ToLower(rand.Text())}
	err := c.changeFor(ctx, func(t *txn) error {
		existing := maps.Collect(records.All[apiTokenRecord](t.Tx, tableAPITokens))
		if _, taken := existing[req.Name]; taken {
			return api.Errorf(api.CodeNameTaken, "there is already an API token named %s", req.Name).WithRemedy("remove it, or choose another name")
		}
		if len(existing) >= maxAPITokens {
			return api.Errorf(api.CodeConflict, "the cluster has %d API tokens, which is the limit", maxAPITokens).WithRemedy("remove one")
		}
		var ca authority
		t.Get(tableMeta, keyAuthority, &ca)
		token.CreatedAt, token.Certificate = t.now.Wall, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Certificate}))
		t.Put(tableAPITokens, req.Name, apiTokenRecord{Hash: hashOf([]byte(token.Token)), Scope: scope, CreatedAt: t.now.Wall})
		t.record(api.Event{Type: api.EventAPITokenCreated, Message: string(scope) + " API token " + req.Name + " was made"})
		return t.editRoster(func(*cluster.Roster) {})
	})
	if err != nil {
		return api.APIToken{}, err
	}
	return token, nil
}

// APITokens lists the tokens by name.
func (c *Controller) APITokens(context.Context) ([]api.APIToken, error) {
	tokens := []api.APIToken{}
	err := c.db.View(func(tx *records.Tx) error {
		for name, r := range records.All[apiTokenRecord](tx, tableAPITokens) {
			tokens = append(tokens, api.APIToken{Name: name, Scope: r.Scope, CreatedAt: r.CreatedAt})
		}
		return nil
	})
	return tokens, err
}

// RemoveAPIToken revokes a token from its next call on.
func (c *Controller) RemoveAPIToken(ctx context.Context, name string) error {
	return c.changeFor(ctx, func(t *txn) error {
		if !t.Get(tableAPITokens, name, &apiTokenRecord{}) {
			return api.Errorf(api.CodeNotFound, "there is no API token %q", name)
		}
		t.Delete(tableAPITokens, name)
		t.record(api.Event{Type: api.EventAPITokenRemoved, Message: "API token " + name + " was removed"})
		return t.editRoster(func(*cluster.Roster) {})
	})
}

// apiTokens go into every roster, so that any member can check a token.
func apiTokens(tx *records.Tx) (tokens []cluster.APIToken) {
	for name, r := range records.All[apiTokenRecord](tx, tableAPITokens) {
		tokens = append(tokens, cluster.APIToken{Hash: r.Hash, Scope: r.Scope, Name: name, CreatedAt: r.CreatedAt})
	}
	return tokens
}

// Authenticate says what an API token may do.
func (c *Controller) Authenticate(token string) (api.Scope, error) {
	// The records can be read while a save holds the lock on the published roster.
	var current cluster.Roster
	err := c.db.View(func(tx *records.Tx) error {
		current.APITokens = apiTokens(tx)
		return nil
	})
	scope, known := current.Authenticate(token)
	if err == nil && !known {
		err = api.Errorf(api.CodeUnauthorized, "the API token is wrong or was removed").WithRemedy("make one on the controller's host")
	}
	return scope, err
}

// authority is the root that API clients trust. It is in the backup and apart
// from the signing key, so neither a restore nor a rotation disturbs them. It
// uses ECDSA because browsers refuse ed25519 certificates.
type authority struct {
	Certificate []byte `json:"certificate"`
	Key         []byte `json:"key"`
}

func newAuthority(id cluster.Fingerprint) (authority, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return authority{}, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "Incumbent cluster " + string(id)},
		NotBefore: time.Unix(0, 0), NotAfter: cluster.NoExpiry,
		IsCA: true, BasicConstraintsValid: true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}
	var ca authority
	if ca.Certificate, err = x509.CreateCertificate(rand.Reader, template, template, key.Public(), key); err != nil {
		return ca, err
	}
	ca.Key, err = x509.MarshalECPrivateKey(key)
	return ca, err
}

// APICertificate returns a certificate for the controller's name, its addresses and loopback.
func (c *Controller) APICertificate() (*tls.Certificate, error) { return c.apiCertificate() }

func (c *Controller) issueAPICertificate() (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	der, err := c.certify(c.opts.Config.Name, c.opts.Config.Advertise, key.Public())
	if err != nil {
		return nil, err
	}
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, nil
}

// SignAPIKey returns the certificate with which another member serves the API. Both are in DER.
func (c *Controller) SignAPIKey(m cluster.Member, publicKey []byte) ([]byte, error) {
	key, err := x509.ParsePKIXPublicKey(publicKey)
	if err != nil {
		return nil, err
	}
	return c.certify(m.Name, m.CertifiedAddresses(), key)
}

func (c *Controller) certify(name string, addresses []string, key any) ([]byte, error) {
	var ca authority
	err := c.db.View(func(tx *records.Tx) error {
		tx.Get(tableMeta, keyAuthority, &ca)
		return nil
	})
	root, rootErr := x509.ParseCertificate(ca.Certificate)
	rootKey, keyErr := x509.ParseECPrivateKey(ca.Key)
	if err := errors.Join(err, rootErr, keyErr); err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Unix(0, 0), NotAfter: cluster.NoExpiry,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		DNSNames: []string{name, "localhost"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback},
	}
	for _, address := range addresses {
		if ip := net.ParseIP(address); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		}
	}
	return x509.CreateCertificate(rand.Reader, template, root, key, rootKey)
}
