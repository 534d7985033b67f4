package config

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

const (
	// KeysFile tells another release's key from a typo.
	KeysFile    = "config-keys.json"
	keysVersion = 1
)

type notedKeys struct {
	Version int `json:"version"`
	// Keys are paths, such as "limits.handshakes".
	Keys []string `json:"keys"`
}

// NoteKeys adds this release's keys to those of the releases that have run on
// the host. An earlier one then skips them, so it starts after a rollback.
func (file File) NoteKeys() error {
	record := file.noted()
	if record.Version > keysVersion {
		return nil // It is a later release's, and is left for that.
	}
	all := slices.Concat(record.Keys, keysOf(reflect.TypeFor[Config](), ""))
	slices.Sort(all)
	if all = slices.Compact(all); slices.Equal(all, record.Keys) {
		return nil
	}
	data, err := json.Marshal(notedKeys{Version: keysVersion, Keys: all})
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(file.StateDir, KeysFile), data, 0o600)
}

// Skipped lists the keys in the file that only another release reads.
func (file File) Skipped() []string {
	_, err := Load(file.Path)
	bad, _ := errors.AsType[api.Invalid](err)
	return slices.DeleteFunc(file.foreignKeys(), func(key string) bool {
		return !slices.ContainsFunc(bad, func(p api.Problem) bool { return p.Path == key })
	})
}

func (file File) foreignKeys() []string {
	own := keysOf(reflect.TypeFor[Config](), "")
	return slices.DeleteFunc(file.noted().Keys, func(key string) bool { return slices.Contains(own, key) })
}

// noted takes a missing or damaged record for an empty one, which only refuses more.
func (file File) noted() (record notedKeys) {
	if file.StateDir == "" {
		return record
	}
	if data, err := os.ReadFile(filepath.Join(file.StateDir, KeysFile)); err == nil {
		_ = json.Unmarshal(data, &record) // What is not JSON fills in nothing.
	}
	return record
}

func keysOf(t reflect.Type, prefix string) (keys []string) {
	for f := range t.Fields() {
		key := prefix + f.Tag.Get("json")
		if keys = append(keys, key); f.Type.Kind() == reflect.Struct {
			keys = append(keys, keysOf(f.Type, key+".")...)
		}
	}
	return keys
}
