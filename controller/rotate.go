package controller

import (
	"context"
	"crypto/ed25519"
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// keyGrace is how long nodes have to take a new signing key before it counts as pending.
const keyGrace = 10 * time.Second

// RotateSigningKey replaces the key and signs every document again, in one
// transaction. No manifest's content changes, so no lease is disturbed.
func (c *Controller) RotateSigningKey(ctx context.Context) (rotation api.KeyRotation, err error) {
	c.awaitReports(ctx)
	err = c.changeFor(ctx, func(t *txn) error {
		// The nodes may have manifests that this controller has yet to see, and so could not sign again.
		if c.planner.Recovering() {
			return api.Errorf(api.CodeRecovering, "the controller is still reading the nodes' manifests after a restore").
				WithRemedy("try again when a majority of each policy's voters is up")
		}
		signer, err := t.next.signer.Rotate()
		if err != nil {
			return err
		}
		t.next.signer, c.keySince = signer, time.Now()
		t.Put(tableMeta, keySigner, signer)
		// They pin the old key.
		t.Clear(tableJoinTokens)
		manifests := make([]cluster.Manifest, 0, len(t.next.manifests))
		for _, m := range t.next.manifests {
			manifests = append(manifests, *m.Manifest)
		}
		if err := t.signManifests(manifests); err != nil {
			return err
		}
		if err := t.editRoster(func(*cluster.Roster) {}); err != nil {
			return err
		}
		t.Put(tableMeta, keyRotation, t.next.roster.Revision)
		rotation = api.KeyRotation{Epoch: signer.Chain.Epoch(), Fingerprint: string(cluster.FingerprintOf(signer.Chain.Current()))}
		t.record(api.Event{Type: api.EventKeyRotated, Message: fmt.Sprintf(
			"the signing key is now %s; earlier backups and join tokens no longer work", rotation.Fingerprint)})
		return nil
	})
	return rotation, err
}

// keyPending reports whether most of the nodes that answer have failed to take
// the current key. A node that is away does not count: it follows the chain later.
func (c *Controller) keyPending(t *txn) bool {
	if time.Since(c.keySince) < keyGrace {
		return false
	}
	since, balance := number(t.Tx, keyRotation), 0
	for id, node := range c.nodes {
		switch {
		case !c.answering(id):
		case node.report.RosterRevision < since:
			balance++
		default:
			balance--
		}
	}
	return balance > 0
}

func validSigner(s *cluster.Signer) bool {
	return s != nil && len(s.Chain) > 0 && len(s.Key) == ed25519.PrivateKeySize && s.Chain.Current().Equal(s.Key.Public())
}
