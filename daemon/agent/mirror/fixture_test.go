package mirror_test

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	me, peer, third lease.NodeID = 1, 2, 3

	policy = "shop"
	volume = 100
	period = 5
	size   = 1 << 30
	start  = lease.Time(time.Hour)
)

func at(t lease.Time) lease.Now { return lease.Now{Boot: t, Raw: t} }

func stamp(count uint64) lease.Stamp { return lease.Stamp{Epoch: 7, Count: count} }

func newManifest() *cluster.Manifest {
	m := &cluster.Manifest{Lease: lease.Config{
		Policy: policy, Generation: period, Since: 1, RecordsFrom: period, Mode: lease.ModeLease, Slots: 1,
		Candidates: []lease.NodeID{me, peer, third}, Voters: []lease.NodeID{11, 12, 13},
		Timing: lease.Timing{Renew: 200 * time.Millisecond, Term: 3 * time.Second, Margin: 200 * time.Millisecond},
	}}
	m.Policy.Volume = &api.Volume{Driver: api.DriverMirror, Size: size}
	m.Data.Mirror = &cluster.Mirror{ID: volume}
	return m
}

// rebooted is a disk that lost power while it was connected to the other node.
func rebooted(other lease.NodeID) mirror.Disk {
	return mirror.Disk{
		State: cluster.ReplicaConsistent, Volume: volume, Stamp: stamp(50), Generation: 20,
		Size: size, Backing: size, Capacity: size, Note: mirror.Note{Volume: volume, Peer: other},
	}
}

// node is a real replica with a real lease node. No command of it ends but OpOpen,
// so its disk stays as it was given.
type node struct {
	*mirror.Replica
	self     lease.Holder
	voters   *lease.Node
	manifest *cluster.Manifest
	task     mirror.Task
}

func newNode(id lease.NodeID, m *cluster.Manifest, task mirror.Task) *node {
	n := &node{self: lease.Holder{Node: id, Boot: lease.BootID(id) << 56}, manifest: m, task: task}
	n.voters = lease.New(at(start), lease.Options{Self: n.self})
	n.voters.Configure(at(start), &m.Lease)
	n.Replica = mirror.New(n.self, n.voters, policy)
	n.Configure(m)
	return n
}

func (n *node) advance(now lease.Time) *mirror.Outcome {
	return n.Advance(at(now), n.task, &cluster.Roster{})
}

func (n *node) open(tb testing.TB, disk mirror.Disk) {
	tb.Helper()
	commands := n.advance(start).Commands
	if len(commands) != 1 || commands[0].Op != mirror.OpOpen {
		tb.Fatalf("a new replica asks for %+v", commands)
	}
	n.Done(start, commands[0], disk, nil)
}

// read has so many voters answer the node's probe.
func (n *node) read(voters int, record lease.Record, current bool) {
	n.voters.SetEligibility(at(start), policy, lease.Watching)
	n.voters.Tick(at(start))
	state := lease.Message{Kind: lease.KindState, Slot: lease.Slot{Policy: policy}, Generation: period, Sent: start, Asker: n.self.Boot}
	if record.InSync[0] != 0 {
		state.Record = &record
	}
	if current {
		state.Written = period
	}
	for _, id := range n.manifest.Lease.Voters[:voters] {
		n.voters.Receive(at(start), lease.Holder{Node: id, Boot: 1}, &state)
	}
}

// wordFor advances the node, and returns what it then says to another.
func (n *node) wordFor(tb testing.TB, to lease.NodeID) string {
	tb.Helper()
	for _, e := range n.advance(start).Sends {
		if e.To == to {
			return e.Payload
		}
	}
	tb.Fatalf("node %d says nothing to node %d", n.self.Node, to)
	return ""
}
