package state

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

// spareName is a second copy of the documents, without the secrets.
//
// A spare that can be read is never older than what the node has acted on, so a
// voter that falls back on it breaks no promise. Every save wipes it first. Its
// name is that of an earlier release's temporary file, so after a rollback the saves
// of that release use it up too.
const spareName = DocumentsFile + durable.TempSuffix

// ErrDocumentsLost is documents that are missing, or damaged.
var ErrDocumentsLost = errors.New("the node's documents are lost")

// lost leaves out the files that are whole, and that only this process cannot read.
func lost(err error) error {
	if errors.Is(err, fs.ErrPermission) || api.CodeOf(err) == api.CodeNewerVersion {
		return err
	}
	return fmt.Errorf("%w: %w", ErrDocumentsLost, err)
}

func (s *Documents) sparePath() string { return filepath.Join(filepath.Dir(s.file.Path), spareName) }

// writeSpare does not wait for the disk, and may fail: a spare that is missing
// or cut short is not used.
func (s *Documents) writeSpare(snap *Snapshot) {
	if data, err := json.Marshal(snap.Export()); err == nil {
		_ = s.file.Overwrite(s.sparePath(), data)
	}
}

// KeepSpare makes the spare and the reserve, which an earlier release, a crash or a
// failed save may have left wanting. If it fails, the next save makes them.
func (s *Documents) KeepSpare() {
	s.saving.Lock()
	defer s.saving.Unlock()
	snap := s.Snapshot()
	// After a failed save the file may be ahead of the snapshot, and so of a spare made from that.
	if data, err := json.Marshal(snap.whole()); err != nil || s.Failed() || !s.file.Ready(len(data)) {
		_ = s.save(snap)
		return
	}
	_ = s.file.Forget()
	s.writeSpare(snap)
}

// UseSpare sets lost documents aside, and puts the spare in their place. The node
// then lacks its secrets, and fetches them. The error is [ErrDocumentsLost] if the spare is too.
func UseSpare(dir string, id *cluster.Identity) error {
	path, spare := filepath.Join(dir, DocumentsFile), filepath.Join(dir, spareName)
	if _, err := readDocuments(spare, id); err != nil {
		return err
	}
	if err := errors.Join(durable.Sync(spare), durable.SetAside(path)); err != nil {
		return err
	}
	return durable.Rename(spare, path)
}

// ReplaceDocuments sets lost documents aside, and saves others in their place.
func ReplaceDocuments(dir string, id *cluster.Identity, with cluster.Bundle) error {
	if err := durable.SetAside(filepath.Join(dir, DocumentsFile)); err != nil {
		return err
	}
	_, err := CreateDocuments(dir, id, with)
	return err
}

// SalvageRoster returns the roster at the start of lost documents, or nil. It
// is the cluster's, but may be old, so it only says where to ask.
func SalvageRoster(dir string, id *cluster.Identity) *cluster.Roster {
	for _, name := range []string{DocumentsFile, spareName} {
		f, err := os.Open(filepath.Join(dir, name))
		if err != nil {
			continue
		}
		start := readStart(json.NewDecoder(f))
		_ = f.Close() // It was only read.
		if snap, err := Verify(id, start); err == nil {
			return snap.Roster
		}
	}
	return nil
}

// readStart reads a bundle's chain and roster, as far as they are whole.
func readStart(d *json.Decoder) (b cluster.Bundle) {
	fields := map[json.Token]any{"version": &b.Version, "chain": &b.Chain, "roster": &b.Roster}
	for _, err := d.Token(); err == nil; {
		key, _ := d.Token()
		if fields[key] == nil {
			break
		}
		err = d.Decode(fields[key])
	}
	return b
}
