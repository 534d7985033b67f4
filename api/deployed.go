package api

import (
	"bytes"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"maps"
	"slices"
)

// PolicyFile is a policy with all that it was applied with, so it needs no other file.
type PolicyFile struct {
	Policy
	// Pins fix images, by their names. An entry for an image that the policy does not name is ignored.
	Pins map[string]Pin `json:"pins,omitempty"`
	// Files are the carried files of the policy's project.
	Files Carried `json:"files,omitempty"`
}

// Pin fixes an image by its digest in a registry or, if it is local, by its id.
type Pin struct {
	Digest string `json:"digest,omitempty"`
	ID     string `json:"id,omitempty"`
	// NameSum, if set, ties the pin to the name that it was printed under. Replacing a tag
	// all through a file renames the pin too, which would then run the old image under the new tag.
	NameSum string `json:"nameSum,omitempty"`
}

// NameSum is the [Pin.NameSum] of an image's name.
func NameSum(image string) string {
	sum := sha256.Sum256([]byte(image))
	return base32.StdEncoding.EncodeToString(sum[:5])
}

// IsFor reports whether the pin may be used for the image.
func (p Pin) IsFor(image string) bool { return p.NameSum == "" || p.NameSum == NameSum(image) }

var imageDigest = lazyPattern(`^(sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128})$`)

// CheckPins returns an Invalid.
func CheckPins(pins map[string]Pin) error {
	var bad Invalid
	for _, image := range slices.Sorted(maps.Keys(pins)) {
		if pin := pins[image]; (pin.Digest == "") == (pin.ID == "") || !imageDigest().MatchString(pin.Digest+pin.ID) {
			bad.Add("pins."+image, "give one of `digest` and `id`, as sha256: and 64 digits; or remove the entry, to take what the name means now")
		}
	}
	return bad.Err()
}

// PinnedBy collects the policies' pins for an ApplyRequest.
func PinnedBy(policies []Policy) map[string]map[string]Pin {
	all := map[string]map[string]Pin{}
	for _, p := range policies {
		if len(p.Pinned) > 0 {
			all[p.Name] = p.Pinned
		}
	}
	return all
}

// ReadOnly is what a read-only token may see: the public part, and the names of the
// variables and secrets. No release applies it, since it keeps the mark of [Policy.Public].
func (f PolicyFile) ReadOnly() PolicyFile {
	names := func(env map[string]string) map[string]string {
		env = maps.Clone(env)
		for name := range env {
			env[name] = withheld
		}
		return env
	}
	p := f.Public()
	p.Env = names(f.Env)
	maps.Copy(p.Secrets, f.Secrets)
	if p.Project != nil {
		for i, s := range f.Project.Services {
			p.Project.Services[i].Env = names(s.Env)
		}
	}
	return PolicyFile{Policy: p, Pins: f.Pins}
}

// Incomplete explains the refusal of a policy that [Policy.HasGaps].
const Incomplete = "this is what a read-only token sees, and its settings are left out; run `incumbent get` again with admin rights"

// HasGaps reports whether anything in the policy only stands for a setting that was left out.
func (p *Policy) HasGaps() bool {
	text, _ := json.Marshal(p) // One that cannot be written is refused for that.
	return bytes.Contains(text, []byte(withheld))
}

// Effect is the most that an apply does to a policy's copies.
type Effect string

// The effects.
const (
	EffectNothing Effect = "nothing"
	EffectStart   Effect = "start"
	EffectStop    Effect = "stop"
	EffectMove    Effect = "move"
	EffectRestart Effect = "restart"
)

// Change is one field that an apply changes. Old is nil if it is added, and New if it is removed.
type Change struct {
	// Field is a path, as in services.web.env.MODE.
	Field string  `json:"field"`
	Old   *string `json:"old,omitempty"`
	New   *string `json:"new,omitempty"`
}
