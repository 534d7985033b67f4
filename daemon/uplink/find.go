package uplink

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

// errMoved ends a session that is not at fault.
var errMoved = errors.New("the node is changing over to another controller")

// Run connects, and connects again, until ctx ends.
func (u *Uplink) Run(ctx context.Context) {
	for ctx.Err() == nil {
		controllers := u.opts.Docs.Roster().ControllerNodes()
		same, stop := context.WithCancel(ctx)
		go u.watchControllers(same, stop, controllers)
		for same.Err() == nil {
			if len(controllers) == 1 {
				u.followOnly(same, controllers[0])
			} else {
				u.followLeaders(same, controllers)
			}
			pause(same)
		}
		stop()
	}
}

func pause(ctx context.Context) bool { return loops.Sleep(ctx, redialAfter+rand.N(redialAfter)) }

// watchControllers calls stop once the roster has other controllers, or has them elsewhere.
func (u *Uplink) watchControllers(ctx context.Context, stop func(), controllers []cluster.Member) {
	defer stop()
	same := func(a, b cluster.Member) bool { return a.ID == b.ID && slices.Equal(u.addresses(a), u.addresses(b)) }
	for {
		snap := u.opts.Docs.Snapshot()
		if !slices.EqualFunc(snap.Roster.ControllerNodes(), controllers, same) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-snap.Replaced():
		}
	}
}

// addresses sends a controller's own node over loopback, since an advertised
// address need not be reachable from the host that advertises it.
func (u *Uplink) addresses(m cluster.Member) []string {
	if m.ID == u.opts.Identity.ID() {
		if self, _ := u.described(); self != nil {
			m.ControlPort = self.ControlPort // An only controller's roster learns of a new port through this very call.
		}
		return []string{net.JoinHostPort("127.0.0.1", strconv.Itoa(m.ControlPort))}
	}
	return m.ControlAddresses()
}

// reach tries a controller's addresses until use returns nil for one. Each failure goes to failed.
func (u *Uplink) reach(ctx context.Context, m cluster.Member, use func(leader) error, failed func(error)) bool {
	for _, address := range u.addresses(m) {
		to := leader{node: m.ID, address: address, tenure: context.Background()}
		err := use(to)
		if errors.Is(err, errNotController) {
			// It may be a restored controller, at the old one's address.
			to.serverName = cluster.SigningName
			err = use(to)
		}
		if err == nil || ctx.Err() != nil {
			return err == nil
		}
		failed(err)
	}
	return false
}

// followOnly asks nobody who leads, which an earlier release could not answer.
func (u *Uplink) followOnly(ctx context.Context, only cluster.Member) {
	u.reach(ctx, only, func(to leader) error { return u.session(ctx, to) }, u.setErr)
}

// followLeaders keeps a question open at every controller that does not lead. So the
// node changes over as soon as one of them does, however long its session takes to fail.
func (u *Uplink) followLeaders(ctx context.Context, controllers []cluster.Member) {
	if u.Err() == nil {
		u.setErr(errMoved) // The session with an only controller has ended, and there may be no leader to find.
	}
	to, found := u.find(ctx, controllers)
	for found {
		tenure, end := context.WithCancel(ctx)
		var next leader
		var watching sync.WaitGroup
		others := slices.DeleteFunc(slices.Clone(controllers), func(m cluster.Member) bool { return m.ID == to.node })
		watching.Go(func() {
			defer end()
			next, found = u.find(tenure, others)
		})
		passed, cut := context.WithCancel(context.Background())
		to.tenure = passed
		err := u.session(tenure, to)
		if tenure.Err() != nil || api.CodeOf(err) == api.CodeNoLeader {
			err = errMoved
		}
		u.setErr(err)
		if end(); ctx.Err() == nil {
			cut()
		} else {
			// The call that changed the roster may be one of these, and this node may not be let make it again.
			time.AfterFunc(reportTimeout, cut)
		}
		watching.Wait()
		to = next
	}
}

// find returns the first of the controllers to say that it leads, or false once ctx has ended.
func (u *Uplink) find(ctx context.Context, controllers []cluster.Member) (first leader, found bool) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var once sync.Once
	var asking sync.WaitGroup
	ask := func(to leader) error {
		err := u.awaitLead(ctx, to)
		if err == nil {
			once.Do(func() { first, found = to, true })
			cancel()
		}
		return err
	}
	failed := func(err error) {
		// One that does not answer says nothing of the leader.
		if api.CodeOf(err) == api.CodeNodeRemoved {
			u.setErr(err)
		}
	}
	for _, m := range controllers {
		asking.Go(func() {
			for !u.reach(ctx, m, ask, failed) && pause(ctx) {
			}
		})
	}
	asking.Wait()
	return first, found
}

// awaitLead returns nil once the controller leads.
func (u *Uplink) awaitLead(ctx context.Context, to leader) error {
	caller := u.newCaller(to.serverName)
	defer caller.Close()
	for {
		asking, cancel := context.WithTimeout(ctx, cluster.PollTime+reportTimeout)
		err := caller.Call(asking, to.address, cluster.PathLead, cluster.Ack{Version: cluster.WireVersion}, &cluster.Ack{})
		if cancel(); api.CodeOf(err) != api.CodeNoLeader || !loops.Sleep(ctx, reportGap) {
			return err
		}
	}
}
