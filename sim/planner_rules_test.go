package sim

var plannerRules = []mutation{
	{
		rule: "any node may do the intake", file: "controller/plan/intake.go",
		old: "	if in.From == 0 || ", broken: "	if BROKEN || in.From == 0 || ",
		seeds: "data", scene: "TestLocalDataMovesOntoAVolumeWhateverFailsAtEachStep",
	},
	{
		rule: "an intake is recorded at the mount", file: "controller/plan/intake.go",
		old: "|| c.Filled == in.ID)", broken: "|| c.Filled == in.ID || BROKEN)",
		scene: "TestLocalDataMovesOntoAVolumeWhateverFailsAtEachStep",
	},
	{
		rule: "a rollout forgets the file system", file: "controller/plan/intake.go",
		old: "	if v == nil || before.Filesystem", broken: "	if BROKEN || v == nil || before.Filesystem",
		scene: "TestRolloutStartsNothingOnAnotherDisk",
	},
	{
		rule: "a node that lacks the local data is a candidate", file: "controller/plan/data.go",
		old: "return len(d.Homes) > 0 &&", broken: "return !BROKEN && len(d.Homes) > 0 &&",
		scene: "TestNewcomersAreNoRivalsOfAHostWithLocalData",
	},
	{
		rule: "a stored policy is not pinned to its holder", file: "controller/plan/data.go",
		old: "	if len(homes) == 0 {\n		return idsOf", broken: "	if BROKEN || len(homes) == 0 {\n		return idsOf",
		scene: "TestUpgradeKeepsLocalDataOnItsNode",
	},
	{
		rule: "any holder is taken to have the data", file: "controller/plan/places.go",
		old: "len(homes) == 0 || slices.Contains(homes, h.Node)", broken: "BROKEN || len(homes) == 0 || slices.Contains(homes, h.Node)",
		scene: "TestRollbackFromAVolumeStartsOnlyAtHome",
	},
	{
		rule: "roll back with no question", file: "controller/plan/rollout.go",
		old: "&& r.m.Data.OnTrial:", broken: "&& r.m.Data.OnTrial && !BROKEN:",
		seeds: "versions|data|writes", scene: "TestVersionThatStartedIsNotRolledBack",
	},
	{
		rule: "a candidate that has left is not asked", file: "controller/plan/trial.go",
		old: "all(leaving, cleared) {", broken: "all(leaving, cleared) && !BROKEN {",
		scene: "TestVersionIsNotRolledBackOnceTheNodeThatStartedItHasLeft",
	},
	{
		rule: "a delete forgets that the host's data is the newer", file: "controller/plan/places.go",
		old: "if slices.Contains(homesOf(&m.Data), next.From)", broken: "if !BROKEN && slices.Contains(homesOf(&m.Data), next.From)",
		scene: "TestPolicyThatIsMadeAgainAfterARollbackBringsItsDataInAfresh",
	},
	{
		rule: "a delete forgets the disk", file: "controller/plan/places.go",
		old: `sameDisk := old != nil`, broken: `sameDisk := !BROKEN && old != nil`,
		scene: "TestPolicyThatIsMadeAgainStartsNothingOnAnotherDisk",
	},
	{
		rule: "data on its way to a path has no home", file: "controller/plan/places.go",
		old: "	if !c.before.Surveyed ||", broken: "	if BROKEN { used = c.before.Places }\n if !c.before.Surveyed ||",
		scene: "TestDataOnItsWayToAVolumesPathKeepsItsHome",
	},
	{
		rule: "data that turns from a path to a folder has no home", file: "controller/plan/intake.go",
		old: "f.Replace = slices.ContainsFunc(", broken: "f.Replace = !BROKEN && slices.ContainsFunc(",
		scene: "TestDataOnItsWayToAVolumesPathKeepsItsHome",
	},
	{
		rule: "an old original passes for a copy of the volume", file: "controller/plan/leftbehind.go",
		old: "&& was.Kind != api.PlaceDisk &&", broken: "&& (BROKEN || was.Kind != api.PlaceDisk) &&",
		scene: "TestVolumesPathDoesNotGiveWayToTheFolderThatItCameFrom",
	},
	{
		rule: "a failing node is given the slot again", file: "controller/plan/legacy.go",
		old: "asked(n) && (!as.failing(n) || as.getsATry(n))", broken: "asked(n) && (BROKEN || !as.failing(n) || as.getsATry(n))",
		scene: "TestRestartOfAFailingLegacyCopyComesToRest",
	},
	{
		rule: "a stranger cannot be confirmed down", file: "controller/plan/membership.go",
		old: "	p.recallStranger(name)", broken: "	if !BROKEN { p.recallStranger(name) }",
		scene: "TestNodeThatCameAndWentSinceTheBackupCanBeConfirmedDown",
	},
	{
		rule: "the final manifest does not wait a hold", file: "controller/plan/joint.go",
		old: `md.timers.lasted("joint", md.Entered, 0) >= md.holdWait()`, broken: `(BROKEN || md.timers.lasted("joint", md.Entered, 0) >= md.holdWait())`,
		scene: "TestPlannerChangesVotersAndTimingWhileTheHolderIsCutOff",
	},
	{
		rule: "an unseen copy keeps its token", file: "controller/plan/closing.go",
		old: "	c.renewUnseenTokens()\n", broken: "	if !BROKEN { c.renewUnseenTokens() }\n",
		scene: "TestTokenRisesWhenAnUnseenEntryIsClosedAgain",
	},
	{
		rule: "the controller's tokens count for nothing", file: "controller/plan/tokens.go",
		old: "if highest != 0 &&", broken: "if !BROKEN && highest != 0 &&",
		scene: "TestControllerKeepsTokensRisingPastRestoredRunners",
	},
}
