// Package state owns what a node keeps in its state folder: the roster, manifests
// and secrets, its grants, its history and its certificate. It verifies what
// arrives and saves it before anyone sees it. It acts on none of it, and has no
// network of its own.
package state

import (
	"encoding/json"

	"github.com/incumbent-ha/incumbent/internal/durable"
)

// writeJSON returns once the value is on disk.
func writeJSON(file *durable.Reserved, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return file.Write(data)
}
