package history

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const (
	// maxShown is the longest value that a change spells out.
	maxShown = 64 << 10
	// leastSecret is the shortest secret that is looked for in other text. A shorter one would be found by chance.
	leastSecret = 4
	hidden      = "(secret)"
	// secretField begins the field that has a secret's version.
	secretField = "secret "
)

// Content is all that was applied as one version.
type Content struct {
	Policy         api.Policy                  `json:"policy"`
	Pins           map[string]cluster.Pin      `json:"pins,omitempty"`
	Meant          map[string]cluster.Meanings `json:"meant,omitempty"`
	SecretVersions map[string]uint64           `json:"secretVersions,omitempty"`
	Files          api.Carried                 `json:"files,omitempty"`
}

// Digest needs no Files, since SecretVersions has their version.
func (c Content) Digest() string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(compact(Content{Policy: c.Policy, Pins: c.Pins, SecretVersions: c.SecretVersions}))))
}

// WithoutSecrets is what may be stored: a Compose secret keeps its name, and loses its value.
func (c Content) WithoutSecrets() Content {
	c.Files = slices.Clone(c.Files)
	for i, f := range c.Files {
		if f.Secret != "" {
			c.Files[i].Content = nil
		}
	}
	return c
}

// WithSecretsOf gives each Compose secret the value that it has now, and names those that have none.
func (c Content) WithSecretsOf(now Content) (_ Content, gone []string) {
	c.Files = slices.Clone(c.Files)
	for i, f := range c.Files {
		if f.Secret == "" {
			continue
		}
		if j := slices.IndexFunc(now.Files, func(other api.CarriedFile) bool { return other.Secret == f.Secret }); j >= 0 {
			c.Files[i].Content = now.Files[j].Content
		} else {
			gone = append(gone, f.Secret)
		}
	}
	return c, gone
}

// FileSecrets are the values of its Compose secrets.
func (c Content) FileSecrets() (values []string) {
	for _, f := range c.Files {
		if f.Secret != "" {
			values = append(values, string(f.Content))
		}
	}
	return values
}

// Exposes reports whether the content has in clear what has since been made a secret.
// A text that is as often in the present version is there for another reason, like "postgres".
func (c Content) Exposes(secrets []string, now Content) bool {
	then, present := c.fields(), now.fields()
	return slices.ContainsFunc(searchable(secrets), func(secret string) bool { return then.count(secret) > present.count(secret) })
}

// searchable has the longest first, so that one inside another does not break that up.
func searchable(secrets []string) (all []string) {
	for _, secret := range secrets {
		if secret = strings.TrimSpace(secret); len(secret) >= leastSecret {
			all = append(all, secret)
		}
	}
	slices.SortFunc(all, func(a, b string) int { return len(b) - len(a) })
	return all
}

// Diff lists the fields that differ, by name. It shows none of the secrets, even where one was in clear before.
func Diff(before, after Content, secrets []string) []api.Change {
	was, now := before.fields(), after.fields()
	var masks []string
	for _, secret := range searchable(slices.Concat(secrets, before.FileSecrets(), after.FileSecrets())) {
		if was.count(secret) != now.count(secret) {
			masks = append(masks, secret, hidden)
		}
	}
	mask := strings.NewReplacer(masks...)
	all := maps.Clone(was)
	maps.Copy(all, now)
	var changes []api.Change
	for _, name := range slices.Sorted(maps.Keys(all)) {
		old, had := was[name]
		next, has := now[name]
		if had == has && old.text == next.text {
			continue
		}
		_, variable, _ := strings.Cut("."+name, ".env.")
		secret := old.secret || next.secret || (!has && after.Policy.Secrets[variable] != "")
		show := func(f field, there bool) *string {
			switch {
			case !there:
				return nil
			case secret:
				return new(hidden)
			case len(f.text) > maxShown || !utf8.ValidString(f.text) || strings.ContainsRune(f.text, 0):
				return new(fmt.Sprintf("(%d bytes, SHA-256 %.6x)", len(f.text), sha256.Sum256([]byte(f.text))))
			}
			return new(mask.Replace(f.text))
		}
		changes = append(changes, api.Change{Field: name, Old: show(old, had), New: show(next, has)})
	}
	return changes
}

func isSecretVersion(c api.Change) bool { return strings.HasPrefix(c.Field, secretField) }

type field struct {
	text   string
	secret bool
}

// fields has each value of a version under a name that does not depend on its neighbours.
type fields map[string]field

func (all fields) count(text string) (n int) {
	for _, f := range all {
		if !f.secret {
			n += strings.Count(f.text, text)
		}
	}
	return n
}

// fields goes by the policy's JSON, so a setting that is added later is compared too.
func (c Content) fields() fields {
	all, p := fields{}, c.Policy
	if p.Name == "" {
		return all // There is no such policy yet.
	}
	p.Project = nil
	all.add("", p)
	for image, pin := range c.Pins {
		all["pins."+image] = field{text: cmp.Or(pin.Digest, pin.ID)}
	}
	for name, version := range c.SecretVersions {
		if !cluster.IsCarriedSecret(name) {
			all[secretField+name] = field{text: fmt.Sprintf("version %d", version)}
		}
	}
	if c.Policy.Project == nil {
		return all
	}
	for _, n := range c.Policy.Project.Networks {
		all.add("networks."+n.Name, n)
	}
	var order []string
	for _, s := range c.Policy.Project.Services {
		order = append(order, s.Name)
		all.addService("services."+s.Name, s, c.Files)
	}
	all.add("services", order)
	return all
}

func (all fields) addService(at string, s api.Service, carried api.Carried) {
	for _, m := range s.Mounts {
		if root, is := m.Carried(); is {
			all.addCarried(at+".files."+m.Target, root, carried)
			m.Source = "carried" // Its number follows from the order of the mounts.
		}
		target := m.Target
		m.Target = ""
		all.add(at+".mounts."+target, m)
		delete(all, at+".mounts."+target+".target")
	}
	for _, f := range s.Files {
		all[at+".files."+f.Target] = field{text: string(f.Content)}
		all[at+".files."+f.Target+" (mode)"] = field{text: fmt.Sprintf("%#o, owner %d:%d", f.Mode, f.UID, f.GID)}
	}
	s.Mounts, s.Files = nil, nil
	all.add(at, s)
	delete(all, at+".name")
}

func (all fields) addCarried(at, root string, carried api.Carried) {
	for _, f := range carried {
		if rest, within := api.Beneath("/"+root, "/"+f.Path); within {
			name := path.Join(at, rest)
			if f.Kind != api.CarriedFolder {
				all[name] = field{text: string(f.Content), secret: f.Secret != ""}
			}
			all[name+" (mode)"] = field{text: fmt.Sprintf("%s %#o, owner %d:%d", f.Kind, f.Mode, f.UID, f.GID)}
		}
	}
}

func (all fields) add(at string, v any) {
	var tree any
	decoder := json.NewDecoder(strings.NewReader(compact(v)))
	decoder.UseNumber()
	_ = decoder.Decode(&tree) // It has just been written.
	all.walk(at, tree)
}

func (all fields) walk(at string, tree any) {
	switch v := tree.(type) {
	case map[string]any:
		for key, value := range v {
			all.walk(strings.TrimPrefix(at+"."+key, "."), value)
		}
	case string:
		all[at] = field{text: v}
	case []any:
		var words []string
		for i, item := range v {
			if word, plain := item.(string); plain {
				words = append(words, quoteIfNeeded(word))
			} else {
				all.walk(fmt.Sprintf("%s[%d]", at, i), item)
			}
		}
		if len(words) == len(v) {
			all[at] = field{text: "[" + strings.Join(words, ", ") + "]"}
		}
	default:
		all[at] = field{text: fmt.Sprint(v)}
	}
}

// quoteIfNeeded escapes nothing inside the word, so that a secret in it can still be found.
func quoteIfNeeded(word string) string {
	if word == "" || strings.ContainsAny(word, `, "`) {
		return `"` + word + `"`
	}
	return word
}

func compact(v any) string {
	var text bytes.Buffer
	if err := json.NewEncoder(&text).Encode(v); err != nil {
		panic(err) // All of it came from JSON.
	}
	return text.String()
}
