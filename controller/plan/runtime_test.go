package plan_test

import (
	"errors"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/agent"
	"github.com/incumbent-ha/incumbent/lease"
)

// box is a placement as the kernel sees it.
type box struct {
	workload string
	lease    lease.Lease
	running  bool
	mounted  bool
	copy     agent.CopyID
	// exitAt is when a copy that is ready exits, or 0.
	exitAt time.Duration
}

type start struct {
	lease.Slot
	node, image string
	token       lease.Ballot
	at          time.Duration
}

// execute is the runtime. An image's name says how it behaves.
func (w *world) execute(h *host, c agent.Command) {
	w.t.Helper()
	b, image, now := h.boxes[c.Policy], c.Manifest.Policy.Image, w.nodeNow()
	if b == nil {
		b = &box{}
		h.boxes[c.Policy] = b
	}
	switch {
	case c.Stray && (c.Op == agent.OpArm || c.Op == agent.OpWatch):
		return
	case h.undying && (c.Op == agent.OpTerminate || c.Op == agent.OpSeal):
		h.agent.Done(now, c, errors.New("it does not die"))
		return
	}
	switch c.Op {
	case agent.OpArm:
		b.lease = c.Lease
		b.running = b.running && c.Lease.Deadline > now.Boot
		return
	case agent.OpPublish, agent.OpWatchDisk, agent.OpDiscard:
		return
	case agent.OpWatch:
		h.agent.Observe(now, c.Policy, c.Copy, agent.Ready, "")
		return
	case agent.OpPrepare:
		if h.slow {
			h.stalled = append(h.stalled, c)
			return
		}
		if h.offRegistry || image == "missing" || image == "missing-on-"+h.name {
			h.agent.Done(now, c, errors.New("no such image"))
			return
		}
		b.workload = c.Manifest.Workload
	case agent.OpFill:
		if image == "too-large" {
			h.agent.Done(now, c, errors.New("the data does not fit"))
			return
		}
	case agent.OpRemove:
		delete(h.boxes, c.Policy)
	case agent.OpTerminate, agent.OpSeal:
		b.running = false
	case agent.OpMount, agent.OpUnmount:
		b.mounted = c.Op == agent.OpMount
	case agent.OpStart:
		if image == "unrunnable" {
			h.agent.Done(now, c, agent.ErrNothingStarted)
			return
		}
		b.lease, b.copy = c.Lease, c.Copy
		w.checkStart(h, c)
		b.running, b.exitAt = true, 0
		if image == "brief" || h.brief {
			b.exitAt = w.clock + time.Second
		}
		h.agent.Done(now, c, nil)
		switch {
		case image == "crashing", image == "crashing-on-"+h.name, c.Manifest.SecretVersions["db"] == 666:
			b.running = false
			h.agent.Observe(now, c.Policy, c.Copy, agent.Exited, "exit status 1")
		case image != "unready":
			h.agent.Observe(now, c.Policy, c.Copy, agent.Ready, "")
		}
		return
	default:
	}
	h.agent.Done(now, c, nil)
}

func (w *world) endBriefCopies(h *host) {
	if b := h.boxes["web"]; b != nil && b.running && b.exitAt != 0 && w.clock >= b.exitAt {
		b.running = false
		h.agent.Observe(w.nodeNow(), "web", b.copy, agent.Exited, "web exited with status 0")
	}
}

func (w *world) checkStart(h *host, c agent.Command) {
	w.t.Helper()
	s := start{lease.Slot{Policy: c.Policy, Index: c.Lease.Slot}, h.name, c.Manifest.Policy.Image, c.Lease.Token, w.clock}
	if c.Manifest.Policy.LegacyFailover != api.LegacyAuto {
		for _, other := range w.hosts {
			if b := other.boxes[c.Policy]; b != nil && b.running && b.lease.Slot == s.Index {
				w.t.Fatalf("two copies: %s starts %v while %s runs it\n%s", h.name, s.Slot, other.name, w.describe())
			}
		}
		for _, old := range w.starts {
			if old.Slot == s.Slot && (old.token > s.token || old.token == s.token && old.node != s.node) {
				w.t.Fatalf("%s starts with token %v after %s had %v\n%s", h.name, s.token, old.node, old.token, w.describe())
			}
		}
	}
	w.starts = append(w.starts, s)
}
