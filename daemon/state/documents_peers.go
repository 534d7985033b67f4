package state

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// maxNames bounds the bytes of names in a request, so that it fits a datagram.
	maxNames = 600
	// answerBudget is the size at which an answer takes no more manifests.
	answerBudget = 128 << 10
)

// request asks a peer for its index or, with Fetch, for its roster and some
// policies' manifests and secrets.
type request struct {
	Version  int      `json:"version"`
	Fetch    bool     `json:"fetch,omitempty"`
	Policies []string `json:"policies,omitempty"`
}

// Call sends a request to one peer, whose Documents.Answer answers it.
type Call func(ctx context.Context, request []byte) ([]byte, error)

// Answer is the peer's side of Pull. The caller must have authenticated from.
func (s *Documents) Answer(from lease.NodeID, data []byte) ([]byte, error) {
	snap := s.Snapshot()
	if _, member := snap.Roster.ByID(from); !member {
		return nil, cluster.ErrNotMember
	}
	var req request
	if err := cluster.Decode("request for documents", data, cluster.WireVersion, &req); err != nil {
		return nil, err
	}
	if !req.Fetch {
		return json.Marshal(snap.Index())
	}
	bundle := cluster.Bundle{Version: cluster.WireVersion, Chain: snap.Chain, Roster: &snap.roster}
	wanted, size := map[cluster.SecretRef]bool{}, 0
	for _, name := range req.Policies {
		m, ok := snap.Manifests[name]
		if !ok || size >= answerBudget {
			break
		}
		bundle.Manifests = append(bundle.Manifests, snap.manifests[name])
		size += len(snap.manifests[name].Body)
		for _, ref := range m.SecretsFor(from) {
			wanted[ref] = true
			size += len(snap.secrets[ref])
		}
	}
	bundle.Secrets = snap.Held(slices.Collect(maps.Keys(wanted)))
	return json.Marshal(bundle)
}

// Pull fetches whatever a peer has that is newer, and the secrets that this
// node lacks. Its requests are under 800 bytes.
func (s *Documents) Pull(ctx context.Context, call Call) error {
	var theirs cluster.Index
	if err := ask(ctx, call, request{}, &theirs); err != nil {
		return err
	}
	snap := s.Snapshot()
	wanted := snap.wants(theirs)
	roster := theirs.Epoch > snap.Chain.Epoch() || theirs.Roster.After(snap.rosterStamp())
	var refused []error
	for ; roster || len(wanted) > 0; roster = false {
		var bundle cluster.Bundle
		if err := ask(ctx, call, request{Fetch: true, Policies: fitting(wanted)}, &bundle); err != nil {
			return err
		}
		refused = append(refused, s.Import(bundle))
		wanted = wanted[min(max(1, len(bundle.Manifests)), len(wanted)):]
	}
	return errors.Join(refused...)
}

func (s *Snapshot) wants(theirs cluster.Index) []string {
	var wanted []string
	for _, name := range slices.Sorted(maps.Keys(theirs.Manifests)) {
		stamp, have := theirs.Manifests[name], s.Manifests[name]
		newer := stamp.After(s.stamp(name)) && stamp.Epoch >= s.Chain.Epoch()
		if newer || (have != nil && !s.complete(have)) {
			wanted = append(wanted, name)
		}
	}
	return wanted
}

// fitting returns as many of the first names as one request takes.
func fitting(names []string) []string {
	size := 0
	for i, name := range names {
		if size += len(name) + len(`"",`); size > maxNames && i > 0 {
			return names[:i]
		}
	}
	return names
}

func ask(ctx context.Context, call Call, req request, answer any) error {
	req.Version = cluster.WireVersion
	data, err := json.Marshal(req)
	if err != nil {
		return err
	}
	if data, err = call(ctx, data); err != nil {
		return err
	}
	return cluster.Decode("peer's answer", data, cluster.WireVersion, answer)
}
