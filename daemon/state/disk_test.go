package state

import (
	"bytes"
	"encoding/base64"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestShortage(t *testing.T) {
	for name, c := range map[string]struct {
		space           Space
		wasShort, short bool
	}{
		"a large disk at 99%":            {space: Space{Bytes: 1 << 40, FreeBytes: 10 << 30}},
		"what a full ext4 calls free":    {space: Space{Bytes: 1 << 40, FreeBytes: 16 << 20}, short: true},
		"a small disk, half used":        {space: Space{Bytes: 8 << 20, FreeBytes: 4 << 20}},
		"no inodes":                      {space: Space{Bytes: 1 << 40, FreeBytes: 1 << 39, Inodes: 1 << 20}, short: true},
		"no limits":                      {},
		"just above the limit":           {space: Space{Bytes: 1 << 40, FreeBytes: 65 << 20}},
		"just above it, and short until": {space: Space{Bytes: 1 << 40, FreeBytes: 65 << 20}, wasShort: true, short: true},
	} {
		if got := c.space.Shortage(c.wasShort); (got != "") != c.short {
			t.Errorf("%s: got %q", name, got)
		}
	}
}

// block puts a folder in the place of a file's reserve, so that no save succeeds.
func block(t *testing.T, path string) (unblock func()) {
	reserve := path + durable.ReserveSuffix
	must(0, errors.Join(os.Remove(reserve), os.Mkdir(reserve, 0o700)))
	return func() {
		if err := os.Remove(reserve); err != nil {
			t.Fatal(err)
		}
	}
}

func TestACheckFindsAFailureAndItsEndWithNoVote(t *testing.T) {
	m := newMachine(t)
	m.start(1, lease.Quarantine{})
	go m.store.Run(t.Context(), func([]lease.Grant, error) {})
	before := m.read()
	if m.must(m.store.Check(t.Context(), true)); !bytes.Equal(m.read(), before) {
		t.Error("a trial changed the file")
	}
	unblock := block(t, filepath.Join(m.disk, GrantsFile))
	m.must(m.store.Check(t.Context(), false))
	if m.store.Check(t.Context(), true) == nil || m.store.Check(t.Context(), false) == nil {
		t.Fatal("the failure was not found, or was forgotten")
	}
	unblock()
	m.must(m.store.Check(t.Context(), true))
	m.start(2, lease.Quarantine{})
}

func TestAReplacedSecretIsInNoFile(t *testing.T) {
	w := newWorld(t)
	w.give(w.a, w.manifest("web", 1))
	w.give(w.a, w.manifest("web", 2))
	for value, wanted := range map[string]string{"value1": "", "value2": DocumentsFile} {
		for _, e := range must(os.ReadDir(w.a.dir)) {
			if has := bytes.Contains(w.a.read(e.Name()), base64.StdEncoding.AppendEncode(nil, []byte(value))); has != (e.Name() == wanted) {
				t.Errorf("%s in %s: %v", value, e.Name(), has)
			}
		}
	}
}

func TestASaveThatIsCutShortLeavesNoOldSpare(t *testing.T) {
	w := newWorld(t)
	unblock := block(t, filepath.Join(w.a.dir, DocumentsFile))
	if err := w.a.Import(w.manifest("web", 1)); !errors.Is(err, ErrNotSaved) {
		t.Fatal(err)
	}
	spare := filepath.Join(w.a.dir, spareName)
	if _, err := readDocuments(spare, w.a.id); !errors.Is(err, ErrDocumentsLost) {
		t.Fatalf("the spare outlived the start of a save (%v)", err)
	}
	unblock()
	w.a.KeepSpare()
	if must(readDocuments(spare, w.a.id)).Digest != w.a.Digest() || !w.a.file.Ready(0) {
		t.Error("the spare or the reserve did not come back")
	}
}
