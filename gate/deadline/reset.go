package deadline

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/incumbent-ha/incumbent/internal/kernel"
)

const resetVersion = 1

// Reset is the daemon's order to arm a hardware watchdog. The zero value is none.
type Reset struct {
	Device  string `json:"device,omitempty"`
	Seconds int    `json:"seconds,omitempty"`
}

// ResetState is the watchdog's answer.
type ResetState struct {
	Armed bool `json:"armed,omitempty"`
	// Why is set when an order could not be carried out.
	Why string `json:"why,omitempty"`
}

type resetOrder struct {
	Version int `json:"version"`
	Reset
}

func (p Paths) resetFile() string { return filepath.Join(p.Run, "reset.json") }

// WriteReset replaces the order.
func WriteReset(paths Paths, r Reset) error {
	return writeJSON(paths.resetFile(), resetOrder{resetVersion, r})
}

// ReadReset reads the order, if there is one.
func ReadReset(paths Paths) (Reset, error) {
	var order resetOrder
	text, err := kernel.ReadFile(paths.resetFile())
	if errors.Is(err, fs.ErrNotExist) {
		return Reset{}, nil
	} else if err == nil {
		err = decode(text, resetVersion, &order)
	}
	return order.Reset, err
}
