package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/yamlfile"
)

// File is a node's config on disk.
type File struct {
	Path string
	// StateDir, if set, has the keys of the releases that have run on the host. See [File.NoteKeys].
	StateDir string
}

// Load reads a config that may have only this release's keys.
func Load(path string) (Config, error) { return File{Path: path}.Load() }

// Load reads and checks the config. A missing or empty file gives the defaults.
func (file File) Load() (Config, error) {
	c, _, err := file.load()
	return c, safeToLog(err)
}

// ErrBlank is the refusal of [File.Reload].
var ErrBlank = errors.New("is missing or empty")

// Reload is Load for a daemon that runs. It refuses a missing or empty file, which is what a
// full disk or an editor leaves, and whose defaults would disarm the reset and open closed ports.
func (file File) Reload() (Config, error) {
	c, doc, err := file.load()
	if err == nil && doc == nil {
		return Config{}, fmt.Errorf("%s %w; for the defaults, write `version: 1` in it", file.Path, ErrBlank)
	}
	return c, safeToLog(err)
}

func safeToLog(err error) error {
	if bad, ok := errors.AsType[api.Invalid](err); ok {
		for i, p := range bad {
			bad[i].Path, bad[i].Message = withoutURLs(p.Path), withoutURLs(p.Message)
		}
	}
	return err
}

var anyURL = regexp.MustCompile(`(?i)https?://[^\s"]+`)

// withoutURLs is for a mistake that is about to be logged. A webhook's URL is a secret, even where it was not meant to stand.
func withoutURLs(text string) string {
	return anyURL.ReplaceAllStringFunc(text, func(url string) string {
		if url == exampleWebhook || url == exampleEndpoint {
			return url
		}
		return "(a URL)"
	})
}

func (file File) load() (Config, *yamlfile.Document, error) {
	path := file.Path
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Default(), nil, nil
	} else if err != nil {
		return Config{}, nil, err
	}
	defer f.Close()
	docs, err := yamlfile.Read(path, f)
	switch {
	case err != nil:
		return Config{}, nil, err
	case len(docs) == 0:
		return Default(), nil, nil
	case len(docs) > 1:
		return Config{}, nil, api.Invalid{{File: path, Line: docs[1].Line(""),
			Message: "a config is one document; remove the `---` above this line"}}
	}
	c, doc := Default(), docs[0]
	unread := slices.DeleteFunc(doc.Decode(&c, nil), func(p api.Problem) bool {
		return slices.Contains(file.foreignKeys(), p.Path)
	})
	if c.Version > Version {
		return Config{}, nil, api.Invalid{{File: path, Line: doc.Line("version"), Message: fmt.Sprintf(
			"this config has version %d, and Incumbent %s reads up to %d; upgrade it", c.Version, api.Version, Version)}}
	}
	c = c.Normalized()
	if bad := doc.Check(unread, c.Validate()); len(bad) > 0 {
		return Config{}, nil, bad
	}
	return c, doc, nil
}

const newFile = "# This node's settings. Run `systemctl reload incumbentd` after a change.\nversion: 1\n"

// Enrol writes what init, join and restore settle, and nothing else of c. Every
// release reads these keys, so what they write never stops a rollback.
func (file File) Enrol(c Config) error {
	return file.Edit(func(old *Config) {
		old.Name, old.Roles, old.Advertise, old.Runtime = c.Name, c.Roles, c.Advertise, c.Runtime
	})
}

// NamesRuntime reports whether the file says which runtime to use, and does not leave that to the default.
func (file File) NamesRuntime() bool {
	c, doc, _ := file.load() // A file that cannot be read names none.
	return doc != nil && (doc.Has("runtime") || c.RuntimeSocket != "")
}

// NameRuntime writes the runtime into the file even if it is the default, so that no later init or join chooses another.
func (file File) NameRuntime() error {
	if file.NamesRuntime() {
		return nil
	}
	c, doc, err := file.load()
	if err != nil {
		return err
	}
	return file.write(doc, map[string]any{"runtime": c.Runtime})
}

// Edit checks the edited config and writes it atomically. It writes only the
// keys that differ from the file, so the user's comments stay, and so that
// omitted settings follow the defaults of later releases.
func (file File) Edit(edit func(*Config)) error {
	old, doc, err := file.load()
	if err != nil {
		return err
	}
	c := old
	edit(&c)
	c = c.Normalized()
	if err := c.Validate(); err != nil {
		return err
	}
	return file.write(doc, differences(old, c))
}

// write sets top-level keys in the file's document, which is nil if it has none yet.
func (file File) write(doc *yamlfile.Document, changes map[string]any) error {
	path := file.Path
	if doc == nil {
		docs, err := yamlfile.Read(path, strings.NewReader(newFile))
		if err != nil {
			return err
		}
		doc = docs[0]
	}
	text, err := doc.Update(changes)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// A webhook's address often holds a secret.
	return durable.ReplaceFile(path, text, 0o600)
}

// differences returns the top-level keys whose values in c are not those in old.
func differences(old, c Config) map[string]any {
	changes, before := map[string]any{}, reflect.ValueOf(old)
	for field, value := range reflect.ValueOf(c).Fields() {
		if !reflect.DeepEqual(value.Interface(), before.FieldByIndex(field.Index).Interface()) {
			changes[field.Tag.Get("json")] = value.Interface()
		}
	}
	return changes
}
