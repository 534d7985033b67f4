package cluster

import (
	"bytes"
	"crypto/sha256"
	"encoding/base32"
	"encoding/hex"
	"net"
	"regexp"
	"strconv"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	tokenVersion = 1
	// JoinSecretSize is the length of a join token's secret.
	JoinSecretSize = 16
	tokenSumSize   = 4
	maxTokenLength = 2048
)

// The text has only letters, digits and one hyphen, so that it needs no quoting
// and survives a change of case.
var (
	tokenForm     = regexp.MustCompile(`^INC(\d{1,4})-([A-Z2-7]+)$`)
	tokenEncoding = base32.StdEncoding.WithPadding(base32.NoPadding)
)

// JoinToken tells a new host where the controller is, how to know it, and how
// to prove that it was invited.
type JoinToken struct {
	// Key is the current signing key, so a retired one cannot pose as the cluster.
	Key         Fingerprint
	Secret      [JoinSecretSize]byte
	Controllers []string
}

// Encode returns the text that a user copies.
func (t JoinToken) Encode() string {
	data, _ := hex.DecodeString(string(t.Key))
	data = append(data, t.Secret[:]...)
	data = append(data, strings.Join(t.Controllers, ",")...)
	sum := sha256.Sum256(data)
	data = append(data, sum[:tokenSumSize]...)
	return "inc" + strconv.Itoa(tokenVersion) + "-" + strings.ToLower(tokenEncoding.EncodeToString(data))
}

// ParseJoinToken reads a token, even one that a terminal or a mail wrapped.
func ParseJoinToken(text string) (JoinToken, error) {
	invalid := func(why string) (JoinToken, error) {
		return JoinToken{}, api.Errorf(api.CodeTokenInvalid, "the join token is not valid: %s", why).
			WithRemedy("copy the whole line that `incumbent token` prints on the controller")
	}
	if len(text) > maxTokenLength {
		return invalid("it is too long")
	}
	text = strings.Join(strings.Fields(strings.TrimPrefix(text, "\ufeff")), "")
	parts := tokenForm.FindStringSubmatch(strings.ToUpper(text))
	if parts == nil {
		return invalid("a token is inc1- followed by letters and digits")
	}
	version, _ := strconv.Atoi(parts[1])
	if version < 1 {
		return invalid("it has no format version")
	}
	if err := CheckVersion("join token", version, tokenVersion); err != nil {
		return JoinToken{}, err
	}
	data, err := tokenEncoding.DecodeString(parts[2])
	if err != nil || len(data) <= fingerprintSize+JoinSecretSize+tokenSumSize {
		return invalid("it is cut short")
	}
	data, check := data[:len(data)-tokenSumSize], data[len(data)-tokenSumSize:]
	if sum := sha256.Sum256(data); !bytes.Equal(check, sum[:tokenSumSize]) {
		return invalid("it is mistyped or cut short")
	}
	token := JoinToken{
		Key:         Fingerprint(hex.EncodeToString(data[:fingerprintSize])),
		Secret:      [JoinSecretSize]byte(data[fingerprintSize:]),
		Controllers: strings.Split(string(data[fingerprintSize+JoinSecretSize:]), ","),
	}
	for _, address := range token.Controllers {
		if _, _, err := net.SplitHostPort(address); err != nil {
			return invalid("it has a bad controller address")
		}
	}
	return token, nil
}
