package drbd

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

const noteMagic = "incumbent note\n"

// notebook is the file of a [mirror.Note]. It has two blocks that are overwritten in turn,
// so a save needs no free space, and one that is torn leaves the one before it.
type notebook struct {
	path string
	// next is the block that does not have the last good save. Saves counts failed ones too.
	next  int64
	saves uint64
}

type savedNote struct {
	Save uint64      `json:"save"`
	Note mirror.Note `json:"note"`
}

// load returns the zero note if none was ever saved whole.
func (n *notebook) load() (mirror.Note, error) {
	var newest savedNote
	file, err := openDirect(n.path, os.O_RDONLY)
	if errors.Is(err, fs.ErrNotExist) {
		return newest.Note, nil
	} else if err != nil {
		return newest.Note, err
	}
	defer file.Close()
	for i := range int64(2) {
		var saved savedNote
		b, err := readBlock(file, i*blockSize)
		if err == nil {
			saved, err = parseNote(b)
		}
		if err != nil && !errors.Is(err, errNoFrame) {
			return mirror.Note{}, fmt.Errorf("read %s: %w", n.path, err)
		}
		if err == nil && saved.Save > newest.Save {
			newest, n.next, n.saves = saved, 1-i, max(n.saves, saved.Save)
		}
	}
	return newest.Note, nil
}

func parseNote(b []byte) (saved savedNote, err error) {
	text, err := unframe(noteMagic, b)
	if err == nil {
		err = json.Unmarshal(text, &saved)
	}
	return saved, err
}

func (n *notebook) save(note mirror.Note) error {
	n.saves++
	text, err := json.Marshal(savedNote{n.saves, note})
	if err != nil {
		return err
	}
	if err := n.make(); err != nil {
		return err
	}
	file, err := openDirect(n.path, os.O_WRONLY)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := file.WriteAt(frame(noteMagic, text), n.next*blockSize); err != nil {
		return err
	}
	n.next = 1 - n.next
	return nil
}

// make gives the file both of its blocks, if there is no file.
func (n *notebook) make() error {
	if _, err := os.Stat(n.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makeFolder(filepath.Dir(n.path)); err != nil {
		return err
	}
	file, err := os.OpenFile(n.path+unfinished, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	setFlag(file, flagNoCOW)
	if _, err := file.Write(make([]byte, 2*blockSize)); err != nil {
		return err
	}
	return durable.Rename(file.Name(), n.path)
}

// makeFolder is durable for the data folder too, which may be new.
func makeFolder(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return errors.Join(durable.Sync(filepath.Dir(dir)), durable.Sync(filepath.Dir(filepath.Dir(dir))))
}
