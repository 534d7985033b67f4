package plan

import (
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file gives a mirror's data to the node that a copy is to move to.

// fillPatience is how long a fill may make no progress.
const fillPatience = 2 * time.Minute

// checkFill says why a holder's copy cannot go to a node for want of its data, if it cannot.
func checkFill(f *facts, holder, to *node) *api.Error {
	r := f.replica(to)
	switch {
	case f.inSync(to):
		return nil
	case f.cfg.Mode != lease.ModeLease:
		return staysOnHolder(f, holder)
	case to.member.FaultDomain == holder.member.FaultDomain:
		return api.Errorf(api.CodeMirrorUnfit, "%s cannot be filled from %s, since the two copies of %s would be in one fault domain", to.Name, holder.Name, f.name()).
			WithRemedy("move it to a node in another fault domain first")
	case r.Problem != nil && r.Problem.Code == api.CodeMirrorUnfit:
		return api.Errorf(api.CodeMirrorUnfit, "%s cannot keep the mirror of %s: %s", to.Name, f.name(), r.Problem.Message).
			WithRemedy("mend that, or choose another node")
	}
	return nil
}

func staysOnHolder(f *facts, holder *node) *api.Error {
	return api.Errorf(api.CodeConflict, "%s is not in lease mode, so no voters record who has its data, and its copy stays on %s", f.name(), holder.Name).
		WithRemedy("`incumbent status %s` says what lease mode needs", f.name())
}

// fillable are the free candidates that have the data, or could be given it by the holder.
func fillable(f *facts, h holding) []*node {
	return only(f.free(), func(n *node) bool { return checkFill(f, f.fleet.node(h.Node), n) == nil })
}

// fill has the holder take the move's target as its peer, and follows that for as long as it advances.
func (mv mover) fill(holder, to *node) *api.Error {
	if err := checkFill(mv.facts, holder, to); err != nil {
		return err
	}
	op, source := mv.op, mv.replica(holder)
	if mv.m.Data.Mirror.Next != to.ID {
		editMirror(mv.facts, func(m *cluster.Mirror) { m.Next = to.ID })
		op.Notes = with(op.Notes, fmt.Sprintf("%s is filled first, and until it is, the data of %s has one copy", to.Name, mv.name()))
	}
	op.Reason = api.CodeDataSyncing
	mv.say("waiting for %s to connect to the mirror on %s", to.Name, holder.Name)
	if source.Connected && source.Peer == to.ID {
		mv.say("filling %s: %d%%", to.Name, mv.mirror.Percent)
		// Only a new low is progress, or a link that keeps breaking would be waited for for ever. Far more is a fill begun anew.
		if left := op.Move.Left; source.Unsynced > 0 && (source.Unsynced < left || source.Unsynced > 2*left) {
			op.Move.Left = source.Unsynced
		}
	}
	if mv.timers.lasted("fill", op.ID, uint64(op.Move.Left)) < fillPatience { //nolint:gosec // only a key
		return nil
	}
	why := ""
	for _, n := range []*node{holder, to} {
		if p := mv.replica(n).Problem; p != nil {
			why = fmt.Sprintf(" (on %s, %s)", n.Name, p.Message)
		}
	}
	return api.Errorf(api.CodeMirrorFailed, "the fill of %s made no progress for %s%s; the copy stays on %s", to.Name, api.Duration(fillPatience), why, holder.Name).
		WithRemedy("see `incumbent status %s`, and `incumbent doctor` on both", mv.name())
}

// filling reports whether the operation waits for a fill that is getting on.
func (t *tracker) filling() bool {
	if t.op.Reason == api.CodeDataSyncing {
		return true // The mover judges this one.
	}
	source := t.fleet.node(t.mirror.Source)
	if !t.mends(source.ID) {
		return false
	}
	t.op.Reason = api.CodeDataSyncing
	t.say("%s runs no copy, and is filling %s: %d%%", source.Name, t.fleet.node(t.mirror.Peer).Name, t.mirror.Percent)
	return t.timers.lasted("mending", uint64(t.replica(source).Unsynced), 0) < fillPatience //nolint:gosec // only a key
}
