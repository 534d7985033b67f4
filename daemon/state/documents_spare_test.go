package state

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

func (n node) write(t testing.TB, name string, data []byte) {
	if err := os.WriteFile(filepath.Join(n.dir, name), data, 0o600); err != nil {
		t.Fatal(err)
	}
}

// read leaves out the file's room.
func (n node) read(name string) []byte {
	return bytes.TrimRight(must(os.ReadFile(filepath.Join(n.dir, name))), " ")
}

func TestTheSpareHasAllThatWasActedOnAndAPeerHasTheSecrets(t *testing.T) {
	w := newWorld(t)
	w.give(w.a, w.manifest("web", 1))
	w.give(w.a, w.manifest("web", 2))
	w.pull(w.b, w.a)
	whole := w.a.read(DocumentsFile)
	if bytes.Contains(w.a.read(spareName), []byte(`"secrets"`)) {
		t.Error("the spare has secrets")
	}
	for _, damaged := range [][]byte{{}, whole[:len(whole)/2], []byte("{}"), bytes.Replace(whole, []byte(`"body":"e`), []byte(`"body":"f`), 1)} {
		w.a.write(t, DocumentsFile, damaged)
		if _, err := OpenDocuments(w.a.dir, w.a.id); !errors.Is(err, ErrDocumentsLost) {
			t.Fatalf("%q opens with %v", damaged, err)
		}
		if err := UseSpare(w.a.dir, w.a.id); err != nil {
			t.Fatal(err)
		}
		w.a.Documents = must(OpenDocuments(w.a.dir, w.a.id))
		if w.a.Digest() != w.b.Digest() || !bytes.Equal(w.a.read(DocumentsFile+".damaged"), damaged) {
			t.Errorf("the node has %+v, or the damaged file was not kept", w.a.Snapshot().Index())
		}
		if w.pull(w.a, w.b); w.a.secret("web") != "value2" {
			t.Error("the secret did not come back")
		}
	}
}

func TestASaveByAnEarlierReleaseLeavesNoOldSpare(t *testing.T) {
	w := newWorld(t)
	w.give(w.a, w.manifest("web", 1))
	w.give(w.b, w.manifest("web", 2))
	// This is all that such a release does, and the name of its temporary file is fixed for good.
	if err := durable.WriteFile(filepath.Join(w.a.dir, DocumentsFile), w.b.read(DocumentsFile), 0o600); err != nil || spareName != "documents.json.new" {
		t.Fatal(err, spareName)
	}
	saved := w.a.read(DocumentsFile)
	w.a.write(t, DocumentsFile, nil)
	if err := UseSpare(w.a.dir, w.a.id); !errors.Is(err, ErrDocumentsLost) {
		t.Fatalf("the node went back to an older manifest (%v)", err)
	}
	w.a.write(t, DocumentsFile, saved)
	must(OpenDocuments(w.a.dir, w.a.id)).KeepSpare()
	if snap := must(readDocuments(filepath.Join(w.a.dir, spareName), w.a.id)); snap.Digest != w.b.Digest() {
		t.Error("the next start made no spare of what it found")
	}
}

func TestALaterReleasesFileIsNotLost(t *testing.T) {
	w := newWorld(t)
	w.a.write(t, DocumentsFile, []byte(`{"version":2,"chain":7}`))
	if _, err := OpenDocuments(w.a.dir, w.a.id); errors.Is(err, ErrDocumentsLost) || api.CodeOf(err) != api.CodeNewerVersion {
		t.Error(err)
	}
}

func TestTheRosterIsSalvagedOnlyIfItIsWhole(t *testing.T) {
	w := newWorld(t)
	w.give(w.a, w.manifest("web", 1))
	whole := w.a.read(DocumentsFile)
	w.a.write(t, spareName, nil)
	end := bytes.Index(whole, []byte(`,"manifests"`))
	for size := 0; size < len(whole); size += 13 {
		w.a.write(t, DocumentsFile, whole[:size])
		if roster := SalvageRoster(w.a.dir, w.a.id); (roster != nil) != (size >= end) {
			t.Fatalf("%d bytes, where the roster ends at %d, gave %v", size, end, roster)
		}
	}
}
