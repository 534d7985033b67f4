package sim

import "slices"

// twoHolders are the checkers of which any may be the first to see two holders at once.
const twoHolders = "copies|tokens|windows"

var mutations = slices.Concat(nodeRules, mirrorRules, plannerRules)

var nodeRules = []mutation{
	// The holder.
	{
		rule: "deadline from receipt", file: "lease/claim.go",
		old:    "	c.generation = p.config.Generation\n",
		broken: "	c.generation = p.config.Generation\n if BROKEN && round > p.lease.Round { p.lease.Deadline = now.Boot.Add(p.pace.Span()) }\n",
		seeds:  twoHolders, scene: "TestSlowHolderWithLateGrantsStopsInTime",
	},
	{
		rule: "no allowance for a slow clock", file: "lease/timing.go",
		old: "return t.Span()*112/100 + t.Margin", broken: "if BROKEN { return t.Span() + t.Margin }; return t.Span()*112/100 + t.Margin",
		seeds: twoHolders, scene: "TestSlowHolderWithLateGrantsStopsInTime",
	},
	{
		rule: "a grant counts for a later claim", file: "lease/claim.go",
		old: "grant.Holding == c.holding &&", broken: "(BROKEN || grant.Holding == c.holding) &&",
		scene: "TestLateGrantsCompleteNoClaimThatWasGivenBack",
	},
	{
		rule: "a higher ballot stops the holder", file: "lease/claim.go",
		old: "m.Proven > c.holding.Token", broken: "m.Proven > c.holding.Token || BROKEN && m.Ballot > c.ballot",
		scene: "TestHigherBallotAloneStopsNoHolder",
	},
	{
		rule: "no raise", file: "lease/claim.go",
		old: "winnable := m.Hold == 0", broken: "winnable := !BROKEN && m.Hold == 0",
		scene: "TestHigherBallotAloneStopsNoHolder",
	},
	{
		rule: "lost time is not charged", file: "lease/freeze.go",
		old: "if owes {", broken: "if owes && !BROKEN {",
		seeds: "copies", scene: "TestWokenHolderStopsOnTheFirstFrameFromARelay",
	},
	{
		rule: "evidence of two freezes is passed over", file: "lease/freeze.go",
		old: "&& more > p.pace.Renew", broken: "&& more > p.pace.Renew && !BROKEN",
		scene: "TestEvidenceThatSpansTwoFreezesShortensTheLease",
	},
	{
		rule: "a slewed clock passes for a freeze", file: "daemon/mesh/paths/freeze.go",
		old: "	if lost <= freezeSlack", broken: "	if BROKEN { lost += elapsed / 4 }\n if lost <= freezeSlack",
		seeds: "freezes", scene: "TestOldFramesAndAPeersFreezeAreNotOurFreeze",
	},

	// The voter.
	{
		rule: "no hold after a voter starts", file: "lease/node.go",
		old: "if !g.Ended {", broken: "if !g.Ended && !BROKEN {",
		seeds: twoHolders, scene: "TestVoterFailsAtEachStepOfAClaim",
	},
	{
		rule: "answer before save", file: "lease/voter.go",
		old: "if covered {", broken: "if covered = covered || BROKEN; covered {",
		seeds: "saved", scene: "TestVoterFailsAtEachStepOfAClaim",
	},
	{
		rule: "a failed save counts", file: "lease/voter.go",
		old: "	if !ok {\n", broken: "	if !ok && !BROKEN {\n",
		seeds: "saved", scene: "TestVoterFailsAtEachStepOfAClaim",
	},
	{
		rule: "a lower ballot is granted", file: "lease/voter.go",
		old: "m.Ballot > v.grant.Ballot &&", broken: "(BROKEN || m.Ballot > v.grant.Ballot) &&",
		scene: "TestOldClaimsAndReleasesChangeNothing",
	},
	{
		rule: "a release ends any grant", file: "lease/voter.go",
		old: "stay out.\n		if v.grant.Holding == m.Holding", broken: "stay out.\n		if v.grant.Holding == m.Holding || BROKEN",
		seeds: twoHolders + "|stops", scene: "TestOldClaimsAndReleasesChangeNothing",
	},
	{
		rule: "any member may ask", file: "lease/voter.go",
		old: "(p.rank(from.Node) >= 0 ||", broken: "(BROKEN || p.rank(from.Node) >= 0 ||",
		scene: "TestHugeBallotFromAnotherPolicysMemberIsIgnoredAndCounted",
	},
	{
		rule: "a clone counts", file: "daemon/mesh/paths/boot.go",
		old: "case p.current.outlived(b):", broken: "case p.current.outlived(b) && !BROKEN:",
		scene: "TestCloneIsDetectedAndNotCounted",
	},

	// Stopping.
	{
		rule: "release before the cgroup is empty", file: "daemon/agent/stop.go",
		old: "case op == OpSeal && err == nil:", broken: "case op == OpSeal && (err == nil || BROKEN):",
		seeds: "released", scene: "TestUnkillableCopyIsNotReleased",
	},

	// Volumes.
	{
		rule: "attach with no round before it", file: "daemon/agent/volume.go",
		old: "&& a.heldSince(now, p, since)", broken: "&& (BROKEN || a.heldSince(now, p, since))",
		scene: "TestHostThatWakesBeforeOrAfterItsAttachMountsNothing",
	},
	{
		rule: "mount with no round after the attach", file: "daemon/agent/volume.go",
		old: "&& a.heldSince(now, p, c.disk.attachedAt)", broken: "&& (BROKEN || a.heldSince(now, p, c.disk.attachedAt))",
		scene: "TestHostThatWakesBeforeOrAfterItsAttachMountsNothing",
	},
	{
		rule: "no discard", file: "daemon/agent/volume.go",
		old: "&& !d.discarded {", broken: "&& !d.discarded && !BROKEN {",
		scene: "TestCutOffHolderThatCannotUnmountWritesNothingBack",
	},
	{
		rule: "release before the unmount", file: "daemon/agent/volume.go",
		old: "case op == OpUnmount && err != nil:", broken: "case op == OpUnmount && err != nil && !BROKEN:",
		seeds: "released", scene: "TestVolumeThatStaysMountedIsNotReleased",
	},
	{
		rule: "a new daemon forgets the mount", file: "daemon/agent/recover.go",
		old: "f.Running):\n		c.disk.step = mounted\n", broken: "f.Running):\n		if !BROKEN { c.disk.step = mounted }\n",
		seeds: "released",
	},

	// Data.
	{
		rule: "start before the intake is recorded", file: "daemon/agent/volume.go",
		old: "case m.Data.Intake != nil:", broken: "case m.Data.Intake != nil && !BROKEN:",
		scene: "TestIntakeThatWasNotRecordedLeavesTheDataAtHome",
	},
	{
		rule: "a holder starts away from home", file: "daemon/agent/start.go",
		old: "(len(data.Homes) == 0 ||", broken: "(BROKEN || len(data.Homes) == 0 ||",
		scene: "TestRollbackFromAVolumeStartsOnlyAtHome",
	},
	{
		rule: "an old manifest may claim", file: "lease/voter.go",
		old: "(m.Kind != KindClaim ||", broken: "(BROKEN || m.Kind != KindClaim ||",
		scene: "TestNodeThatMissedARollbackStartsNoNewVersion",
	},
	{
		rule: "a new version starts under an old token", file: "daemon/agent/trial.go",
		old: "return c.phase == waiting &&", broken: "return !BROKEN && c.phase == waiting &&",
		scene: "TestNodesThatMissedARolloutStartNoOldVersion",
	},
	{
		rule: "a new daemon vouches for the last", file: "daemon/agent/report.go",
		old: "p.starts == neverStarted", broken: "p.starts == neverStarted || BROKEN && p.starts == mayHaveStarted",
		scene: "TestVersionThatStartedIsNotRolledBack",
	},
	{
		rule: "a halt stops no start", file: "daemon/agent/start.go",
		old: "!data.Halted &&", broken: "(BROKEN || !data.Halted) &&",
		scene: "TestVersionThatNeverStartedStaysSoUntilItIsRolledBack",
	},

	// Generations.
	{
		rule: "a joint manifest needs only the new majority", file: "lease/quorum.go",
		old: "if c.Outgoing != nil {", broken: "if c.Outgoing != nil && !BROKEN {",
		seeds: twoHolders, scene: "TestVotersAndTimingChangeWhileTheHolderIsCutOff",
	},
	{
		rule: "a removed voter answers an old generation", file: "lease/node.go",
		old: "	n.expire(now, p)\n	switch m.Kind", broken: "	if BROKEN { late := *m; late.Generation = p.config.Generation; m = &late }\n n.expire(now, p)\n switch m.Kind",
		scene: "TestRemovedVotersWinNothing",
	},
	{
		rule: "ballots start again in each generation", file: "lease/ballot.go",
		old: "	next := max(seen", broken: "	if BROKEN { return seen + 1, true }\n next := max(seen",
		seeds: "tokens", scene: "TestTokensRiseWhenAPolicyIsMadeAgain",
	},
	{
		rule: "a raise waits for the incoming voters", file: "lease/quorum.go",
		old: "	return MajorityOf(q.sides[len(q.sides)-1], yes)", broken: "	if BROKEN { return q.agree(yes) }\n return MajorityOf(q.sides[len(q.sides)-1], yes)",
		scene: "TestIncomingVotersThatRefuseTheHolderAreWonOver",
	},
	{
		rule: "an outdated hold is kept", file: "lease/voter.go",
		old: "v.grant.Holding.Token < renewed.Token", broken: "!BROKEN && v.grant.Holding.Token < renewed.Token",
		scene: "TestIncomingVotersThatRefuseTheHolderAreWonOver",
	},

	// Entering and closing.
	{
		rule: "bootstrapping reserves no slot", file: "lease/node.go",
		old: "	p.config = c\n", broken: "	if BROKEN && c.Mode == ModeBootstrapping { open := *c; open.Assigned = nil; c = &open }\n p.config = c\n",
		seeds: twoHolders, scene: "TestEnteringKeepsTheSlotForACutOffLegacyCopy",
	},
	{
		rule: "one confirmation closes a lease", file: "lease/claim.go",
		old:    "	round := p.quorum.highest(",
		broken: "	if BROKEN && p.config.closesWith(c.slot, c.holding) && m.Close { p.claim, p.lease.Deadline = nil, Forever; n.changed(p); return }\n round := p.quorum.highest(",
		scene:  "TestClosingHolderNeedsAMajoritysConfirmation",
	},
	{
		rule: "the first slot named counts", file: "daemon/agent/start.go",
		old: "(!ok || (p.copy != nil", broken: "(!ok || (!BROKEN && p.copy != nil",
		scene: "TestClosingKeepsACopyWhoseNodeIsAlsoNamedForASlotThatItLeft",
	},
	{
		rule: "a bar keeps a node from entering", file: "lease/search.go",
		old: "return serves ||", broken: "return serves && !BROKEN ||",
		scene: "TestBarredNodeEntersWithTheCopyThatItServes",
	},
	{
		rule: "a deadline that was not written is reported", file: "daemon/agent/copy.go",
		old: "(!c.wasLegacy ||", broken: "(BROKEN || !c.wasLegacy ||",
		scene: "TestEnteringWaitsForALegacyCopyThatCanNeitherBeArmedNorKilled",
	},

	// A voter whose state may be old.
	{
		rule: "claims do not wait in quarantine", file: "lease/quarantine.go",
		old: "	wait := left(now, since, p.config.Hold())\n", broken: "	wait := left(now, since, p.config.Hold())\n if BROKEN { wait = 0 }\n",
		seeds: twoHolders + "|stops", scene: "TestVoterWithOldFilesGrantsNoRival",
	},
	{
		rule: "a freeze begins no quarantine", file: "lease/quarantine.go",
		old: "	n.quarantine.Proven = now.Raw\n", broken: "	if !BROKEN { n.quarantine.Proven = now.Raw }\n",
		scene: "TestRevertedVoterGrantsNoRival",
	},
	{
		rule: "an echo from the future shows nothing", file: "daemon/mesh/paths/freeze.go",
		old: "if echo.Boot != t.self.Boot ||", broken: "if BROKEN || echo.Boot != t.self.Boot ||",
		scene: "TestRevertedVoterGrantsNoRival",
	},
	{
		rule: "an old manifest sets the wait", file: "lease/quarantine.go",
		old: "if asked.Generation > p.config.Generation &&", broken: "if !BROKEN && asked.Generation > p.config.Generation &&",
		scene: "TestVoterWithAnOldManifestWaitsForTheRivalsOne",
	},
	{
		rule: "renewals wait a whole hold", file: "lease/quarantine.go",
		old: "	claimLife := p.config.claimLife()\n", broken: "	claimLife := p.config.claimLife()\n if BROKEN { claimLife = p.config.Hold() }\n",
		scene: "TestRebootedVoterRenewsTheHolderThatNeedsIt",
	},
	{
		rule: "a short pause holds up renewals", file: "lease/quarantine.go",
		old: "if v.vouched == m.Holding {", broken: "if !BROKEN && v.vouched == m.Holding {",
		scene: "TestShortPauseOfANeededVoterCostsNothing",
	},
	{
		rule: "a new policy waits", file: "lease/quarantine.go",
		old: "if slices.Contains(p.config.Founders,", broken: "if !BROKEN && slices.Contains(p.config.Founders,",
		scene: "TestNewPolicyWaitsForNoVoterThatHasJustBooted",
	},
	{
		rule: "a reminder raises no floor", file: "lease/recall.go",
		old: "	r.floor, r.answered =", broken: "	if BROKEN { return }\n r.floor, r.answered =",
		seeds: "tokens", scene: "TestRelayKeepsTokensRisingPastRestoredRunners",
	},

	// Link windows.
	{
		rule: "a window runs from receipt", file: "daemon/agent/window.go",
		old: "	end := m.Sent.Add(m.Hold)\n", broken: "	end := m.Sent.Add(m.Hold)\n if BROKEN { end = now.Boot.Add(m.Hold) }\n",
		seeds: "windows", scene: "TestWokenHolderOpensNoWindow",
	},
	{
		rule: "a higher token closes no window", file: "daemon/agent/window.go",
		old: "rival(l) && l.Until != 0 {", broken: "rival(l) && l.Until != 0 && !BROKEN {",
		seeds: "windows", scene: "TestHigherTokenClosesAWindowWhoseOwnCloseWasLost",
	},
	{
		rule: "a copy that cannot be taken up is taken for gone", file: "daemon/agent/recover.go",
		old: "		a.recoverStray(now, p, f)\n", broken: "		if !BROKEN { a.recoverStray(now, p, f) }\n",
		scene: "TestLegacyCopyOnAnUnfitHostIsReplacedOnlyOnceItIsGone",
	},
}
