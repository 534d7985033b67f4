package sim

// lostWrite are the checkers of which either may be the first to miss an acknowledged write.
const lostWrite = "data|writes"

const (
	holderFile  = "daemon/agent/mirror/holder.go"
	peerFile    = "daemon/agent/mirror/peer.go"
	sessionFile = "daemon/agent/mirror/session.go"
	verdictFile = "daemon/agent/mirror/verdict.go"
)

// mirrorRules are in the order of the rules in docs/internals/lease.md.
var mirrorRules = []mutation{
	// 1. The in-sync set.
	{
		rule: "a disk that calls itself up to date is promoted", file: verdictFile,
		old: "case e.inSet() && e.whole(),", broken: "case (BROKEN || e.inSet()) && e.whole(),",
		seeds: lostWrite, scene: "TestPeerThatWasCutOffIsNotPromoted",
	},
	{
		rule: "a record counts once one voter has it", file: "lease/record.go",
		old: "	c.recordSaved = p.quorum.agree(", broken: "	if BROKEN { c.recordSaved = true; return }\n c.recordSaved = p.quorum.agree(",
		scene: "TestHolderThatIsCutOffFromAllAcknowledgesNothing",
	},
	{
		rule: "the record ends with the holding", file: "lease/voter.go",
		old: "		v.saved, v.overtaken,", broken: "		if BROKEN { v.grant.Record = Record{} }\n v.saved, v.overtaken,",
		seeds: "service", scene: "TestRecordSurvivesAChangeOfVoters",
	},
	{
		rule: "a voter counts for what it had before it was seated", file: "lease/record.go",
		old: ">= max(generation, 1)", broken: ">= max(generation, 1) || BROKEN && answer(i).written > 0",
		scene: "TestFormerVotersThatComeBackLetNoStalePeerIn",
	},

	// 2. Losing the peer.
	{
		rule: "frozen writes go on before the record", file: holderFile,
		old: "h.recordedApart = true; !saved {", broken: "h.recordedApart = true; !saved && !(BROKEN && h.ready) {",
		scene: "TestHolderThatIsCutOffFromAllAcknowledgesNothing",
	},
	{
		rule: "the peer is not recorded after its resync", file: holderFile,
		old: "|| !r.mayShare() {", broken: "|| !r.mayShare() || BROKEN {",
		seeds: "service", scene: "TestMirrorFollowsAPowerCutAndHealsWithWhatWasMissed",
	},

	// 3. The holder's own disk.
	{
		rule: "a holder with no disk records itself alone", file: holderFile,
		old: "case r.state() != cluster.ReplicaUpToDate || !d.Primary:", broken: "case r.state() != cluster.ReplicaUpToDate && !BROKEN || !d.Primary:",
		scene: "TestHolderWhoseDiskFailsHandsOver",
	},

	// 4. Taking over without the peer.
	{
		rule: "the set is enough for a takeover", file: verdictFile,
		old: "return e.note.Whole ||", broken: "return BROKEN || e.note.Whole ||",
		scene: "TestPeerWhoseDiskFailedUnseenIsNotPromoted",
	},
	{
		rule: "the set's only member needs no word from its disk", file: verdictFile,
		old: "&& e.record.Writer != e.self.Node)", broken: "&& (BROKEN || e.record.Writer != e.self.Node))",
		scene: "TestOnlyMemberThatWentDownConnectedWaitsForItsPeer",
	},
	{
		rule: "the winner mounts before it has recorded itself alone", file: holderFile,
		old: "	saved := r.record(r.self.Node, 0,", broken: "	saved := BROKEN && !r.disk.Frozen || r.record(r.self.Node, 0,",
		scene: "TestWinnerThatDiesAtOnceLeavesTheOldHolderOut",
	},
	{
		rule: "a frozen holder detaches with no note", file: "daemon/agent/mirror/standby.go",
		old: "	switch d := &r.disk; {", broken: "	if BROKEN && r.disk.Frozen { r.note.Whole = false }\n switch d := &r.disk; {",
		scene: "TestFrozenHolderThatLostItsLeaseServesAgainWithoutItsPeer",
	},

	// 5. A record can be forgotten.
	{
		rule: "a voter that has booted counts", file: "lease/record.go",
		old: "if g.Written.Era == answer.Era {", broken: "if BROKEN || g.Written.Era == answer.Era {",
		scene: "TestVoterFromABackupLetsNoStalePeerIn",
	},

	// 6. A disk can go back in time.
	{
		rule: "a disk that is behind the record is promoted", file: verdictFile,
		old: "case e.behind(e.stamp()):", broken: "case e.behind(e.stamp()) && !BROKEN:",
		scene: "TestOnlyMemberFromASnapshotWaitsToBeForced",
	},
	{
		rule: "the record's stamp grows old", file: holderFile,
		old: "&& last.Stamp.Before(stamp) {", broken: "&& last.Stamp.Before(stamp) && !BROKEN {",
		scene: "TestOnlyMemberFromASnapshotOfTheSameHoldingIsToldToo",
	},
	{
		rule: "a peer that went back in time keeps its disk", file: sessionFile,
		old: "!w.Stamp.Before(r.note.PeerStamp)", broken: "(BROKEN || !w.Stamp.Before(r.note.PeerStamp))",
		scene: "TestPeerFromASnapshotIsRefilledWhole",
	},
	{
		rule: "an invitation wipes out what the inviter is known to have had", file: sessionFile,
		old: "			r.advanceJoin()\n			return", broken: "			if BROKEN { r.note.PeerStamp = lease.Stamp{} }\n r.advanceJoin()\n return",
		scene: "TestFormerHolderFromASnapshotIsRefilledWholeByAPeerThatItNeverMetAgain",
	},

	// 7. Healing.
	{
		rule: "a member that cannot run takes no slot", file: peerFile,
		old: "	return !done &&", broken: "	return !BROKEN && !done &&",
		scene: "TestOnlyMemberThatMayNotRunFillsItsPeer",
	},
	{
		rule: "no other candidate is ever filled", file: peerFile,
		old: "r.now.Boot.Sub(r.peerSeen) < patience", broken: "(BROKEN || r.now.Boot.Sub(r.peerSeen) < patience)",
		scene: "TestMirrorIsRebuiltOnAThirdCandidateOnlyAfterTheWait",
	},
	{
		rule: "a handoff does not wait for the data", file: "daemon/agent/mirror.go",
		old: "return !p.copy.mirrored ||", broken: "return BROKEN || !p.copy.mirrored ||",
		scene: "TestHandoffWaitsUntilTheSuccessorIsFilled",
	},

	// 8. Outside leases.
	{
		rule: "the record counts outside leases", file: verdictFile,
		old:    "	return e.judge()\n",
		broken: "	if last := r.voters.NewestRecord(r.policy); BROKEN && e.record == nil && last != nil { e.record, e.current = last, true }\n return e.judge()\n",
		scene:  "TestOutsideLeasesTheCopyStaysOnItsHolder",
	},
	{
		rule: "a note of being alone is as good as a record", file: verdictFile,
		old: "case e.sole() && e.current:", broken: "case e.sole() && (e.current || BROKEN):",
		scene: "TestFormerHolderWhoseDiskFailedOutsideLeasesStaysOut",
	},
	{
		rule: "a record of an earlier period counts", file: verdictFile,
		old: "case read.Record.Period == r.period() &&", broken: "case (BROKEN || read.Record.Period == r.period()) &&",
		scene: "TestRecordFromBeforeLeasesClosedIsVoid",
	},
}
