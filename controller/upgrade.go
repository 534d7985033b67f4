package controller

import (
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/controller/roll"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/internal/release"
)

// keyRoll, in tableMeta, is the latest roll.Roll.
const keyRoll = "roll"

const (
	rollEvery = 100 * time.Millisecond
	// downloadTime lets a node on a slow line fetch an archive.
	downloadTime = 30 * time.Minute
)

var _ api.Upgrader = (*Controller)(nil)

var errNoRoll = api.Errorf(api.CodeNotFound, "this cluster has had no upgrade").WithRemedy("start one with `incumbent upgrade RELEASE`")

func (c *Controller) archive(sum string) string { return filepath.Join(c.opts.Dir, "archives", sum) }

// PutRelease implements api.Upgrader.
func (c *Controller) PutRelease(_ context.Context, sum string, archive io.Reader) error {
	if err := release.CheckSum(sum); err != nil {
		return err
	}
	if err := os.MkdirAll(c.archive(""), 0o700); err != nil {
		return err
	}
	if err := durable.Replace(c.archive(sum), 0o600, func(w io.Writer) error { return release.CopyVerified(w, archive, sum) }); err != nil {
		return err
	}
	return durable.Sync(c.archive(""))
}

// StartUpgrade implements api.Upgrader.
func (c *Controller) StartUpgrade(ctx context.Context, req api.UpgradeRequest) (api.Upgrade, error) {
	if err := release.CheckVersion(req.Version); err != nil {
		return api.Upgrade{}, err
	}
	for _, sum := range req.Archives {
		if err := release.CheckSum(sum); err != nil {
			return api.Upgrade{}, err
		}
		if _, err := os.Stat(c.archive(sum)); err != nil {
			return api.Upgrade{}, api.Errorf(api.CodeNotFound, "the controller has no archive %s", sum).WithRemedy("put it first")
		}
	}
	return c.changeRoll(ctx, func(last *roll.Roll) (*roll.Roll, error) { return roll.Start(last, req, c.rollView()) })
}

// RollBackUpgrade implements api.Upgrader.
func (c *Controller) RollBackUpgrade(ctx context.Context) (api.Upgrade, error) {
	return c.changeRoll(ctx, func(last *roll.Roll) (*roll.Roll, error) { return roll.RollBack(last, c.rollView()) })
}

// CancelUpgrade implements api.Upgrader.
func (c *Controller) CancelUpgrade(ctx context.Context) (api.Upgrade, error) {
	return c.changeRoll(ctx, func(last *roll.Roll) (*roll.Roll, error) {
		if !last.Running() {
			return nil, api.Errorf(api.CodeNotFound, "no upgrade is under way").WithRemedy("`incumbent upgrade` shows the last")
		}
		next := *last
		next.Cancel(c.now().Wall)
		return &next, nil
	})
}

// Upgrade implements api.Upgrader.
func (c *Controller) Upgrade(context.Context) (api.Upgrade, error) {
	r := c.roll.Load()
	if r == nil {
		return api.Upgrade{}, errNoRoll
	}
	return r.Status(), nil
}

func (c *Controller) loadRoll() error {
	return c.db.View(func(tx *records.Tx) error {
		if r := new(roll.Roll); tx.Get(tableMeta, keyRoll, r) {
			c.roll.Store(r)
		}
		return nil
	})
}

func (c *Controller) changeRoll(ctx context.Context, edit func(last *roll.Roll) (*roll.Roll, error)) (api.Upgrade, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.superseded(); err != nil {
		return api.Upgrade{}, err
	}
	next, err := edit(c.roll.Load())
	if err != nil {
		return api.Upgrade{}, err
	}
	return next.Status(), c.saveRoll(next, api.CallerOf(ctx))
}

// saveRoll lets nodes hear of a roll only once it is on disk, with its event.
func (c *Controller) saveRoll(next *roll.Roll, caller string) error {
	event, ended := api.Event{}, c.roll.Load().Running() && !next.Running()
	what := "the rollback"
	if next.Release.Version != "" {
		what = "the upgrade to " + next.Release.Version
	}
	switch {
	case next.Running() && !c.roll.Load().Running():
		event = api.Event{Type: api.EventUpgradeStarted, Message: what + " has begun"}
	case ended && next.Error == nil:
		event = api.Event{Type: api.EventUpgradeDone, Message: what + " is done"}
	case ended:
		event = api.Event{Type: api.EventUpgradeFailed, Message: what + " has stopped: " + next.Error.Message, Reason: next.Error.Code}
	}
	err := c.db.Update(func(tx *records.Tx) error {
		tx.Put(tableMeta, keyRoll, next)
		if next.Running() && next.UndoesEncryption() {
			tx.Delete(tableMeta, keyEncrypting)
		}
		if event.Type != "" {
			(&txn{Tx: tx, now: c.now(), caller: caller}).record(event)
		}
		return nil
	})
	if err != nil {
		return err
	}
	c.roll.Store(next)
	if event.Type != "" {
		c.opts.Log.Info(event.Message, "event", event.Type)
		loops.Poke(c.eventsStored)
	}
	loops.Poke(c.stepNow)
	if ended {
		_ = os.RemoveAll(c.archive("")) // The end of the next roll removes what is left.
	}
	return nil
}

func (c *Controller) rollView() roll.View {
	v := roll.View{Wall: c.now().Wall}
	for _, member := range c.saved.roster.Members {
		n := roll.Node{Member: member, Silent: time.Since(c.started)}
		if contact := c.nodes[member.ID]; contact != nil {
			n.Report, n.Silent = contact.report, time.Since(contact.heard)
		}
		v.Nodes = append(v.Nodes, n)
	}
	slices.SortFunc(v.Nodes, func(a, b roll.Node) int { return cmp.Compare(a.Name, b.Name) })
	for _, name := range slices.Sorted(maps.Keys(c.saved.manifests)) {
		if m := c.saved.manifests[name]; !m.Deleted {
			v.Manifests = append(v.Manifests, m.Manifest)
		}
	}
	if c.planner != nil {
		v.Pending = slices.DeleteFunc(c.planner.Versions(), func(m *cluster.Manifest) bool { return m.Revision != 0 })
	}
	return v
}

func (c *Controller) rollLoop(ctx context.Context) {
	for last, failing := time.Now(), false; loops.Sleep(ctx, rollEvery); {
		passed := time.Since(last)
		last = last.Add(passed)
		if !c.roll.Load().Active() {
			continue
		}
		err := c.advanceRoll(passed)
		if err != nil && !failing {
			c.opts.Log.Error("the upgrade cannot go on", "error", err)
		}
		failing = err != nil
	}
}

func (c *Controller) advanceRoll(passed time.Duration) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.superseded(); err != nil {
		return err
	}
	next, save := c.roll.Load().Advance(c.rollView(), passed)
	if save {
		return c.saveRoll(next, "")
	}
	c.roll.Store(next)
	return nil
}

func (c *Controller) updateOrder(report *cluster.Report) cluster.UpdateOrder {
	return c.roll.Load().Order(report.Holder.Node, report.Update.Arch)
}

func (c *Controller) handleRelease(w http.ResponseWriter, r *http.Request) {
	sum := r.PathValue("sum")
	if _, err := c.caller(r); err != nil || release.CheckSum(sum) != nil {
		w.WriteHeader(http.StatusForbidden)
		return
	}
	// If this fails, so does the write.
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(downloadTime))
	http.ServeFile(w, r, c.archive(sum))
}
