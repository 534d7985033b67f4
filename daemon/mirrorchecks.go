package daemon

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/volume/drbd"
	"github.com/incumbent-ha/incumbent/daemon/volume/tunnel"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file finds what would keep a mirror from working, for an apply and for doctor. It changes nothing.

const (
	// hearTimeout is for a peer to say whether it has heard a knock, and mirrorCheckTimeout for all of a node's checks.
	hearTimeout        = 6 * time.Second
	mirrorCheckTimeout = 15 * time.Second
	// mostUnneededKnocks bounds doctor's tests of ports from a runner that has no mirror.
	mostUnneededKnocks = 8
)

func (d *daemon) mirrorDirs() drbd.Dirs {
	return drbd.DirsOf(runtimes.DataDir(d.StateDir), d.Paths.Run)
}

// hostLacks says what keeps this host from having any mirror, or "".
func hostLacks(ctx context.Context, port int) string {
	if unfit := drbd.Unfit(ctx); unfit != "" {
		return unfit
	}
	if err := tunnel.CheckPort(port); err != nil {
		return err.Error()
	}
	return ""
}

// surveyMirror is the far end of callSurveyMirror.
func (n *node) surveyMirror(ctx context.Context, policy string, v *api.Volume, peers []lease.NodeID) (cluster.MirrorFinding, error) {
	if err := api.CheckPolicyName(policy); err != nil || v == nil {
		return cluster.MirrorFinding{}, fmt.Errorf("the call names no policy and volume: %q", policy)
	}
	found, err := drbd.Survey(ctx, n.daemon.mirrorDirs(), policy, v)
	if err != nil {
		return found, err
	}
	if lacks := hostLacks(ctx, n.settings().Ports.Mirror); lacks != "" {
		found.Unfit = lacks
	}
	found.Unreached = n.closedPorts(ctx, peers)
	return found, nil
}

// closedPorts knocks at the peers' mirror ports. One that does not say what it heard is not known to be closed.
func (n *node) closedPorts(ctx context.Context, peers []lease.NodeID) []cluster.ClosedPort {
	roster := n.docs.Roster()
	self, _ := roster.ByID(n.ID())
	closed := make([]cluster.ClosedPort, len(peers))
	var knocking sync.WaitGroup
	for i, id := range peers {
		peer, _ := roster.ByID(id)
		// A peer with no address calls this node, if this node has one.
		callsUs := len(peer.Addresses) == 0 && len(self.Addresses) > 0
		if id == self.ID || peer.MirrorPort == 0 || callsUs {
			continue
		}
		knocking.Go(func() {
			if heard, err := n.knock(ctx, peer); err == nil && !heard {
				closed[i] = cluster.ClosedPort{Node: id, Port: peer.MirrorPort}
			}
		})
	}
	knocking.Wait()
	return slices.DeleteFunc(closed, func(c cluster.ClosedPort) bool { return c.Node == 0 })
}

func (n *node) knock(ctx context.Context, peer cluster.Member) (heard bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, hearTimeout)
	defer cancel()
	nonce := rand.Uint64()
	go func() {
		defer cancel() // With no knock, the peer's silence means nothing.
		_ = tunnel.Knock(ctx, peer.Addresses, peer.MirrorPort, nonce)
	}()
	return ask[bool](ctx, n.Calls, peer.ID, callHearKnock, question{Nonce: nonce})
}

// CheckMirrors implements [server.Backend].
func (d *daemon) CheckMirrors(ctx context.Context) ([]api.MirrorCheck, error) {
	n := d.node.Load()
	if n == nil {
		cfg, err := d.host.Config().Load()
		if err != nil {
			return nil, api.Errorf(api.CodeInvalid, "%v", err)
		}
		return []api.MirrorCheck{{NodeID: d.host.Hostname, Findings: said(hostLacks(ctx, cfg.Ports.Mirror))}}, nil
	}
	ctx, cancel := context.WithTimeout(ctx, mirrorCheckTimeout)
	defer cancel()
	runners := n.heardRunners(ctx)
	checks := make([]api.MirrorCheck, len(runners))
	var asking sync.WaitGroup
	for i, m := range runners {
		asking.Go(func() {
			check, err := ask[api.MirrorCheck](ctx, n.Calls, m.ID, callCheckMirrors, question{})
			if err != nil {
				check = api.MirrorCheck{Needed: len(n.mirrorsOf(m.ID)) > 0, Findings: said("it could not be checked: " + err.Error())}
			}
			check.NodeID = m.Name
			checks[i] = check
		})
	}
	asking.Wait()
	return checks, nil
}

// checkMirrors is the far end of callCheckMirrors.
func (n *node) checkMirrors(ctx context.Context) api.MirrorCheck {
	own := n.mirrorsOf(n.ID())
	check := api.MirrorCheck{Needed: len(own) > 0, Findings: said(hostLacks(ctx, n.settings().Ports.Mirror))}
	if !check.Needed && len(check.Findings) > 0 {
		return check
	}
	for _, m := range own {
		if lacks := n.mirrorLacks(ctx, m); lacks != "" {
			check.Findings = append(check.Findings, "for "+m.Policy.Name+", "+lacks)
		}
	}
	var peers []lease.NodeID
	for _, peer := range n.heardRunners(ctx) {
		shares := slices.ContainsFunc(own, func(m *cluster.Manifest) bool { return slices.Contains(m.Lease.Candidates, peer.ID) })
		if shares || (!check.Needed && len(peers) < mostUnneededKnocks) {
			peers = append(peers, peer.ID)
		}
	}
	for _, closed := range n.closedPorts(ctx, peers) {
		check.Findings = append(check.Findings, fmt.Sprintf("it cannot reach UDP port %d of %s; open that port", closed.Port, n.nodeName(closed.Node)))
	}
	return check
}

// mirrorLacks says what keeps this node's disk from a mirror that is applied, or "".
func (n *node) mirrorLacks(ctx context.Context, m *cluster.Manifest) string {
	found, err := drbd.Survey(ctx, n.daemon.mirrorDirs(), m.Policy.Name, m.Policy.Volume)
	switch size := m.Policy.Volume.Size; {
	case err != nil:
		return err.Error()
	case found.Unfit != "":
		return found.Unfit
	case found.Volume != 0 && found.Volume != m.Data.Mirror.ID:
		return "its disk has another volume's data; see `incumbent volume ls`"
	case found.Capacity < int64(size):
		return fmt.Sprintf("it has room for %d MiB, and the mirror needs %v; free some", found.Capacity>>20, size)
	}
	return ""
}

// mirrorsOf has the manifests whose mirror the node is a candidate for.
func (n *node) mirrorsOf(node lease.NodeID) []*cluster.Manifest {
	_, manifests := n.Documents()
	return slices.DeleteFunc(slices.Clone(manifests), func(m *cluster.Manifest) bool {
		return m.Deleted || !m.Mirrored() || !slices.Contains(m.Lease.Candidates, node)
	})
}

func (n *node) heardRunners(ctx context.Context) []cluster.Member {
	return slices.DeleteFunc(n.heardMembers(ctx), func(m cluster.Member) bool { return !m.Has(api.RoleRunner) })
}

func said(finding string) []string {
	if finding == "" {
		return []string{}
	}
	return []string{finding}
}
