package controller

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"slices"

	"golang.org/x/crypto/nacl/secretbox"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// A printed policy must not show a Compose secret, and must bring it back after a delete has
// erased it from the records. So the file has it encrypted, to a key that comes from the signing key.

const (
	// encryptedFormat is the first byte. A nonce and the box follow.
	encryptedFormat = 1
	nonceSize       = 24
	// paddedTo hides the length of a password.
	paddedTo = 64
)

func derive(signer *cluster.Signer, purpose string, text []byte) *[32]byte {
	mac := hmac.New(sha256.New, signer.Key.Seed())
	mac.Write([]byte("incumbent file secret's " + purpose + "\n"))
	mac.Write(text)
	return (*[32]byte)(mac.Sum(nil))
}

// encryptFiles gives the same text for the same secret, so two prints of one version are equal.
// A secret that is gone gets a text that no key opens.
func encryptFiles(signer *cluster.Signer, files api.Carried, gone []string) api.Carried {
	files = slices.Clone(files)
	for i, f := range files {
		if f.Secret == "" {
			continue
		}
		files[i].Content, files[i].Encrypted = nil, []byte{encryptedFormat}
		if !slices.Contains(gone, f.Secret) {
			padded := slices.Concat(f.Content, []byte{1}, make([]byte, paddedTo-1-len(f.Content)%paddedTo))
			nonce := (*[nonceSize]byte)(derive(signer, "nonce", slices.Concat([]byte(f.Secret+"\n"), padded))[:])
			files[i].Encrypted = secretbox.Seal(append(files[i].Encrypted, nonce[:]...), padded, nonce, derive(signer, "key", nil))
		}
	}
	return files
}

// decryptFiles undoes encryptFiles for each policy of a request.
func decryptFiles(signer *cluster.Signer, byPolicy map[string]api.Carried) (map[string]api.Carried, error) {
	all := map[string]api.Carried{}
	for policy, files := range byPolicy {
		all[policy] = slices.Clone(files)
		for i, f := range files {
			if f.Encrypted == nil || f.Secret == "" || f.Content != nil {
				continue // Carried.Check refuses any that is still encrypted.
			}
			var padded []byte
			if box := f.Encrypted; len(box) > 1+nonceSize && box[0] == encryptedFormat {
				padded, _ = secretbox.Open(nil, box[1+nonceSize:], (*[nonceSize]byte)(box[1:]), derive(signer, "key", nil))
			}
			end := bytes.LastIndexByte(padded, 1)
			if end < 0 {
				return nil, api.Errorf(api.CodeSecretMissing, "policy %s: the Compose secret %.200q cannot be decrypted: it is erased, or from another cluster or signing key", policy, f.Secret).
					WithRemedy("run `incumbent get %s` again, or replace its `encrypted` with `text: VALUE`", policy)
			}
			all[policy][i].Content, all[policy][i].Encrypted = padded[:end], nil
		}
	}
	return all, nil
}
