package enroll

import (
	"context"
	"crypto/ed25519"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// listenTime is longer than the slowest heartbeat.
	listenTime = 1500 * time.Millisecond
	// maxSenders bounds the calls that strangers' datagrams can cause.
	maxSenders = 256
	// withholdTime is longer than a controller keeps a new manifest back for its holder's sake.
	withholdTime   = 600 * time.Millisecond
	refetchTimeout = 20 * time.Second
)

// Recall reads the documents in a controller's records. The error is
// fs.ErrNotExist if dir has none.
type Recall func(dir string) (cluster.Bundle, error)

// Refetch replaces lost documents with ones that are no older. The controller may
// have counted on this voter having saved a manifest, and any number of peers may
// yet lack that one. So only the node's own spare and the controller will do.
func (h Host) Refetch(ctx context.Context, recall Recall) error {
	id, err := h.identity()
	if err != nil {
		return err
	}
	if err := state.UseSpare(h.StateDir, id); !errors.Is(err, state.ErrDocumentsLost) {
		return err
	}
	cfg, err := h.Config().Load()
	if err != nil {
		return err
	}
	_, granted, err := state.OpenGrants(h.StateDir)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, refetchTimeout)
	defer cancel()
	// Records on this host come last: the controller may have been restored elsewhere since.
	documents, err := searchController(ctx, id, cfg.Ports, state.SalvageRoster(h.StateDir, id))
	if err != nil && recall != nil && api.CodeOf(err) != api.CodeNodeRemoved {
		if own, ownErr := recall(h.StateDir); !errors.Is(ownErr, fs.ErrNotExist) {
			documents, err = own, ownErr
		}
	}
	if err == nil {
		err = checkFetched(id, documents, granted)
	}
	switch {
	case err == nil:
		return state.ReplaceDocuments(h.StateDir, id, documents)
	case api.CodeOf(err) == api.CodeNewerVersion, api.CodeOf(err) == api.CodeNodeRemoved:
		return err
	}
	return api.Errorf(api.CodeStateDamaged, "%s in %s is lost, and cannot be fetched again yet: %v", state.DocumentsFile, h.StateDir, err).
		WithRemedy("each start tries again; if the controller is up and this lasts, " + resetRemedy)
}

// checkFetched refuses the documents of a controller whose own records have gone back in time.
func checkFetched(id *cluster.Identity, documents cluster.Bundle, granted []lease.Grant) error {
	snap, err := state.Verify(id, documents)
	if err != nil {
		return err
	}
	for _, g := range granted {
		if m := snap.Manifests[g.Slot.Policy]; m != nil && m.Lease.Generation < g.Ballot.Generation() {
			return fmt.Errorf("the controller's manifest of %s is older than this node's last vote", g.Slot.Policy)
		}
	}
	return nil
}

// searchController asks where an old roster has the controller, and every host
// that sends a heartbeat. It needs no roster to know the controller when it answers.
func searchController(ctx context.Context, id *cluster.Identity, ports config.Ports, old *cluster.Roster) (cluster.Bundle, error) {
	ctx, found := context.WithCancel(ctx)
	defer found()
	var calls sync.WaitGroup
	var mu sync.Mutex
	best, failure := cluster.Bundle{}, errors.New("no controller has answered")
	ask := func(address string) {
		calls.Go(func() {
			documents, err := fetchAll(ctx, id, address)
			mu.Lock()
			defer mu.Unlock()
			if err == nil {
				best, failure = documents, nil
				found()
			} else if failure != nil && api.CodeOf(err) == api.CodeNodeRemoved {
				failure = err
			}
		})
	}
	if old != nil {
		for _, address := range old.Controllers {
			ask(address)
		}
	}
	hearSenders(ctx, ports.Mesh, func(ip netip.Addr) { ask(netip.AddrPortFrom(ip, uint16(ports.Controller)).String()) })
	calls.Wait()
	return best, failure
}

// hearSenders names, once each, the hosts that send to the mesh's port within listenTime.
func hearSenders(ctx context.Context, port int, name func(netip.Addr)) {
	socket, err := net.ListenUDP("udp", &net.UDPAddr{Port: port})
	if err != nil {
		return // The node's own start will say that the port is taken.
	}
	defer socket.Close()
	_ = socket.SetReadDeadline(time.Now().Add(listenTime)) // It fails only once closed.
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })()
	for heard := []netip.Addr{}; len(heard) < maxSenders; {
		_, from, err := socket.ReadFromUDPAddrPort(make([]byte, 1))
		if err != nil {
			return
		}
		if ip := from.Addr().Unmap(); !slices.Contains(heard, ip) {
			heard = append(heard, ip)
			name(ip)
		}
	}
}

// fetchAll reads every document from a host that shows that it has the cluster's signing key.
func fetchAll(ctx context.Context, id *cluster.Identity, address string) (all cluster.Bundle, err error) {
	// The key can be judged only once the chain has come. Until then nothing secret is sent, and nothing is kept.
	keys := make(chan ed25519.PublicKey, 1)
	caller := cluster.NewCaller(id.TLSPrivate, cluster.SigningName, func(key ed25519.PublicKey) error {
		select {
		case keys <- key:
			return nil
		default:
			return errors.New("the connection was lost")
		}
	})
	defer caller.Close()
	// With no roster in the index, the controller answers at once even if it has no manifest to add.
	have := cluster.Index{Version: cluster.WireVersion}
	for waited := false; ; {
		var more cluster.Bundle
		if err := caller.Call(ctx, address, cluster.PathDocuments, have, &more); err != nil {
			return all, err
		}
		more.Manifests, more.Secrets = append(all.Manifests, more.Manifests...), append(all.Secrets, more.Secrets...)
		done := len(more.Manifests) == len(all.Manifests)
		snap, err := state.Verify(id, more)
		if err != nil {
			return all, err
		}
		all, have.Manifests = more, snap.Index().Manifests
		if done && waited {
			break
		} else if done {
			waited = loops.Sleep(ctx, withholdTime)
		}
	}
	if !all.Chain.Current().Equal(<-keys) {
		return all, errors.New("the host that answered is not this cluster's controller")
	}
	return all, nil
}
