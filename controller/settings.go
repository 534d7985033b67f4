package controller

import (
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/roll"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// exposure says how much of a policy's settings cannot be encrypted yet, and why.
func (t *txn) exposure(m *cluster.Manifest) (cluster.Exposure, *api.Reason) {
	why := func(what string, nodes []string) *api.Reason {
		until := "the upgrade or rollback has ended"
		if len(nodes) > 0 {
			until = "`incumbent upgrade` has reached " + strings.Join(nodes, ", ")
		}
		return &api.Reason{Code: api.CodeSettingsExposed, Message: "every node can read " + what + " until " + until, NodeIDs: nodes}
	}
	if m.Deleted {
		return cluster.ExposeNone, nil
	}
	if t.changingReleases {
		return cluster.ExposeAll, why("its variables and commands", nil)
	}
	if older := t.planner.CannotDecrypt(m.Lease.Candidates); len(older) > 0 {
		return cluster.ExposeAll, why("its variables and commands", older)
	}
	if len(m.StartCommand()) == 0 {
		return cluster.ExposeNone, nil
	}
	if older := t.planner.CannotDecrypt(m.Lease.AllVoters()); len(older) > 0 {
		return cluster.ExposeStart, why("its cold standby's start command", older)
	}
	return cluster.ExposeNone, nil
}

// decideEncrypting comes before anything is signed. A later upgrade does not undo it.
func (t *txn) decideEncrypting(latest *roll.Roll) {
	if t.Get(tableMeta, keyEncrypting, new(bool)) {
		return
	}
	if t.changingReleases = latest.Running(); !t.changingReleases {
		t.Put(tableMeta, keyEncrypting, true)
	}
}

// reviewExposure has the manifests replaced that show more, or less, than they now should.
func (t *txn) reviewExposure() {
	for name, m := range t.next.manifests {
		exposure, why := t.exposure(m.Manifest)
		current := messageOf(why) == messageOf(m.Notes.Exposed) && (exposure == cluster.ExposeAll) == (m.Settings == nil)
		if m.Deleted {
			current = m.Policy.IsPublic()
		}
		if !current {
			t.planner.Republish(t.now, name)
		}
	}
}

func messageOf(r *api.Reason) string {
	if r == nil {
		return ""
	}
	return r.Message
}

// signManifest keeps a whole manifest's settings from the nodes that have no use for them.
func (t *txn) signManifest(m cluster.Manifest) (signedManifest, error) {
	exposure, why := t.exposure(&m)
	m.Notes.Exposed = why
	m, err := t.next.signer.Encrypt(m, t.next.roster, exposure)
	if err != nil {
		return signedManifest{}, err
	}
	doc, err := t.next.signer.SignManifest(&m)
	if err != nil {
		return signedManifest{}, err
	}
	// Decoding it again shares no memory with the planner, and proves that nodes can read it.
	return openWhole(t.next.signer, doc)
}

// openWhole reads one of the controller's own documents.
func openWhole(signer *cluster.Signer, doc cluster.Signed) (signedManifest, error) {
	m, err := signer.Chain.OpenManifest(doc)
	if err == nil {
		err = signer.Decrypt(m)
	}
	return signedManifest{Manifest: m, doc: doc}, err
}

// forPlanner undoes signManifest on a copy of a manifest that a node has.
func forPlanner(signer *cluster.Signer, m cluster.Manifest) (cluster.Manifest, error) {
	err := signer.Decrypt(&m)
	m.Settings, m.Start, m.Notes.Exposed = nil, nil, nil
	return m, err
}
