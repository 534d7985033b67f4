package testapp

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"
)

// The files of a job, in its folder. The output has a line for each item, with
// its number and the token of the copy that did it.
const (
	JobOutput     = "output"
	JobCheckpoint = "checkpoint"
)

const (
	itemsPerCheckpoint = 10
	itemFormat         = "%010d %020d\n"
	itemSize           = 32
)

// Progress is the answer to GET /job.
type Progress struct {
	Identity
	// Resumed is the checkpoint that this copy found, and Saved its latest that is on disk.
	Resumed int `json:"resumed"`
	Saved   int `json:"saved"`
}

// startJob works through numbered items for ever, from the checkpoint in dir.
func (p *process) startJob(dir string) error {
	done := 0
	text, err := os.ReadFile(filepath.Join(dir, JobCheckpoint))
	if err == nil {
		done, err = strconv.Atoi(string(text))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	p.progress.Store(&Progress{Resumed: done, Saved: done})
	go func() {
		// It never gives up on its disk, so only a fence keeps its writes out.
		for next := *p.progress.Load(); ; time.Sleep(tick) {
			if p.doBatch(dir, next.Saved) == nil {
				next.Saved += itemsPerCheckpoint
				p.progress.Store(new(next))
			}
		}
	}()
	return nil
}

func (p *process) doBatch(dir string, done int) error {
	out, err := os.OpenFile(filepath.Join(dir, JobOutput), os.O_WRONLY|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer out.Close()
	for item := done; item < done+itemsPerCheckpoint; item++ {
		if _, err := out.WriteAt(fmt.Appendf(nil, itemFormat, item+1, p.identity.Load().Token), int64(item)*itemSize); err != nil {
			return err
		}
		time.Sleep(tick)
	}
	checkpoint := filepath.Join(dir, JobCheckpoint)
	if err := errors.Join(out.Sync(), os.WriteFile(checkpoint+".new", []byte(strconv.Itoa(done+itemsPerCheckpoint)), 0o644), syncPath(checkpoint+".new")); err != nil {
		return err
	}
	return errors.Join(os.Rename(checkpoint+".new", checkpoint), syncPath(dir))
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(file.Sync(), file.Close())
}

func (p *process) serveJob(w http.ResponseWriter, r *http.Request) {
	progress := p.progress.Load()
	if progress == nil {
		http.NotFound(w, r)
		return
	}
	_ = json.NewEncoder(w).Encode(Progress{*p.identity.Load(), progress.Resumed, progress.Saved}) // The client may have gone.
}

// CheckJob sees that an output has its first items in order, and that none was
// done under an older token than the one before it.
func CheckJob(output string, items int) error {
	lines := strings.Split(output, "\n")
	if len(lines) <= items {
		return fmt.Errorf("the output has %d of %d items", len(lines)-1, items)
	}
	var last uint64
	for i, line := range lines[:items] {
		var item, token uint64
		if _, err := fmt.Sscanf(line, "%d %d", &item, &token); err != nil || item != uint64(i+1) || token < last {
			return fmt.Errorf("line %d is %q, after the token %d", i+1, line, last)
		}
		last = token
	}
	return nil
}
