package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/loops"
)

const (
	firstPoll = 50 * time.Millisecond
	// slowestPoll keeps a long wait from asking every node for its report all the time.
	slowestPoll = 500 * time.Millisecond
	// stuckFor is how long a cause that only a person can mend is given to end after all.
	stuckFor = 5 * time.Second
)

func timeoutFlag(cmd *cobra.Command) *api.Duration {
	timeout := api.Duration(10 * time.Minute)
	cmd.Flags().Var(durationFlag{&timeout}, "timeout", "the longest to wait")
	return &timeout
}

// waitFlags are those of a command that waits for its work unless it is told not to.
func waitFlags(cmd *cobra.Command) (waits func() bool, timeout *api.Duration) {
	noWait := cmd.Flags().Bool("no-wait", false, "return once the work has begun")
	// Waiting is the default, but people who know `apply --wait` will type it here.
	wait := cmd.Flags().Bool("wait", true, "")
	cmd.Flags().Lookup("wait").Hidden = true
	return func() bool { return *wait && !*noWait }, timeoutFlag(cmd)
}

// busy shows that a single call is at work, once it has taken long enough to wonder.
func busy[T any](a *app, what string, call func() (T, error)) (result T, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = call()
	}()
	defer a.err.clearProgress()
	for delay := time.Second; ; delay = 100 * time.Millisecond {
		select {
		case <-done:
			return result, err
		case <-time.After(delay):
			a.err.showProgress(what)
		}
	}
}

// waiter follows the work that one command started, within one time limit.
type waiter struct {
	*app
	c       *api.Client
	began   time.Time
	timeout api.Duration
	// advanced is when the limit last began. A fill that gets on begins it again.
	advanced *time.Time
}

func (a *app) newWaiter(c *api.Client, timeout api.Duration) waiter {
	return waiter{app: a, c: c, began: time.Now(), timeout: timeout, advanced: new(time.Now())}
}

// until calls check, and shows what it says is going on, until it says nothing.
// It outlasts a change of leader and a restart of the only controller, as operations do.
func (w waiter) until(ctx context.Context, policy string, check func(context.Context) (string, error)) error {
	defer w.err.clearProgress()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	left := func() time.Duration { return time.Duration(w.timeout) - time.Since(*w.advanced) }
	limit := time.AfterFunc(left(), func() { cancel(context.DeadlineExceeded) })
	defer limit.Stop()
	doing := "waiting"
	var down outage
	var progress forwards
	shown := doing
	for delay := firstPoll; ; delay = min(delay*9/8, slowestPoll) {
		now, err := check(ctx)
		switch {
		case err == nil && now == "":
			return nil
		case err == nil:
			doing, shown, down = now, progress.line(now), outage{}
			limit.Reset(left())
		case ctx.Err() != nil:
		case mayBeRestarting(err):
			if err := down.endure(ctx, w, err); err != nil {
				return err
			}
			doing = "waiting for the controller to come back"
			shown = doing
		default:
			return err
		}
		w.err.showProgress(policy + ": " + shown)
		if !loops.Sleep(ctx, delay) {
			stopped := "stopped waiting"
			if errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
				stopped = fmt.Sprintf("still not done after %v", w.timeout)
			}
			return fmt.Errorf("%s: %s: %s; the work goes on, see `incumbent ops` and `incumbent status`", policy, stopped, doing)
		}
	}
}

// mayBeRestarting is true for the refusals that a daemon or the controller gives while it starts again.
func mayBeRestarting(err error) bool {
	return slices.Contains([]api.Code{api.CodeDaemonUnreachable, api.CodeControllerUnreachable, api.CodeNotJoined, api.CodeNoLeader}, api.CodeOf(err))
}

// operation returns the operation as it ended, or as it last was.
func (w waiter) operation(ctx context.Context, op api.Operation) (api.Operation, error) {
	err := w.until(ctx, subject(op), func(ctx context.Context) (string, error) {
		if !op.Finished() {
			latest, err := w.c.Operation(ctx, op.ID)
			if w.hasRemovedItself(ctx, op, err) {
				latest, err = op, nil
				latest.State = api.OperationDone
			}
			if err != nil {
				return "", err
			}
			w.notes(latest.Notes, op.Notes)
			op = latest
		}
		return w.progressOf(op), failureOf(op)
	})
	return op, err
}

// hasRemovedItself reports whether the node that is asked is refused because the operation has removed it.
func (w waiter) hasRemovedItself(ctx context.Context, op api.Operation, refusal error) bool {
	if op.Kind != api.OperationRemove || api.CodeOf(refusal) != api.CodeNodeRemoved {
		return false
	}
	info, err := w.c.Info(ctx)
	return err == nil && info.Node == op.NodeID
}

// notes prints those that have not been told yet.
func (a *app) notes(notes, told []string) {
	for _, note := range notes {
		if !a.json && !slices.Contains(told, note) {
			a.err.clearProgress()
			a.out.paragraph(plain(""), note)
		}
	}
}

// progressOf gives a fill all the time that it takes. The controller fails one that stalls.
func (w waiter) progressOf(op api.Operation) string {
	if op.Reason == api.CodeDataSyncing {
		*w.advanced = time.Now()
	}
	return progressOf(op)
}

func progressOf(op api.Operation) string {
	if op.Finished() {
		return ""
	}
	doing := cmp.Or(op.Message, fmt.Sprintf("%s %s", op.Kind, op.State))
	if op.Reason == api.CodeRolledBack && !strings.HasPrefix(doing, "rolling back") {
		doing = "rolling back: " + doing
	}
	if op.Total > 1 {
		doing += fmt.Sprintf(" (%d of %d done)", op.Done, op.Total)
	}
	return doing
}

func failureOf(op api.Operation) error {
	if op.State != api.OperationFailed {
		return nil
	}
	cause := op.Message
	if op.Error != nil {
		cause = coded(op.Error.Error(), op.Error.Code)
	}
	return fmt.Errorf("%s: the %s failed: %s", subject(op), op.Kind, cause)
}

// subject is the policy of an operation or, for a removal, its node.
func subject(op api.Operation) string { return cmp.Or(op.Policy, op.NodeID) }

// applied waits for a policy's operation, and then until it serves and could fail over at full speed.
func (w waiter) applied(ctx context.Context, r api.ApplyResult, volume *api.Volume) error {
	var st api.PolicyStatus
	var stuck, unknown spell
	filled, old := -1, oldFailures{}
	err := w.until(ctx, r.Policy, func(ctx context.Context) (doing string, err error) {
		if r.Operation != 0 {
			op, err := w.c.Operation(ctx, r.Operation)
			if err = cmp.Or(err, failureOf(op)); err != nil {
				return "", err
			}
			// A change is judged by its operation alone, which may yet roll it back.
			if doing = w.progressOf(op); doing != "" && r.Outcome != api.OutcomeCreated {
				st, _ = w.c.Policy(ctx, r.Policy) // It only adds detail.
				return cmp.Or(imageCopies(st), doing), nil
			}
		}
		st, err = w.c.Policy(ctx, r.Policy)
		missing := api.CodeOf(err) == api.CodeNotFound
		switch {
		case missing && (doing != "" || unknown.lasted(r.Policy) < stuckFor):
			// The node that is asked may be a moment behind the leader.
			return stepTelling, nil
		case err != nil:
			return "", err
		case st.Revision < r.Revision:
			return stepTelling, nil
		}
		if st.Data.SyncPercent != nil && *st.Data.SyncPercent > filled {
			filled, *w.advanced = *st.Data.SyncPercent, time.Now()
		}
		if copying := imageCopies(st); copying != "" {
			return copying, nil
		}
		why := needsAPerson(st)
		if stuck.lasted(string(why.Code)) >= stuckFor {
			return "", fmt.Errorf("%s is %s: %s; it stays applied, and serves once that is mended", st.Name, st.State, coded(why.Message, why.Code))
		} else if why.Code != "" {
			return why.Message, nil
		}
		old.note(st)
		if retry := old.awaitsRetry(st); retry != "" && r.Outcome != api.OutcomeCreated {
			return retry, nil
		}
		if doing == "waiting for a copy to be ready" {
			doing = stepSteady // The status is ahead of the operation.
		}
		return cmp.Or(lacks(st), mirrorLacks(st, volume), doing), old.hopeless(st)
	})
	if err != nil {
		w.printLastLines(ctx, r.Policy)
	} else if !w.json {
		w.out.printf("%s: %s\n", st.Name, summary(st))
	}
	return err
}

// imageCopies says which nodes a local image is on its way to.
func imageCopies(st api.PolicyStatus) string {
	var all []string
	for _, p := range st.Placements {
		if p.ImageCopy != nil {
			all = append(all, fmt.Sprintf("%s is copying %s", p.NodeID, p.ImageCopy))
		}
	}
	return strings.Join(all, "; ")
}

// spell measures for how long a text has stayed the same. An empty one never lasts.
type spell struct {
	text  string
	since time.Time
}

func (s *spell) lasted(text string) time.Duration {
	if text == "" || text != s.text {
		*s = spell{text, time.Now()}
		return 0
	}
	return time.Since(s.since)
}

// causes are the reasons that may say why a policy does not serve. Outside lease
// mode the status's own reason may be about the mode, and the first warning then says it.
func causes(st api.PolicyStatus) []api.Reason {
	if st.Lease.Reason == nil || (st.State != api.StateDown && st.State != api.StateDegraded) {
		return nil
	}
	all := []api.Reason{*st.Lease.Reason}
	if st.Lease.Mode != api.LeaseModeLease && len(st.Warnings) > 0 {
		all = append(all, st.Warnings[0])
	}
	return all
}

// needsAPerson is the zero value, unless the policy has no ingress, a container that cannot be adopted, or a slot that every free candidate is excluded from.
func needsAPerson(st api.PolicyStatus) api.Reason {
	for _, why := range causes(st) {
		excludes := func(e api.ExcludedNode) bool { return e.Reason == why.Code && slices.Contains(why.NodeIDs, e.NodeID) }
		if why.Code == api.CodeNoIngress || why.Code == api.CodeAdoptFailed || (st.Ready < st.Replicas && slices.ContainsFunc(st.Lease.ExcludedNodes, excludes)) {
			return why
		}
	}
	return api.Reason{}
}

// lacks says what a policy still waits for.
func lacks(st api.PolicyStatus) string {
	why := st.Lease.Reason
	switch {
	case st.State == api.StateStopped, st.Serves() && st.Settled:
		return ""
	case st.Serves():
		return stepStandbys
	case why == nil:
		return string(st.State)
	}
	switch why.Code { // the usual steps of a start, in fewer words than status has for them
	case api.CodeTakeoverPending:
		return stepLease
	case api.CodeAwaitingController:
		return stepController
	case api.CodePreparing:
		return stepPreparing + commas(why.NodeIDs)
	case api.CodeCopyNotReady:
		return stepReady + commas(why.NodeIDs) + " to be ready"
	default:
		return why.Message
	}
}

// mirrorLacks says what the mirror of a policy that serves still waits for.
func mirrorLacks(st api.PolicyStatus, volume *api.Volume) string {
	switch d := st.Data; {
	case !volume.Mirrored() || st.State == api.StateStopped:
		return ""
	case d.SyncPercent != nil:
		return fmt.Sprintf("serving, and filling the second copy: %d%%", *d.SyncPercent)
	case d.State != api.DataProtected && d.Reason != nil:
		return d.Reason.Message
	case d.State != api.DataProtected:
		return "waiting for the second copy"
	case d.Size < volume.Size:
		return fmt.Sprintf("growing the mirror from %s to %s", d.Size, volume.Size)
	}
	return ""
}

// summary says in a few words where a policy runs.
func summary(st api.PolicyStatus) string {
	if len(st.Lease.Holders) == 0 || st.Lease.Holders[0].Mends {
		return string(st.State)
	}
	s := fmt.Sprintf("%s on %s", st.State, commas(st.Lease.HolderIDs()))
	if st.Serves() && st.Data.Reason != nil {
		s = fmt.Sprintf("serving on %s, but its data is %s", commas(st.Lease.HolderIDs()), dataOf(st.Data).text)
	}
	if spare := st.Failover.Standbys; len(spare) > 0 {
		s += "; standing by on " + commas(spare)
	}
	if atRisk(st) {
		s += "; its failover is at risk"
	}
	return s
}

const watchInterval = 500 * time.Millisecond

// every calls step until it fails or the user interrupts, which is how a watch is meant to end.
func every(ctx context.Context, step func() error) error {
	for {
		if err := step(); err != nil && ctx.Err() == nil {
			return err
		}
		if !loops.Sleep(ctx, watchInterval) {
			return nil
		}
	}
}

// watch draws off screen, and shows the picture only when it has changed. Once
// there has been a picture, an error is shown in its place: the daemon may be restarting.
func (a *app) watch(ctx context.Context, draw func(*app) error) error {
	var last string
	return every(ctx, func() error {
		var picture strings.Builder
		offscreen, frame := *a.out, *a
		offscreen.w, frame.out, frame.err = &picture, &offscreen, &offscreen
		if err := draw(&frame); err != nil {
			if last == "" || a.json || ctx.Err() != nil {
				return err
			}
			frame.report(err)
		}
		switch {
		case picture.String() == last:
		case a.out.terminal:
			a.out.write("\x1b[H\x1b[2J" + picture.String())
		case last == "":
			a.out.write(picture.String())
		default:
			a.out.write("\n" + picture.String())
		}
		last = picture.String()
		return a.out.failure
	})
}
