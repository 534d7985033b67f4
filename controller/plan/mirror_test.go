package plan_test

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/view"
	"github.com/incumbent-ha/incumbent/lease"
)

func sized(gibs api.Bytes) option {
	return func(p *api.Policy) { p.Volume = &api.Volume{Size: gibs * gib} }
}

// mirrored is a spec with a mirror, about which every host that is up has answered.
func (w *world) mirrored(options ...option) plan.Spec {
	return w.asked(w.surveyed(spec(append([]option{db, sized(20)}, options...)...)))
}

func (w *world) asked(s plan.Spec) plan.Spec {
	s.Survey.Mirrors = map[lease.NodeID]cluster.MirrorFinding{}
	for _, h := range w.hosts {
		if d := h.replica.look(); h.connected() && !h.released {
			s.Survey.Mirrors[h.self.Node] = cluster.MirrorFinding{Unfit: d.Unfit, Capacity: d.Capacity, Volume: d.Volume, Size: d.Size}
		}
	}
	return s
}

func (w *world) condition() view.Mirror {
	e := view.Evidence{Down: func(lease.NodeID) bool { return false }, Report: func(id lease.NodeID) *cluster.Report {
		if h := w.hosts[id-1]; h.connected() {
			return w.report(h)
		}
		return nil
	}}
	for _, h := range w.hosts {
		e.Members = append(e.Members, h.self.Node)
	}
	return e.Mirror(w.web())
}

// inSync waits until exactly these nodes are, the source first.
func (w *world) inSync(nodes string) {
	w.t.Helper()
	w.until("in sync on "+nodes, 2*time.Minute, func() bool { return w.names(w.condition().Promotable) == nodes })
	w.run(time.Second)
}

// protected has web serving on n1, with n2 as its peer.
func protected(t *testing.T, options ...option) *world {
	t.Helper()
	w := usual(t)
	w.deploySpec(w.mirrored(options...))
	w.inSync("n1 n2")
	return w
}

// waiting has web's newest writes only on n1, which is off, and an older copy on n2.
func waiting(t *testing.T) *world {
	t.Helper()
	w := protected(t)
	w.host("n2").replica.blocked = true
	w.inSync("n1")
	w.run(5 * time.Second)
	w.kill("n1")
	w.host("n2").replica.blocked = false
	w.until("waiting", time.Minute, func() bool { return w.condition().State == api.DataWaiting })
	w.run(time.Second)
	return w
}

func (w *world) mirror() cluster.Mirror { return *w.web().Data.Mirror }
func (w *world) period() uint64         { return w.web().Lease.RecordsFrom }

func says(t *testing.T, notes []string, words string) {
	t.Helper()
	if !strings.Contains(strings.Join(notes, "\n"), words) {
		t.Fatalf("%q does not say %q", notes, words)
	}
}

func TestOneNodeMakesAMirrorUntilItsFirstUse(t *testing.T) {
	w := usual(t)
	op := w.applySpec(w.mirrored()).Operation
	made := w.mirror()
	equal(t, "creator", w.names([]lease.NodeID{made.Creator}), "n1")
	equal(t, "an even id", made.ID != 0 && made.ID%2 == 0, true)
	equal(t, "period", w.period(), w.web().Lease.Generation)
	w.succeeds(op)
	equal(t, "after the first use", w.mirror(), cluster.Mirror{ID: made.ID})
	for _, m := range w.signed {
		equal(t, "a creator only with the intake", m.Data.Mirror.Creator != 0, m.Data.Intake != nil)
	}

	other := usual(t)
	other.settings.Seed = "another"
	other.startController()
	other.run(time.Second)
	other.applySpec(other.mirrored())
	equal(t, "the same id from another seed", other.mirror().ID == made.ID, false)
}

func TestALostCreatorIsReplacedUnderANewID(t *testing.T) {
	w := usual(t)
	op := w.applySpec(w.mirrored(on("n1", "n2"))).Operation
	first, period := w.mirror(), w.period()
	w.host("n1").unseen = true
	w.until("n1 has begun to fill n2", time.Minute, func() bool { return w.host("n1").replica.Unsynced > 0 })
	w.kill("n1")
	w.host("n1").unseen = false
	w.succeeds(op)
	equal(t, "running", w.running(), "n2")
	equal(t, "given up", w.mirror().Unused, []uint64{first.ID})
	equal(t, "a new id and period", w.mirror().ID != first.ID && w.period() > period, true)

	// What n1 has is no rival of the volume.
	w.do(w.p.Stop(w.now(), "web"))
	w.do(w.p.Delete(w.now(), "web"))
	w.boot("n1")
	w.run(time.Second)
	id := w.mirror().ID
	w.applySpec(w.mirrored(on("n1", "n2")))
	equal(t, "remade with", w.mirror().ID, id)
}

func TestACreatorThatHoldsOutOfSightIsNotReplaced(t *testing.T) {
	w := usual(t)
	w.host("n2").replica.blocked = true
	w.applySpec(w.mirrored(on("n1", "n2")))
	first := w.mirror()
	w.host("n1").unseen = true
	w.run(time.Minute)
	equal(t, "the mirror", w.mirror(), first)
}

func TestLocalDataIsBroughtOntoAMirrorByItsHome(t *testing.T) {
	w := usual(t)
	w.deploySpec(w.surveyed(spec(db, on("n2")), "n2:/srv/db"))
	next := func() plan.Spec { return w.asked(w.surveyed(spec(db, sized(20), on("n1", "n2")), "n2:/srv/db")) }
	w.host("n2").replica.capacity = gib
	w.refusesApply(api.CodeMirrorUnfit, "brought in on n2, but n2 has room for 1024 MiB", next())
	w.host("n2").replica.capacity = 0
	op := w.applySpec(next()).Operation
	equal(t, "creator", w.names([]lease.NodeID{w.mirror().Creator}), "n2")
	period := w.period()
	w.succeeds(op)
	w.reaches(lease.ModeLease, time.Minute)
	equal(t, "bootstrapping begins a period", w.period() > period, true)
	w.inSync("n2 n1")
}

// failedIntake has rolled a mirror back before its first use. It returns that one's id, and makes the next try's spec.
func failedIntake(t *testing.T) (w *world, first uint64, next func(...option) plan.Spec) {
	w = usual(t)
	w.deploySpec(w.surveyed(spec(db, on("n2")), "n2:/srv/db"))
	next = func(options ...option) plan.Spec {
		return w.asked(w.surveyed(spec(append(options, db, sized(20), on("n1", "n2"))...), "n2:/srv/db"))
	}
	op := w.applySpec(next(image("too-large"))).Operation
	first = w.mirror().ID
	equal(t, "the rollout", w.ends(op).Error.Code, api.CodeRolledBack)
	return w, first, next
}

func TestAFailedIntakeGivesItsVolumeUp(t *testing.T) {
	w, first, next := failedIntake(t)
	w.deploySpec(next())
	equal(t, "given up", w.mirror().Unused, []uint64{first})
	w.inSync("n2 n1")
}

func TestAPolicyOfAnotherNameDoesNotStartFromAnOldOriginal(t *testing.T) {
	w := usual(t)
	next := func(options ...option) plan.Spec {
		return w.asked(w.surveyed(spec(append([]option{db}, options...)...), "n2:/srv/db"))
	}
	w.deploySpec(next(sized(20), on("n1", "n2")))
	w.do(w.p.Delete(w.now(), "web"))
	renamed := func(p *api.Policy) { p.Name = "shop" }
	w.refusesApply(api.CodeDataLeftBehind, "/srv/db on n2, which may be old: the policy web", next(renamed, sized(20), on("n1", "n2")))
	w.refusesApply(api.CodeDataLeftBehind, "/srv/db on n2, which may be old: the policy web", next(renamed, on("n2")))
	w.applySpec(next(renamed, sized(20), on("n1", "n2"), func(p *api.Policy) { p.Volume.From = "n2" }))
}

func TestAMirrorOutlivesADelete(t *testing.T) {
	w := protected(t)
	id, period := w.mirror().ID, w.period()
	op := w.started(w.p.Delete(w.now(), "web"))
	says(t, w.ends(op).Notes, "stays on n1, n2")
	w.refusesApply(api.CodeInvalid, "cannot shrink to 10GiB", w.mirrored(sized(10)))
	w.refusesApply(api.CodeDataLeftBehind, "neither can be changed", w.mirrored(func(p *api.Policy) { p.Volume.Filesystem = "xfs" }))
	w.join("n4")
	w.run(time.Second)
	w.refusesApply(api.CodeDataLeftBehind, "has its data on n1, n2", w.mirrored(on("n3", "n4")))
	signed := len(w.signed)
	w.deploySpec(w.mirrored())
	for _, m := range w.signed[signed:] {
		equal(t, "the mirror", *m.Data.Mirror, cluster.Mirror{ID: id})
		equal(t, "a new period", m.Lease.RecordsFrom > period, true)
	}
}

func TestAMirrorIsMadeAnewOnlyOnceNoNodeCanHaveIt(t *testing.T) {
	w := protected(t)
	id := w.mirror().ID
	w.do(w.p.Delete(w.now(), "web"))
	w.join("n4")
	w.host("n1").replica = replica{}
	w.kill("n2")
	w.run(time.Second)
	w.refusesApply(api.CodeNodeUnreachable, "n2 did not answer, and may keep its data", w.mirrored())
	w.refusesApply(api.CodeNodeUnreachable, "n2 did not answer, and may keep its data", w.mirrored(on("n1", "n3", "n4")))
	w.run(time.Minute)
	if _, err := w.p.ConfirmDown(w.now(), "n2"); err != nil {
		t.Fatal(err)
	}
	w.refusesApply(api.CodeNodeUnreachable, "n2 did not answer, and may keep its data", w.mirrored(on("n1", "n3", "n4")))
	w.host("n2").replica = replica{}
	w.boot("n2")
	w.run(time.Second)
	unmounted := w.mirrored(on("n3", "n4"))
	unmounted.Survey.Mirrors[w.host("n2").self.Node] = cluster.MirrorFinding{Unfit: "its file is missing", Missing: id}
	w.refusesApply(api.CodeDataLeftBehind, "had its data on n2, and would start without it: its file is missing", unmounted)
	r := w.applySpec(w.mirrored())
	says(t, r.Notes, "starts with a new one")
	equal(t, "a new volume", w.mirror().ID != id && w.web().Data.Filesystem == "" && len(w.mirror().Unused) == 0, true)
	w.succeeds(r.Operation)
}

func TestANewClusterTakesUpWhatTheDisksKeep(t *testing.T) {
	w := usual(t)
	w.kill("n3")
	w.run(time.Second)
	w.refusesApply(api.CodeNodeUnreachable, "n3 did not answer", w.mirrored())
	w.host("n1").replica.Volume, w.host("n1").replica.Size, w.host("n2").replica.Volume = 42, 20*gib, 44
	w.refusesApply(api.CodeDataAmbiguous, "two different mirrors", w.mirrored())
	w.host("n2").replica.Volume = 42
	w.refusesApply(api.CodeInvalid, "cannot shrink", w.mirrored(sized(10)))
	says(t, w.applySpec(w.mirrored(from("n1"))).Notes, "kept on n1, n2")
	equal(t, "the mirror", w.mirror(), cluster.Mirror{ID: 42})
}

func TestAPolicyThatNeverHadAMirrorGetsOneBesideASilentCandidate(t *testing.T) {
	w := usual(t)
	w.deploy()
	w.kill("n3")
	w.run(time.Second)
	r := w.applySpec(w.mirrored())
	says(t, r.Notes, "n3 did not answer")
	w.succeeds(r.Operation)
	w.inSync("n1 n2")
}

func TestSettingsOfAMirrorAreNoRollout(t *testing.T) {
	w := protected(t)
	w.undisturbed(func() {
		w.deploySpec(w.mirrored(sized(30), func(p *api.Policy) { p.Volume.SyncRate, p.Volume.RebuildAfter = 1<<20, api.Duration(time.Hour) }))
		w.until("grown", time.Minute, func() bool { return w.condition().Size == 30*gib })
	})
	w.refusesApply(api.CodeInvalid, "cannot shrink to 20GiB", w.mirrored())
	w.host("n2").replica.capacity, w.host("n3").replica.capacity = 35*gib, gib
	w.refusesApply(api.CodeMirrorUnfit, "cannot grow: n2 has room", w.mirrored(sized(40)))
	w.deploySpec(w.mirrored(sized(35)))
}

func TestARollbackUndoesNoGrowth(t *testing.T) {
	w := protected(t)
	made := w.mirror()
	equal(t, "the rollout", w.ends(w.applySpec(w.mirrored(sized(30), image("missing"))).Operation).Error.Code, api.CodeRolledBack)
	equal(t, "size", w.web().Policy.Volume.Size, 30*gib)
	equal(t, "the mirror", w.mirror(), made)
}

func TestAMirrorDoesNotChangeItsDisks(t *testing.T) {
	w := protected(t)
	w.refusesApply(api.CodeDataLeftBehind, "with `driver: reservation` would start without it", w.mirrored(onDisk))
	w.refusesApply(api.CodeDataLeftBehind, "neither can be changed", w.mirrored(func(p *api.Policy) { p.Volume.Device = "/dev/sdb" }))

	w = usual(t)
	w.deploySpec(w.surveyed(spec(db, onDisk)))
	w.refusesApply(api.CodeDataLeftBehind, "with `driver: mirror` would start without it", w.mirrored())
}

func TestTwoMirrorsInFilesAreTwoDisks(t *testing.T) {
	w := usual(t)
	if _, err := w.p.Apply(w.now(), []plan.Spec{w.mirrored(), w.mirrored(named("db"), mounts("/srv/other:/data"))}, true); err != nil {
		t.Fatal(err)
	}
}

func TestAMirrorNeedsTwoFitCandidatesAndThreeVotes(t *testing.T) {
	w := usual(t)
	w.host("n1").replica.Unfit = "it has no drbd module"
	w.refusesApply(api.CodeMirrorUnfit, "n1: it has no drbd module", w.mirrored(on("n1", "n2")))
	w.host("n3").replica.capacity = gib
	w.refusesApply(api.CodeMirrorUnfit, "n3 has room for 1024 MiB, and the mirror needs 20GiB", w.mirrored())
	w.host("n3").replica.capacity = 0
	closed := w.mirrored()
	closed.Survey.Mirrors[w.host("n2").self.Node] = cluster.MirrorFinding{Capacity: room, Unreached: []cluster.ClosedPort{{Node: w.host("n3").self.Node, Port: 7445}}}
	w.refusesApply(api.CodeMirrorUnfit, "UDP port 7445 of n3 does not answer n2", closed)
	says(t, w.applySpec(w.mirrored()).Notes, "n1: it has no drbd module")
	equal(t, "creator", w.names([]lease.NodeID{w.mirror().Creator}), "n2")

	w = newWorld(t, "ctl:controller+relay", "edge:relay", "n1@rack", "n2@rack")
	w.refusesApply(api.CodeMirrorUnfit, "n1 and n2 are in one fault domain", w.mirrored())
	w = newWorld(t, "n1:controller+relay+runner", "n2")
	w.refusesApply(api.CodeInsufficientVoters, "add a witness", w.mirrored())
	w = newWorld(t, "ctl:controller+relay", "edge:relay", "n1")
	w.refusesApply(api.CodeTooFewCandidates, "two runners", w.mirrored())
}

func TestAFaultOfOneHostBlocksNoOtherChangeOfAMirror(t *testing.T) {
	w := protected(t, on("n1", "n2"))
	w.host("n2").replica.Unfit, w.host("n2").replica.blocked = "it has no drbd module", true
	w.inSync("n1")
	w.deploySpec(w.mirrored(on("n1", "n2"), image("v2")))
}

func TestEveryVoterOfAMirrorKeepsItsRecord(t *testing.T) {
	w := newWorld(t, "ctl:controller+relay", "edge:relay", "n1", "n2")
	w.host("n2").released = true
	w.run(time.Second)
	w.refusesApply(api.CodeDaemonOutdated, "a mirror, which the release on n2", w.mirrored())
	w.host("n2").released, w.host("edge").released, w.host("ctl").released = false, true, true
	w.run(time.Second)
	w.refusesApply(api.CodeDaemonOutdated, "the release on edge", w.mirrored())
	w.host("ctl").released = false
	w.run(time.Second)
	w.deploySpec(w.mirrored())
	equal(t, "voters", w.voters(), "n1 n2 ctl")
}

func TestThePeriodOfRecordsOutlastsOrdinaryChanges(t *testing.T) {
	w := protected(t)
	period, backup := w.period(), maps.Clone(w.records)
	w.deploySpec(w.mirrored(image("v2")))
	w.deploySpec(w.mirrored(image("v2"), on("n2", "n1"), timing(api.TimingPatient)))
	w.restore(backup)
	w.catchUp(time.Minute)
	w.do(w.p.Disable(w.now(), "web"))
	equal(t, "period", w.period(), period)
	w.do(w.p.Start(w.now(), "web"))
	w.reaches(lease.ModeLease, time.Minute)
	equal(t, "a new period", w.period() > period, true)
}

func TestReplacingAMajorityBeginsAPeriod(t *testing.T) {
	w := protected(t)
	period := w.period()
	w.kill("n2")
	w.kill("n3")
	w.run(time.Second)
	w.started(w.p.ConfirmDown(w.now(), "n2"))
	w.started(w.p.ConfirmDown(w.now(), "n3"))
	w.until("other voters", time.Minute, func() bool { return !strings.Contains(w.voters(), "n2") })
	equal(t, "a new period", w.period() > period, true)
	w.run(time.Minute)
	equal(t, "running with one disk", w.running(), "")
	w.do(w.force("n1", true))
	equal(t, "running", w.running(), "n1")
}

func TestARestoreBringsBackNoCreator(t *testing.T) {
	w := usual(t)
	w.applySpec(w.mirrored())
	backup, id := maps.Clone(w.records), w.mirror().ID
	// Only n1 has the manifest of the first use, and has served under it.
	w.host("n1").replica.State, w.host("n1").replica.Volume = cluster.ReplicaDetached, id
	w.kill("n1")
	w.restore(backup)
	w.catchUp(2 * time.Minute)
	equal(t, "the mirror", w.mirror(), cluster.Mirror{ID: id})
	equal(t, "running", w.running(), "")

	// Once every candidate shows that it was never made, it is.
	w.host("n1").replica = replica{}
	w.boot("n1")
	w.runsOn("n1", time.Minute)
}

func TestARestoreDoesNotTakeUpAVolumeThatWasGivenUp(t *testing.T) {
	w, first, next := failedIntake(t)
	w.restore(maps.Clone(w.records))
	w.catchUp(2 * time.Minute)
	w.deploySpec(next())
	equal(t, "given up", w.mirror().Unused, []uint64{first})
}

func TestVotersDoNotChangeWhileNobodyHoldsAMirror(t *testing.T) {
	w := protected(t)
	w.do(w.p.Stop(w.now(), "web"))
	w.join("n4")
	w.run(time.Second)
	w.deploySpec(w.mirrored(on("n1", "n2", "n4")))
	w.run(time.Minute)
	equal(t, "voters", w.voters(), "n1 n2 n3")
	w.kill("n2")
	w.do(w.p.Start(w.now(), "web"))
	w.until("the new voters", time.Minute, func() bool { return w.voters() == "n1 n2 n4" })
}

func TestAMirrorEntersLeasesOnlyWithAHolder(t *testing.T) {
	w := protected(t)
	w.do(w.p.Disable(w.now(), "web"))
	w.do(w.p.Stop(w.now(), "web"))
	w.deploySpec(w.mirrored())
	w.run(2 * settle)
	equal(t, "mode", w.web().Lease.Mode, lease.ModeLegacy)
	w.do(w.p.Start(w.now(), "web"))
	w.reaches(lease.ModeLease, time.Minute)
}

func TestOfTwoWholeCopiesALegacySlotGoesToTheLastHolder(t *testing.T) {
	w := protected(t)
	w.do(w.move("n2"))
	w.inSync("n2 n1")
	w.do(w.p.Stop(w.now(), "web"))
	w.settings.NoLeases = true
	w.startController()
	w.reaches(lease.ModeLegacy, 2*settle)
	w.inSync("n1 n2")
	w.do(w.p.Start(w.now(), "web"))
	equal(t, "running", w.running(), "n2")
}

func TestALateReportOfAVolumeThatWasGivenUpIsNoFirstUse(t *testing.T) {
	w := usual(t)
	w.applySpec(w.mirrored(on("n1", "n2")))
	n1, first := w.host("n1"), w.mirror().ID
	n1.unseen, w.host("n2").replica.blocked, w.host("n2").slow = true, true, true
	w.until("n1 has mounted it", time.Minute, func() bool { return n1.boxes["web"] != nil && n1.boxes["web"].mounted })
	w.run(time.Second)
	late := w.report(n1)
	w.kill("n1")
	w.until("another volume", time.Minute, func() bool { return w.mirror().ID != first })
	w.p.Observe(w.now(), late)
	w.step()
	equal(t, "the file system", w.web().Data.Filesystem, "")
}

func TestOutsideLeasesAMirrorStaysOnItsHolder(t *testing.T) {
	w := protected(t)
	w.do(w.move("n2"))
	w.settings.NoLeases = true
	w.startController()
	w.reaches(lease.ModeLegacy, 2*settle)
	w.refuses(api.CodeConflict, "stays on n2", func() ([]api.Operation, error) { return w.move("n1") })
	w.refuses(api.CodeConflict, "stays on n2", func() ([]api.Operation, error) { return w.p.Drain(w.now(), "n2") })
	w.do(w.p.Stop(w.now(), "web"))
	w.run(10 * time.Second)
	w.do(w.p.Start(w.now(), "web"))
	equal(t, "after a start", w.running(), "n2")

	w.host("n1").replica.blocked = true
	w.run(10 * time.Second)
	w.kill("n2")
	w.run(5 * time.Second)
	w.refuses(api.CodeConflict, "confirm-down n2", func() ([]api.Operation, error) { return w.force("n1", true) })
	w.started(w.p.ConfirmDown(w.now(), "n2"))
	w.run(time.Minute)
	equal(t, "assigned", len(w.web().Lease.Assigned), 0)
	w.do(w.force("n1", true))
	equal(t, "forced", w.running(), "n1")
}
