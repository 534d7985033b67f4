package controller

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/cluster"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/daemon/config"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	maxMembers    = 256
	maxJoinTokens = 1024
	defaultTTL    = time.Hour
	maxTTL        = 30 * 24 * time.Hour
	// spentMemory is how long an expired token is still refused as expired or used.
	spentMemory = 7 * 24 * time.Hour
)

const newTokenRemedy = "get a new one with `incumbent token` on the controller"

// joinRecord is stored under the hash of the token's secret.
type joinRecord struct {
	ExpiresAt time.Time    `json:"expiresAt"`
	UsedBy    string       `json:"usedBy,omitempty"`
	UsedByID  lease.NodeID `json:"usedById,omitempty,string"`
}

func hashOf(secret []byte) string {
	sum := sha256.Sum256(secret)
	return hex.EncodeToString(sum[:])
}

// Bootstrap makes a new cluster's records in dir, with self as its one member.
func Bootstrap(dir string, self cluster.Member) (first cluster.Bundle, token api.JoinToken, err error) {
	signer, err := cluster.NewSigner()
	if err != nil {
		return first, token, err
	}
	ca, err := newAuthority(signer.Chain.Cluster())
	if err != nil {
		return first, token, err
	}
	err = records.Create(dir, func(tx *records.Tx) error {
		t := &txn{Tx: tx, next: published{signer: signer, roster: &cluster.Roster{}}}
		t.now.Wall = time.Now().UTC()
		t.Put(tableMeta, keySigner, signer)
		t.Put(tableMeta, keyAuthority, ca)
		if err := t.admit(self); err != nil {
			return err
		}
		first = t.next.firstDocuments()
		token, err = t.newJoinToken(defaultTTL)
		return err
	})
	return first, token, err
}

// CreateJoinToken makes a token that lets one host join.
func (c *Controller) CreateJoinToken(_ context.Context, req api.JoinTokenRequest) (token api.JoinToken, err error) {
	ttl := time.Duration(req.TTL)
	if ttl == 0 {
		ttl = defaultTTL
	}
	if ttl < 0 || ttl > maxTTL {
		return token, api.Errorf(api.CodeInvalid, "a join token cannot last %s", ttl).WithRemedy("ask for at most %s", maxTTL)
	}
	err = c.change(func(t *txn) error {
		token, err = t.newJoinToken(ttl)
		return err
	})
	return token, err
}

func (t *txn) newJoinToken(ttl time.Duration) (api.JoinToken, error) {
	live := 0
	for key, r := range maps.Collect(records.All[joinRecord](t.Tx, tableJoinTokens)) {
		if t.now.Wall.Sub(r.ExpiresAt) > spentMemory {
			t.Delete(tableJoinTokens, key)
		} else if r.UsedBy == "" && t.now.Wall.Before(r.ExpiresAt) {
			live++
		}
	}
	if live >= maxJoinTokens {
		return api.JoinToken{}, api.Errorf(api.CodeConflict, "%d join tokens are unused, which is the limit", live).
			WithRemedy("use them, or wait for them to expire")
	}
	token := cluster.JoinToken{Key: cluster.FingerprintOf(t.next.signer.Chain.Current()), Controllers: t.next.roster.Controllers}
	if _, err := rand.Read(token.Secret[:]); err != nil {
		return api.JoinToken{}, err
	}
	expires := t.now.Wall.Add(ttl)
	t.Put(tableJoinTokens, hashOf(token.Secret[:]), joinRecord{ExpiresAt: expires})
	return api.JoinToken{Token: token.Encode(), ExpiresAt: expires}, nil
}

func (c *Controller) join(call cluster.JoinCall) (first cluster.Bundle, err error) {
	m := call.Member
	err = c.change(func(t *txn) error {
		var token joinRecord
		known := t.Get(tableJoinTokens, hashOf(call.Secret), &token)
		// A host whose answer was lost asks again with the same keys.
		_, listed := t.next.roster.ByID(m.ID)
		switch again := listed && token.UsedByID == m.ID; {
		case !known:
			return api.Errorf(api.CodeTokenInvalid, "the controller does not know this join token").WithRemedy(newTokenRemedy)
		case token.UsedBy != "" && !again:
			return api.Errorf(api.CodeTokenUsed, "node %s has used this join token, and a token works once", token.UsedBy).WithRemedy(newTokenRemedy)
		case !t.now.Wall.Before(token.ExpiresAt):
			return api.Errorf(api.CodeTokenExpired, "the join token expired at %s", token.ExpiresAt.Format(time.RFC3339)).WithRemedy(newTokenRemedy)
		case m.Has(api.RoleController) || m.ID == c.opts.Identity.ID():
			return api.Errorf(api.CodeInvalid, "a cluster has one controller, so a host cannot join with that role")
		}
		if err := t.admit(m); err != nil {
			return err
		}
		token.UsedBy, token.UsedByID = m.Name, m.ID
		t.Put(tableJoinTokens, hashOf(call.Secret), token)
		first, c.lastJoin = t.next.firstDocuments(), time.Now()
		return nil
	})
	return first, err
}

// admit puts a node on the roster, in place of any entry with its keys.
func (t *txn) admit(m cluster.Member) error {
	if err := checkMember(m); err != nil {
		return err
	}
	roster := t.next.roster
	if other, taken := roster.ByName(m.Name); taken && other.ID != m.ID {
		return api.Errorf(api.CodeNameTaken, "the cluster already has a node named %s", m.Name).
			WithRemedy("give another with --name or, if that node is gone for good, run `incumbent node rm %s` first", m.Name)
	}
	if other, taken := roster.ByTLSKey(m.TLSKey); taken && other.ID != m.ID {
		return api.Errorf(api.CodeConflict, "node %s has the same key", other.Name)
	}
	i := memberIndex(roster, m.ID)
	if i < 0 && len(roster.Members) >= maxMembers {
		return api.Errorf(api.CodeConflict, "the cluster has %d nodes, which is the limit", maxMembers).
			WithRemedy("remove one with `incumbent node rm`")
	}
	m.Drained = i >= 0 && roster.Members[i].Drained
	if i >= 0 {
		return t.editRoster(func(r *cluster.Roster) { r.Members[i] = m })
	}
	t.record(api.Event{Type: api.EventNodeJoined, NodeID: m.Name, Message: "node " + m.Name + " joined"})
	return t.editRoster(func(r *cluster.Roster) { r.Members = append(r.Members, m) })
}

// checkMember holds a node's description to the rules of the config that it came from.
func checkMember(m cluster.Member) error {
	cfg := config.Default()
	cfg.Name, cfg.Roles, cfg.Advertise, cfg.FaultDomain, cfg.Zone = m.Name, m.Roles, m.Addresses, m.FaultDomain, m.Zone
	cfg.Ports = config.Ports{Mesh: m.MeshPort, Controller: m.ControlPort, Link: m.LinkPort}
	cfg.Health.Listen, cfg.API.Listen = m.HealthListen, m.APIListen
	if err := cfg.Validate(); err != nil {
		return api.Errorf(api.CodeInvalid, "%v", err)
	}
	switch {
	case m.Name == "" || len(m.Roles) == 0:
		return api.Errorf(api.CodeInvalid, "a node needs a name and a role")
	case len(m.TLSKey) != ed25519.PublicKeySize || m.ID != cluster.NodeID(m.BoxKey, m.TLSKey):
		return api.Errorf(api.CodeInvalid, "the node's id is not that of its keys")
	case m.Has(api.RoleController) && len(m.Addresses) == 0:
		return api.Errorf(api.CodeInvalid, "a controller needs an address").WithRemedy("give one with --advertise")
	}
	return nil
}

// updateMember has the roster follow a node's config. A node cannot change its
// name or its keys, nor whether it is the controller.
func (c *Controller) updateMember(listed, claimed cluster.Member) error {
	claimed.Name, claimed.ID, claimed.BoxKey, claimed.TLSKey = listed.Name, listed.ID, listed.BoxKey, listed.TLSKey
	claimed.Drained = listed.Drained
	if claimed.Has(api.RoleController) != listed.Has(api.RoleController) {
		claimed.Roles = listed.Roles
	}
	if slices.Equal(slices.Sorted(slices.Values(claimed.Roles)), slices.Sorted(slices.Values(listed.Roles))) {
		claimed.Roles = listed.Roles
	}
	if reflect.DeepEqual(claimed, listed) {
		return nil
	}
	return c.change(func(t *txn) error {
		if memberIndex(t.next.roster, listed.ID) < 0 {
			return errRemoved
		}
		return t.admit(claimed)
	})
}
