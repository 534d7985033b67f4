package intake

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

const (
	ledgerVersion = 1
	ledgerFile    = ownFolder + "/intake.json"
	largestLedger = 4 << 20
)

// ledger is the volume's own record of what has been brought onto it.
type ledger struct {
	Version int `json:"version"`
	// Cluster and Intake name the latest intake that the volume has had.
	Cluster string `json:"cluster"`
	Intake  uint64 `json:"intake"`
	// Released is true once a copy may have served from a folder of that intake.
	Released bool `json:"released,omitempty"`
	// Unserved has the folders that an intake has changed, and no copy has had since.
	Unserved map[string]filled `json:"unserved,omitempty"`
}

// filled is a folder that an intake has changed.
type filled struct {
	// Intake is the one that need not fill the folder again, or 0.
	Intake uint64 `json:"intake,omitempty"`
	// Whole is false from before the first change to the folder until the last is on disk.
	Whole bool `json:"whole,omitempty"`
	// Fingerprint is the folder's as it was left. While that matches, the folder has
	// nothing but copies, whatever people or an older daemon have done with the disk.
	Fingerprint string `json:"fingerprint,omitempty"`
}

// begin makes an intake the latest. It reports whether that one is over already.
func (l *ledger) begin(cluster string, id uint64) (over bool, err error) {
	switch {
	case cluster != l.Cluster:
		// Each cluster counts its intakes afresh.
		l.forgetIntakes()
	case id == l.Intake:
		return l.Released, nil
	case id < l.Intake:
		return false, errors.New("the volume has had data brought in under a newer version of the policy than this node has; " +
			"if that does not arrive, apply the policy again")
	}
	l.Cluster, l.Intake, l.Released = cluster, id, false
	return false, nil
}

func (l *ledger) forgetIntakes() {
	for folder, f := range l.Unserved {
		f.Intake = 0
		l.Unserved[folder] = f
	}
}

// release notes that a copy is about to have the given folders. It reports whether that is news.
func (l *ledger) release(folders []string) (changed bool, err error) {
	before := maps.Clone(l.Unserved)
	for folder, f := range before {
		for _, served := range folders {
			if !within(served, folder) && !within(folder, served) {
				continue
			}
			if !f.Whole {
				return false, fmt.Errorf("bringing data into %q on the volume was interrupted, so it is not served; "+
					"apply the policy with `volume.from` naming the node that has the data", folder)
			}
			l.Released = l.Released || f.Intake == l.Intake
			delete(l.Unserved, folder)
		}
	}
	// The copy may write to the sources of the other folders, which are then out of date.
	l.forgetIntakes()
	return !maps.Equal(before, l.Unserved), nil
}

// onlyCopies reports whether all that is in a folder was put there by an intake, and never served.
func (l *ledger) onlyCopies(folder string) bool {
	for outer, f := range l.Unserved {
		if within(outer, folder) && f.Fingerprint != "" {
			return true
		}
	}
	return false
}

// within reports whether a folder is another, or lies inside it.
func within(outer, folder string) bool {
	_, ok := api.Beneath("/"+outer, "/"+folder)
	return ok
}

// readLedger trusts no name on the volume: under volume.path, containers can put anything there.
func (v Volume) readLedger() (*ledger, error) {
	l := &ledger{Version: ledgerVersion, Unserved: map[string]filled{}}
	if own, err := os.Lstat(v.path(ownFolder)); errors.Is(err, fs.ErrNotExist) || (err == nil && !own.IsDir()) {
		return l, nil
	}
	info, err := os.Lstat(v.path(ledgerFile))
	if errors.Is(err, fs.ErrNotExist) {
		return l, nil
	} else if err != nil {
		return nil, err
	}
	var text []byte
	if info.Mode().IsRegular() && info.Size() <= largestLedger {
		if text, err = durable.ReadFile(v.path(ledgerFile)); err != nil {
			return nil, err
		}
	}
	return parseLedger(text)
}

func parseLedger(text []byte) (*ledger, error) {
	l := &ledger{}
	err := json.Unmarshal(text, l)
	if l.Version > ledgerVersion {
		return nil, fmt.Errorf("%s on the volume has format version %d and this daemon reads up to %d; upgrade the daemon", ledgerFile, l.Version, ledgerVersion)
	} else if l.Version < 1 {
		err = cmp.Or(err, errors.New("it has no version"))
	}
	for folder := range l.Unserved {
		err = cmp.Or(err, checkName(folder))
	}
	if err != nil {
		return nil, fmt.Errorf("%s on the volume is damaged (%w); stop the policy, mount the disk, see that its data is whole, and remove that file", ledgerFile, err)
	}
	if l.Unserved == nil {
		l.Unserved = map[string]filled{}
	}
	return l, nil
}

func (v Volume) writeLedger(l *ledger) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	if err := v.makeFolders(ownFolder, 0o700); err != nil {
		return err
	}
	// A link under the temporary name would be written through.
	if err := os.RemoveAll(v.path(ledgerFile + durable.TempSuffix)); err != nil {
		return err
	}
	return durable.WriteFile(v.path(ledgerFile), text, 0o600)
}
