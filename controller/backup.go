package controller

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// Recall reads the signed documents from the records of a controller that is not running.
func Recall(dir string) (documents cluster.Bundle, err error) {
	db, err := records.Open(dir)
	if err != nil {
		return documents, err
	}
	err = db.View(func(tx *records.Tx) error {
		saved, err := readPublished(tx)
		if err != nil {
			return err
		}
		documents = saved.firstDocuments()
		for _, m := range saved.manifests {
			documents.Manifests = append(documents.Manifests, m.doc)
		}
		return nil
	})
	return documents, errors.Join(err, db.Close())
}

// BackupOf is [Controller.Backup] for the records of a controller that is not running.
func BackupOf(dir string) ([]byte, error) {
	db, err := records.Open(dir)
	if err != nil {
		return nil, err
	}
	defer db.Close()
	return encodeBackup(db)
}

// Backup returns every record but the join tokens.
func (c *Controller) Backup(ctx context.Context) ([]byte, error) {
	err := c.store.changeFor(ctx, func(t *txn) error {
		t.record(api.Event{Type: api.EventBackupTaken, Message: "a backup was taken"})
		return nil
	})
	if err != nil {
		// A disk that takes no more writes is the best reason for a backup.
		c.opts.Log.Warn("a backup is taken, and the audit log cannot say so", "caller", api.CallerOf(ctx), "error", err)
	}
	return encodeBackup(c.store.db)
}

// encodeBackup leaves out the join tokens, which a restore would let work twice.
func encodeBackup(db *records.DB) ([]byte, error) {
	backup, err := db.Backup(time.Now().UTC(), tableJoinTokens)
	if err != nil {
		return nil, err
	}
	return backup.Encode()
}

// eraseReplaced keeps the records that a restore set aside from outliving a
// secret. A value stays there only while it is in use here, or while that may be
// the only copy of a secret that nobody has set or removed since.
func (s *store) eraseReplaced() {
	err := s.db.View(func(tx *records.Tx) error {
		if !wasRestored(tx) {
			return nil // They may be another cluster's.
		}
		return records.EraseReplaced(s.dir, func(key string) bool {
			slash := strings.LastIndex(key, "/")
			version, _ := strconv.ParseUint(key[slash+1:], 10, 64)
			var r secretRecord
			switch name := key[:slash]; {
			case !tx.Get(tableSecrets, name, &r), slices.Contains(r.Kept, version), version > r.Version:
				return false
			case version == r.Version:
				// A policy's hidden secrets always count as removed, and may have yet to come back from its candidates.
				return r.Removed && !s.planner.Recovering() && len(users(s.planner.SecretsInUse(), name)) == 0
			}
			return true
		})
	})
	if err != nil {
		s.log.Error("cannot erase old secrets from the records that a restore set aside; delete that file", "error", err)
	}
}
