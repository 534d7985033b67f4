package cluster

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	carriedVersion = 1
	// maxCarriedText is above the JSON of any files that are within their limits.
	maxCarriedText = 32 << 20
	// carriedPrefix has a slash, which the name of no user's secret has.
	carriedPrefix = "files/"
)

// CarriedSecret names the secret whose value is a policy's carried files. So
// they go where secrets go, and a manifest has only their version.
func CarriedSecret(policy string) string { return carriedPrefix + policy }

// IsCarriedSecret reports whether a secret is some policy's carried files.
func IsCarriedSecret(name string) bool { return strings.HasPrefix(name, carriedPrefix) }

type packedFiles struct {
	Version int         `json:"version"`
	Files   api.Carried `json:"files"`
}

// PackCarried makes that secret's value. Equal files need not give equal values.
func PackCarried(files api.Carried) (SecretValue, error) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(zip).Encode(packedFiles{Version: carriedVersion, Files: files}), zip.Close())
	return packed.Bytes(), err
}

// UnpackCarried reads such a value, and checks it against its policy.
func UnpackCarried(value SecretValue, policy *api.Policy) (api.Carried, error) {
	var text []byte
	zip, err := gzip.NewReader(bytes.NewReader(value))
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(zip, maxCarriedText))
	}
	if err != nil {
		return nil, fmt.Errorf("the pack of carried files is damaged: %w", err)
	}
	var packed packedFiles
	if err := Decode("pack of carried files", text, carriedVersion, &packed); err != nil {
		return nil, err
	}
	return packed.Files, packed.Files.Check(policy)
}
