package controller

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

func TestAnOnlyVoterHearsTheNodesBeforeItTakesACall(t *testing.T) {
	w, hosts := newWorld(t, "n1")
	ctl, n1 := w.ctl, hosts[0]
	putBack := ctl.copyDisk()
	w.appoint("n1", api.RoleRunner)
	w.awaitVoters("ctl", 1)
	n1.stop()
	ctl.stop()
	putBack()
	ctl.start()
	inTime := make(chan bool)
	time.AfterFunc(chaseTimeout/10, func() {
		must(0, ctl.node.Docs.Import(n1.node.Docs.Snapshot().Export()))
		inTime <- time.Since(ctl.admin.store.started) < chaseTimeout
	})
	_, err := ctl.seat.Leading(t.Context())
	if <-inTime && err == nil {
		t.Error("a controller from an old copy of its disk took a call")
	}
}

func TestAControllerFromBeforeTheOthersJoinedIsToldOfThem(t *testing.T) {
	w, _ := newWorld(t)
	ctl := w.ctl
	putBack := ctl.copyDisk()
	n1, n2 := w.joinPlainly("n1"), w.joinPlainly("n2")
	w.awaitVoters("ctl n1 n2", 2)
	must(onLeader(w, "rotate", func(ctx context.Context, c *Controller) (api.KeyRotation, error) { return c.RotateSigningKey(ctx) }))
	w.setSecret("db")
	w.await("both have the secret", func() bool { return n1.hasOnDisk([]byte(password)) && n2.hasOnDisk([]byte(password)) })
	for _, h := range []*host{n1, n2, ctl} {
		h.stop()
	}
	putBack()
	ctl.start()
	w.edit(func() { delete(w.up, ctl.node.Self.ID) }) // Its mesh ignores nodes that are not on its roster.

	stranger, first := cluster.NewSigner(), n1.node.Docs.Snapshot().Export()
	if callMember(t.Context(), stranger.Key, ctl.node.Self, cluster.PathRescue+"?"+introducing, first, &cluster.Bundle{}) == nil {
		t.Error("a caller with no key of the cluster was given its documents")
	}
	n1.start()
	n2.start()
	w.await("it has the others' records", func() bool { return ctl.hasOnDisk([]byte(password)) })
}

func TestANodeThatFindsNoLeaderAmongNewControllersSaysSo(t *testing.T) {
	w, hosts := newWorld(t, "n1", "n2", "n3")
	saved := w.ctl.admin.store.current()
	roster := cluster.Roster{Revision: saved.roster.Revision + 1}
	for _, m := range saved.roster.Members {
		if m.Roles = roles(api.RoleRelay); m.Name == "n1" || m.Name == "n2" {
			m.Roles = roles(api.RoleController, api.RoleRelay)
		}
		roster.Members = append(roster.Members, m)
	}
	n3 := hosts[2]
	must(0, n3.node.Docs.Import(cluster.Bundle{Version: cluster.WireVersion, Chain: saved.signer.Chain, Roster: new(must(saved.signer.SignRoster(&roster)))}))
	w.await("n3 has no controller", func() bool { return n3.uplink.Err() != nil })
}

func TestARosterThatComesDuringAStepIsNotSignedOver(t *testing.T) {
	w, _ := newWorld(t, "n1")
	old := w.ctl.admin
	saved, docs := old.store.current(), w.ctl.node.Documents()
	w.ctl.stop()
	later := *saved.roster
	later.Revision, later.Members = later.Revision+1, slices.Clone(later.Members)
	later.Members[1].Seat = later.Revision

	// Only a step's own reading has the later roster, which the check before it has just missed.
	seat, steps := must(Open(old.opts)), make(chan struct{}, 1)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer func() {
		stop()
		running.Wait()
		must(0, seat.db.Close())
	}()
	running.Go(func() { seat.log.Run(ctx) })
	c := must(lead(seat, <-seat.log.Tenures()))
	c.opts.Docs = func() cluster.Documents {
		loops.Poke(steps)
		docs.Roster = &later
		return docs
	}
	running.Go(func() { c.stepLoop(ctx) })
	<-steps
	<-steps
	if got := c.store.current().roster.Revision; got > saved.roster.Revision {
		t.Errorf("it signed roster %d", got)
	}
}
