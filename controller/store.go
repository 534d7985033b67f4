package controller

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/raftlog"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/controller/roll"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// store is the committed state: the records, the planner that was read from them,
// and the documents that are published from them. Only it changes the records.
type store struct {
	db       *records.DB
	tenure   *raftlog.Tenure
	status   func() *raftlog.Status
	dir      string
	identity *cluster.Identity
	docs     func() cluster.Documents
	log      *slog.Logger
	started  time.Time
	// stepNow asks for a step of the planner, and written says that a commit wrote something.
	stepNow, written chan struct{}

	// mu puts changes in one order.
	mu sync.Mutex
	// planner is never ahead of the disk while mu is free: a failed save makes it nil, until it is read again.
	planner *plan.Planner
	// contacts is used only under mu, so it has had the same reports as the planner.
	contacts contacts
	// saved is all on disk. It is replaced only under mu, and may be read without.
	saved atomic.Pointer[published]
	// roll is the latest upgrade. It is replaced only under mu, and after a save that succeeded.
	roll atomic.Pointer[roll.Roll]
	// inForce is set before the planner's first use.
	inForce atomic.Pointer[clusterSettings]
}

func (s *store) now() plan.Now {
	now := time.Now()
	return plan.Now{Mono: now.Sub(s.started), Wall: now.UTC()}
}

func (s *store) current() *published { return s.saved.Load() }

// view reads the records, and waits for no change that is being saved.
func (s *store) view(read func(*records.Tx)) error {
	return s.db.View(func(tx *records.Tx) error {
		read(tx)
		return nil
	})
}

// get is view for one record.
func (s *store) get(table records.Table, key string, v any) (found bool, err error) {
	err = s.view(func(tx *records.Tx) { found = tx.Get(table, key, v) })
	return found, err
}

// commit is the one place where a leader's records change. It returns once a majority has
// the change. Whatever the planner or a signed document depends on comes through change.
func (s *store) commit(edit func(*records.Tx) error) error {
	written := false
	err := s.tenure.Commit(func(tx *records.Tx) error {
		defer func() { written = tx.Written() }()
		return edit(tx)
	})
	switch {
	case errors.Is(err, raftlog.ErrNotLeading):
		return errNotLeading
	case errors.Is(err, raftlog.ErrOutcomeUnknown):
		return api.Errorf(api.CodeOutcomeUnknown, "%v", err)
	case err == nil && written:
		loops.Poke(s.written)
	}
	return err
}

// hold keeps changes out while use runs. The planner is nil after a failed save.
func (s *store) hold(use func(*plan.Planner) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tenure.Err() != nil {
		return errNotLeading
	}
	if err := s.superseded(); err != nil {
		return err
	}
	return use(s.planner)
}

// withPlanner is for reading from the planner and telling it news, which saves nothing.
func (s *store) withPlanner(use func(*plan.Planner) error) error {
	return s.hold(func(p *plan.Planner) error {
		if p == nil {
			// With no room, the planner would be read again for every report, only to fail its first step.
			if err := s.db.Room(); err != nil {
				return s.notSaved(err)
			}
			if err := s.load(); err != nil {
				return err
			}
			// This planner has had no report, so a command waits for them as after a start.
			clear(s.contacts.nodes)
			s.contacts.lastJoin = time.Now()
		}
		settings := s.inForce.Load()
		s.planner.Configure(time.Duration(settings.Settle), settings.NoLeases)
		return use(s.planner)
	})
}

// poll returns once waiting is false, ctx has ended or there is no planner.
func (s *store) poll(ctx context.Context, waiting func(*plan.Planner) bool) {
	for wait := true; wait; {
		err := s.withPlanner(func(p *plan.Planner) error {
			wait = waiting(p)
			return nil
		})
		wait = err == nil && wait && loops.Sleep(ctx, 10*time.Millisecond)
	}
}

// change lets no node see a decision that a crash could take back. So it runs
// edit, steps the planner, commits both in one transaction, and only then
// publishes. An edit that refuses, with an *api.Error, must not have changed the planner.
func (s *store) change(edit func(*txn) error) error {
	return s.withPlanner(func(p *plan.Planner) error {
		t := &txn{now: s.now(), next: *s.current(), planner: p, rolling: s.roll.Load().Running(), diskFull: s.db.OnReserve()}
		refused, secretsChanged := false, false
		err := s.commit(func(tx *records.Tx) error {
			t.Tx = tx
			t.decideEncrypting(s.roll.Load())
			if err := edit(t); err != nil {
				refused = api.CodeOf(err) != ""
				return err
			}
			if s.step(t); t.last != nil && t.Written() {
				t.last()
			}
			secretsChanged = t.Changed(tableSecrets)
			return nil
		})
		if refused {
			return err
		}
		if err != nil {
			s.planner = nil
			if p, ok := errors.AsType[*records.Panic](err); ok {
				s.log.Error("the controller starts again from its records", "panic", p.Cause, "stack", string(p.Stack))
			}
			return s.notSaved(err)
		}
		if t.mustPublish {
			s.publish(t.next)
		}
		if secretsChanged {
			s.eraseReplaced()
		}
		return nil
	})
}

func (s *store) notSaved(err error) error {
	self, _ := s.docs().Roster.ByID(s.identity.ID())
	return notSaved(err, s.dir, self.Name)
}

// notSaved is the error of a failed save. If the disk is the cause, it names that and the host.
func notSaved(err error, dir, host string) error {
	fault := records.DiskFault(err)
	if fault == "" {
		return fmt.Errorf("save the controller's records: %w", err)
	}
	code, remedy := api.CodeSaveFailed, "repair that disk"
	if durable.Full(err) {
		code, remedy = api.CodeStateDiskFull, "free some room there"
	}
	return api.Errorf(code, "the controller cannot save a change, because the disk of %s on %s %s", dir, host, fault).
		WithRemedy("%s, and the controller goes on by itself; failover does not need it", remedy)
}

// changeFor is change on behalf of an API call. Its events name the caller, and
// so do the later ones of the operations that it starts. It leaves the end of a
// full disk's reserve to the operations that are under way.
//
// Answer is nil, or points to what edit sets for the caller. A call that comes
// again changes nothing, and has that set to what it was.
func (s *store) changeFor(ctx context.Context, answer any, edit func(*txn) error) error {
	if s.recall(ctx, answer) {
		return nil
	}
	if err := s.db.Room(); err != nil {
		return s.notSaved(err)
	}
	return s.change(func(t *txn) error {
		if recallAnswer(ctx, t.Tx, answer) {
			return nil
		}
		loops.Poke(s.stepNow) // What the call begins is followed closely.
		t.last = func() { keepAnswer(ctx, t.Tx, t.now.Wall, answer) }
		if t.caller = api.CallerOf(ctx); t.caller == "" {
			return edit(t)
		}
		var last uint64
		for _, op := range s.planner.Operations(api.OperationQuery{}) {
			last = max(last, op.ID)
		}
		if err := edit(t); err != nil {
			return err
		}
		for _, op := range s.planner.Operations(api.OperationQuery{}) {
			if op.ID > last {
				t.Put(tableCallers, strconv.FormatUint(op.ID, 10), t.caller)
			}
		}
		return nil
	})
}

func (s *store) step(t *txn) {
	t.reviewExposure()
	out := s.planner.Step(t.now)
	t.savePlan(out)
	for _, e := range out.Events {
		s.log.Info(e.Message, "event", e.Type)
	}
	if len(out.Members) > 0 {
		t.editRoster(func(r *cluster.Roster) { t.changeMembers(r, out.Members) })
	}
	if t.next.roster != s.current().roster {
		s.planner.SetRoster(t.now, *t.next.roster)
		loops.Poke(s.stepNow)
	}
	t.putHoldersFirst(s.current(), out.Manifests, s.contacts.holders)
	if t.Written() {
		// The files of a version that has just left force are read before they are pruned.
		t.keepHistory(s.current(), out)
		t.pruneSecrets(s.planner.SecretsInUse())
	}
}

func (s *store) publish(next published) {
	next.replaced = make(chan struct{})
	if old := s.saved.Swap(&next); old != nil {
		close(old.replaced)
	}
}

// load makes the planner and the published documents those on disk.
func (s *store) load() error {
	return s.db.View(func(tx *records.Tx) error {
		saved, err := readPublished(tx)
		if err != nil {
			return err
		}
		if got := saved.signer.Chain.Cluster(); got != s.identity.Cluster {
			return fmt.Errorf("they are those of cluster %s, and this node is in %s", got, s.identity.Cluster)
		}
		planner, err := newPlanner(tx, plan.Settings{Seed: rand.Text(), Self: s.identity.ID()}, s.now())
		if err != nil {
			return err
		}
		planner.SetRoster(s.now(), *saved.roster)
		s.planner = planner
		s.publish(saved)
		return nil
	})
}

func newPlanner(tx *records.Tx, settings plan.Settings, now plan.Now) (*plan.Planner, error) {
	stored := map[string][]byte{}
	for key, value := range records.All[json.RawMessage](tx, tablePlan) {
		stored[key] = value
	}
	return plan.New(settings, stored, now)
}

// superseded stops a controller whose node has heard of later ones, so that the
// old host can come back after a restore, or from an old copy of its disk, and do no harm.
func (s *store) superseded() error { return s.supersededBy(s.docs()) }

func (s *store) supersededBy(local cluster.Documents) error {
	// Since this is read second, the node is never ahead by what this controller has just published.
	saved := s.current()
	if otherSeats(local.Roster, saved.roster) {
		others := slices.DeleteFunc(local.Roster.ControllerNodes(), func(m cluster.Member) bool { return m.ID == s.identity.ID() })
		return api.Errorf(api.CodeNotController, "the cluster has had other controllers since this host's records were written").
			WithRemedy("run the command on %s", cmp.Or(strings.Join(cluster.Names(others), " or "), "this host again"))
	}
	if local.Chain.Epoch() > saved.signer.Chain.Epoch() {
		return api.Errorf(api.CodeBackupStale, "the cluster has a newer signing key than the controller's records").
			WithRemedy("restore a backup that was taken after the rotation")
	}
	return nil
}

// otherSeats reports whether a roster is newer than the records', and has other seats.
func otherSeats(local, saved *cluster.Roster) bool {
	same := func(a, b cluster.Member) bool { return a.SeatID() == b.SeatID() }
	return local.Revision > saved.Revision && !slices.EqualFunc(local.Seated(), saved.Seated(), same)
}

// isOldCopy reports whether this controller leads only because its disk is from the time when it had the only vote.
func (s *store) isOldCopy() bool {
	local, saved := s.docs().Roster, s.current().roster
	is, _ := local.ByID(s.identity.ID())
	was, _ := saved.ByID(s.identity.ID())
	return otherSeats(local, saved) &&
		is.SeatID() == was.SeatID() && // It still has this seat, so the others will fill it again.
		s.status().Alone // One of several voters may only have been asleep, and its log may be needed.
}
