package controller

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/raftlog"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	// confirmWait is longer than a leader that is cut off takes to find that out.
	confirmWait = 3 * time.Second
	// catchUpWait bounds how long a call that the leader has answered waits for this node's own records.
	catchUpWait = time.Second
	// partingWait is for handing the lead over as the daemon exits, which a holder's must do quickly.
	partingWait = 150 * time.Millisecond
	// leaderPoll is how often a seat that is about to lead is looked at.
	leaderPoll = 10 * time.Millisecond
	tidyEvery  = time.Second
)

var errNotLeading = api.Errorf(api.CodeNoLeader, "this controller does not lead")

// Seat is a node's place among the controllers. It keeps the node's copy of the records,
// answers on the control port, and runs a [Controller] for each time that the node leads.
type Seat struct {
	certificates
	archives

	opts Options
	id   cluster.SeatID
	db   *records.DB
	log  *raftlog.Log

	// leader is nil unless the node leads. changed is closed when it is replaced.
	mu      sync.Mutex
	leader  *Controller
	changed chan struct{}
	// unfit is why the node could not lead with its records, until it can.
	unfit atomic.Pointer[error]
	// shared is what the node's config says now of the cluster's settings.
	shared atomic.Pointer[config.Shared]
}

// Open opens the node's records. Only Run closes them.
func Open(opts Options) (*Seat, error) {
	db, err := openRecords(opts)
	if err != nil {
		return nil, unreadable(err)
	}
	s := &Seat{opts: opts, db: db, changed: make(chan struct{})}
	s.Configure(opts.Config.Shared())
	s.certificates = certificates{db: db, self: s.self}
	s.archives = archives{seat: s, dir: filepath.Join(opts.Dir, "archives"), wanted: make(chan wantedArchive)}
	s.id = s.self().SeatID()
	s.log = raftlog.New(raftlog.Options{
		DB: db, Seat: s.id, Identity: opts.Identity, Founder: s.founder, Keys: keysOf, Log: opts.Log,
		Roster: func() *cluster.Roster { return opts.Docs().Roster },
		Chain:  func() cluster.Chain { return opts.Docs().Chain },
	})
	return s, nil
}

// Configure replaces what the node would take from its own config if it came to lead. Call it
// before the node reports the same, or a new leader would undo that report.
func (s *Seat) Configure(shared config.Shared) { s.shared.Store(&shared) }

// openRecords starts afresh if the file is missing or damaged, and other seats can fill it again.
func openRecords(opts Options) (*records.DB, error) {
	shared := len(opts.Docs().Roster.Seated()) > 1
	db, err := records.Open(opts.Dir)
	if err == nil && !shared {
		if err = db.View(func(tx *records.Tx) error { return checkRecords(tx, opts.Identity) }); err != nil {
			return nil, errors.Join(err, db.Close())
		}
	}
	if err == nil || !shared || !records.IsLost(err) {
		return db, err
	}
	if !errors.Is(err, fs.ErrNotExist) {
		opts.Log.Error("the controller's records are damaged, so it takes them from the others again", "error", err)
	}
	if err := records.SetAsideDamaged(opts.Dir); err != nil {
		return nil, err
	}
	return records.Open(opts.Dir)
}

func checkRecords(tx *records.Tx, identity *cluster.Identity) error {
	saved, err := readPublished(tx)
	if err == nil && saved.signer.Chain.Cluster() != identity.Cluster {
		return fmt.Errorf("they are those of cluster %s, and this node is in %s", saved.signer.Chain.Cluster(), identity.Cluster)
	}
	return err
}

func unreadable(err error) error {
	if api.CodeOf(err) != "" {
		return err
	}
	return fmt.Errorf("cannot read the controller's records: %w; if they are lost, run `incumbent restore` with a backup", err)
}

// keysOf are the signing key and the controllers, as the records have them.
func keysOf(tx *records.Tx) raftlog.Keys {
	saved, err := readRoster(tx.Get)
	if err != nil {
		return raftlog.Keys{}
	}
	return raftlog.Keys{Signer: saved.signer, Readers: saved.roster.ControllerNodes()}
}

// founder is true of records that init or a restore has made, and of those of a release that had no log.
func (s *Seat) founder(tx *records.Tx) bool {
	saved, err := readRoster(tx.Get)
	return err == nil && len(saved.roster.Seated()) == 1 && saved.roster.Seated()[0].SeatID() == s.id
}

// saved is the signing key and the roster in this node's records. Both are nil if it has none.
func (s *Seat) saved() (saved published) {
	err := s.db.View(func(tx *records.Tx) (err error) {
		saved, err = readRoster(tx.Get)
		return err
	})
	if err != nil || saved.signer.Chain.Cluster() != s.opts.Identity.Cluster {
		return published{}
	}
	return saved
}

// roster is the newer of the node's and the records'. Either can be the first to hear of a change.
func (s *Seat) roster() *cluster.Roster {
	local := s.opts.Docs().Roster
	if own := s.saved().roster; own != nil && own.Revision > local.Revision {
		return own
	}
	return local
}

func (s *Seat) self() cluster.Member {
	self, _ := s.roster().ByID(s.opts.Identity.ID())
	return self
}

// ID is the seat's own, which lasts as long as this does.
func (s *Seat) ID() cluster.SeatID { return s.id }

// Run serves nodes on the listener and takes part in the log, until ctx ends or the listener fails.
func (s *Seat) Run(ctx context.Context, listener net.Listener) error {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() {
		s.part()
		stop()
	})()
	var running sync.WaitGroup
	for _, loop := range []func(context.Context){s.log.Run, s.leadLoop, s.tidyLoop, s.archiveLoop} {
		running.Go(func() { loop(life) })
	}
	err := s.serve(life, listener)
	stop()
	running.Wait()
	return errors.Join(err, s.db.Close())
}

// part spares the others an election.
func (s *Seat) part() {
	if c, _ := s.current(); c != nil {
		ctx, cancel := context.WithTimeout(context.Background(), partingWait)
		defer cancel()
		c.seating.handOver(ctx)
	}
}

func (s *Seat) leadLoop(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case tenure := <-s.log.Tenures():
			c, err := lead(s, tenure)
			if s.unfit.Store(&err); err != nil {
				s.opts.Log.Error("this controller cannot lead", "error", err)
				loops.Sleep(tenure, confirmWait)
				tenure.Resign()
				continue
			}
			s.setLeader(c)
			c.run(tenure)
			s.setLeader(nil)
		}
	}
}

func (s *Seat) setLeader(c *Controller) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.leader, s.changed = c, make(chan struct{})
}

// current is nil unless the node believes that it leads.
func (s *Seat) current() (c *Controller, changed <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.leader != nil && s.leader.store.tenure.Err() == nil {
		c = s.leader
	}
	return c, s.changed
}

// leading is current, with a wait for a seat that is about to lead. An only controller's error says what keeps it from that.
func (s *Seat) leading(ctx context.Context) (*Controller, error) {
	ctx, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	for {
		c, _ := s.current()
		status, only := s.log.Status(), len(s.opts.Docs().Roster.Seated()) == 1
		switch problem := s.problem(); {
		case c != nil:
			return c, nil
		case problem != nil && (only || status.Alone):
			return nil, problem
		case !only && status.Leader != s.id:
			return nil, errNotLeading
		case !loops.Sleep(ctx, leaderPoll):
			return nil, errNotLeading
		}
	}
}

// Leading returns this node's controller if a majority still has it as the leader.
// The error has the code api.CodeNoLeader if another node may lead.
func (s *Seat) Leading(ctx context.Context) (api.Admin, error) {
	c, err := s.confirmed(ctx)
	if err != nil {
		return nil, err
	}
	return c, nil
}

func (s *Seat) confirmed(ctx context.Context) (*Controller, error) {
	c, err := s.leading(ctx)
	if err != nil {
		return nil, err
	}
	c.store.awaitRosters(ctx)
	ctx, cancel := context.WithTimeout(ctx, confirmWait)
	defer cancel()
	if c.store.tenure.Confirm(ctx) != nil || c.store.isOldCopy() {
		return nil, errNotLeading
	}
	return c, nil
}

// CatchUp gives this node's records a moment to get what the leader has just committed.
func (s *Seat) CatchUp(ctx context.Context) {
	if s.log.Status().Leader != 0 {
		ctx, cancel := context.WithTimeout(ctx, catchUpWait)
		defer cancel()
		_ = s.log.Confirm(ctx) // The change stands either way.
	}
}

// Authenticate says what an API token may do.
func (s *Seat) Authenticate(token string) (api.Scope, error) {
	c, _ := s.current()
	if c != nil {
		return c.Authenticate(token)
	}
	if scope, known := s.roster().Authenticate(token); known {
		return scope, nil
	}
	return "", errUnknownToken
}

// problem says why the seat takes no part, or cannot lead.
func (s *Seat) problem() error {
	status := s.log.Status()
	switch unfit := s.unfit.Load(); {
	case status.Err != nil:
		return notSaved(status.Err, s.opts.Dir, s.opts.Config.Name)
	case unfit != nil && *unfit != nil && (status.Leader == 0 || status.Leader == s.id):
		return unreadable(*unfit)
	case status.Refusing:
		return api.Errorf(api.CodeConflict, "its records have changes that the leader's lack, so it does not follow").
			WithRemedy("take the controller's role from it, and give it again")
	}
	for seat, p := range status.Peers {
		if p.Ahead && status.Leader == 0 && status.Alone {
			m, _ := s.opts.Docs().Roster.BySeat(seat)
			return api.Errorf(api.CodeControllerUnreachable, "the records on %s are older than those on %s, as after a restore of its disk", s.opts.Config.Name, m.Name).
				WithRemedy("run `incumbent controller rebuild` on %s", m.Name)
		}
	}
	return nil
}

// Report never blocks.
func (s *Seat) Report() *cluster.SeatReport {
	status, roster := s.log.Status(), s.opts.Docs().Roster
	nodes := func(keep func(cluster.SeatID) bool) (ids []lease.NodeID) {
		for _, m := range roster.Seated() {
			if keep(m.SeatID()) {
				ids = append(ids, m.ID)
			}
		}
		return ids
	}
	c, _ := s.current()
	r := &cluster.SeatReport{
		Leads: c != nil, Term: status.Term, Applied: status.Applied, Readable: status.Readable,
		Voters:   nodes(func(seat cluster.SeatID) bool { return slices.Contains(status.Voters, seat) }),
		Outgoing: nodes(func(seat cluster.SeatID) bool { return slices.Contains(status.Outgoing, seat) }),
		Hears:    nodes(func(seat cluster.SeatID) bool { return status.Peers[seat].Heard }),
		Current:  nodes(func(seat cluster.SeatID) bool { return status.Peers[seat].Current }),
	}
	problem := s.problem()
	if c != nil {
		problem = c.store.superseded()
		r.Leads = problem == nil
	}
	if problem != nil {
		r.Problem = &api.Reason{Code: api.CodeControllerUnreachable, Message: problem.Error()}
	}
	return r
}
