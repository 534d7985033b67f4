package controller

import (
	"errors"
	"time"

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
	backup, err := db.Backup(time.Now().UTC(), tableJoinTokens)
	if err != nil {
		return nil, err
	}
	return backup.Encode()
}
