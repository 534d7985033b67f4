package controller

import (
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// maxCarried bounds the packed files of all policies, since a backup has them
// all, and those of each rollout's earlier version too.
const maxCarried = 16 << 20

// attachFiles gives each draft the files that came for it.
func attachFiles(drafts []*draft, files map[string]api.Carried) error {
	for _, d := range drafts {
		if !d.Policy.CarriesFiles() {
			continue
		}
		d.files = files[d.Policy.Name]
		err := d.files.Check(&d.Policy)
		if err != nil {
			return api.Errorf(api.CodeInvalid, "policy %s: %v", d.Policy.Name, err).WithRemedy("apply it with `incumbent apply`")
		}
		if d.packed, err = cluster.PackCarried(d.files); err != nil {
			return err
		}
	}
	return nil
}

// nameFiles adds the version of a draft's files to those of its secrets, and stores nothing.
func (d *draft) nameFiles(tx *records.Tx) {
	if d.packed == nil {
		return
	}
	name := cluster.CarriedSecret(d.Policy.Name)
	var record secretRecord
	tx.Get(tableSecrets, name, &record)
	version := max(record.Version, number(tx, keySecretFloor)) + 1
	// After a rollback, the version in force is not the latest.
	for _, kept := range slices.Sorted(slices.Values(record.Kept)) {
		value, _ := secretValue(tx, cluster.SecretRef{Name: name, Version: kept})
		if files, err := cluster.UnpackCarried(value, &d.Policy); err == nil && files.Equal(d.files) {
			version = kept
		}
	}
	if d.SecretVersions == nil {
		d.SecretVersions = map[string]uint64{}
	}
	d.SecretVersions[name] = version
}

// checkRoomForFiles refuses drafts whose files would take the cluster over its limit.
func checkRoomForFiles(tx *records.Tx, drafts []*draft) error {
	sizes := map[string]int{}
	size := 0
	for _, d := range drafts {
		sizes[cluster.CarriedSecret(d.Policy.Name)] = len(d.packed)
		size += len(d.packed)
	}
	if size == 0 {
		return nil
	}
	for name, record := range records.All[secretRecord](tx, tableSecrets) {
		if _, replaced := sizes[name]; cluster.IsCarriedSecret(name) && !replaced && len(record.Kept) > 0 {
			value, _ := secretValue(tx, cluster.SecretRef{Name: name, Version: slices.Max(record.Kept)})
			size += len(value)
		}
	}
	if size > maxCarried {
		return api.Errorf(api.CodeConflict, "the carried files of all policies would be over the limit of %v, compressed", api.Bytes(maxCarried)).
			WithRemedy("put large ones in an image, or on every candidate and in unmanagedData")
	}
	return nil
}

// keepFiles stores the new files of drafts that the planner has taken.
func (t *txn) keepFiles(drafts []*draft) {
	for _, d := range drafts {
		name := cluster.CarriedSecret(d.Policy.Name)
		version, carries := d.SecretVersions[name]
		var record secretRecord
		if t.Get(tableSecrets, name, &record); carries && !slices.Contains(record.Kept, version) {
			record.Version, record.UpdatedAt, record.Removed = version, t.now.Wall, true
			t.keepValue(record, cluster.Secret{SecretRef: cluster.SecretRef{Name: name, Version: version}, Value: d.packed})
		}
	}
}
