package controller

import (
	"slices"
	"strconv"
	"strings"

	"github.com/incumbent-ha/incumbent/controller/records"
)

// eraseReplaced keeps the records that a restore set aside from outliving a
// secret. A value stays there only while it is in use here, or while that may be
// the only copy of a secret that nobody has set or removed since.
func (c *Controller) eraseReplaced() {
	err := c.db.View(func(tx *records.Tx) error {
		if !tx.Get(tableMeta, keyRestored, new(bool)) {
			return nil // They may be another cluster's.
		}
		return records.EraseReplaced(c.opts.Dir, func(key string) bool {
			slash := strings.LastIndex(key, "/")
			version, _ := strconv.ParseUint(key[slash+1:], 10, 64)
			var r secretRecord
			switch name := key[:slash]; {
			case !tx.Get(tableSecrets, name, &r), slices.Contains(r.Kept, version), version > r.Version:
				return false
			case version == r.Version:
				// A policy's hidden secrets always count as removed, and may have yet to come back from its candidates.
				return r.Removed && !c.planner.Recovering() && len(users(c.planner.SecretsInUse(), name)) == 0
			}
			return true
		})
	})
	if err != nil {
		c.opts.Log.Error("cannot erase old secrets from the records that a restore set aside; delete that file", "error", err)
	}
}
