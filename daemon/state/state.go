// Package state owns what a node keeps in its state folder: the roster, manifests
// and secrets, its grants, its history and its certificate. It verifies what
// arrives and saves it before anyone sees it. It acts on none of it, and has no
// network of its own.
package state

import (
	"encoding/json"

	"github.com/incumbent-ha/incumbent/internal/durable"
)

// writeJSON returns once a file that only root may read is on disk.
func writeJSON(path string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return durable.WriteFile(path, data, 0o600)
}
