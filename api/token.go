package api

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"slices"
	"strings"
	"time"
)

// ControllerUnit is the organizational unit in the controller's certificate.
// No release has put one in another member's, whatever its name or addresses.
const ControllerUnit = "Incumbent controller"

// NewToken makes an API token. It ends with a fingerprint of the cluster's root
// certificate, given in DER, so that a client needs nothing else to know its controller.
func NewToken(root []byte) string {
	return "incapi1-" + strings.ToLower(rand.Text()) + rootSuffix(root)
}

func rootSuffix(root []byte) string {
	sum := sha256.Sum256(root)
	return "-" + hex.EncodeToString(sum[:16])
}

func namesRoot(token string) bool { return strings.Count(token, "-") == 2 }

// TokenKey is the key with which a token's holder proves to a member that it has
// the token. Neither it nor the token follows from its public half, or from the token's hash.
func TokenKey(token string) ed25519.PrivateKey {
	seed := sha256.Sum256([]byte("incumbent token key\x00" + token))
	return ed25519.NewKeyFromSeed(seed[:])
}

// memberTLS shows the token's key. The proof is a signature of this one handshake, so it is of no use in another.
func memberTLS(token string) (*tls.Config, error) {
	key, template := TokenKey(token), &x509.Certificate{}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		Certificates:       []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: key}},
		InsecureSkipVerify: true, //nolint:gosec // The connection around this one has said who the member is.
	}, err
}

// controllerTLS finishes a handshake with the cluster's controller, and with nobody else.
func controllerTLS(token string, roots *x509.CertPool) *tls.Config {
	return &tls.Config{
		MinVersion:         tls.VersionTLS13,
		InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the chain.
		VerifyConnection: func(state tls.ConnectionState) error {
			return verifyController(state.PeerCertificates, token, roots)
		},
	}
}

func verifyController(chain []*x509.Certificate, token string, roots *x509.CertPool) error {
	if roots == nil {
		i := slices.IndexFunc(chain, func(c *x509.Certificate) bool { return strings.HasSuffix(token, rootSuffix(c.Raw)) })
		if i < 0 {
			return Errorf(CodeWrongCluster, "the token does not name this cluster's certificate, so it was not sent").
				WithRemedy("give the client the whole credentials, or make new ones with `incumbent api-token create`")
		}
		roots = x509.NewCertPool()
		roots.AddCert(chain[i])
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: roots}); err != nil {
		return err
	}
	if !slices.Contains(chain[0].Subject.OrganizationalUnit, ControllerUnit) {
		return Errorf(CodeNotController, "%q answered in the controller's place, so the token was not sent", chain[0].Subject.CommonName).
			WithRemedy("call another node, and find out who runs that one")
	}
	return nil
}

// refuseEndless refuses the certificates of earlier releases, which a removed node could use for good.
func refuseEndless(state tls.ConnectionState) error {
	if leaf := state.PeerCertificates[0]; leaf.NotAfter.Sub(leaf.NotBefore) > 365*24*time.Hour {
		return Errorf(CodeDaemonOutdated, "%q has a certificate of an earlier release, which never expires", leaf.Subject.CommonName).
			WithRemedy("upgrade the cluster first, with its own release's `incumbent`; if the node was removed, call another")
	}
	return nil
}
