//go:build model

package model

import "testing"

// Every state of each world is visited. One world with all of it at once has too many.
const (
	// Two nodes claim with any ballots and raise them, and a voter saves late and restarts.
	rivals = "-DHOLDINGS=2 -DTOP=3 -DRAISING=2 -DRESTARTING=1"
	// Two nodes claim, and every voter saves late and restarts.
	restarts = "-DHOLDINGS=2 -DTOP=2 -DRAISING=0 -DRESTARTING=3"
	// A node claims twice, the second time with any ballot, as after its daemon restarts.
	again = "-DHOLDINGS=3 -DTOP=3 -DRAISING=0 -DRESTARTING=0"
	// Two nodes claim and one raises, and a voter goes back to an old state.
	forgets = "-DHOLDINGS=2 -DTOP=3 -DRAISING=1 -DRESTARTING=0 -DFORGETTING=1"
)

var (
	staleToken = outcome{" -DCHECK=TOKENS_RISE", `assertion violated.*newest`}
	found      = outcome{"", `assertion violated +!\(`}
)

func TestThePromiseHolds(t *testing.T) {
	for name, world := range map[string]string{"rivals": rivals, "restarts": restarts, "again": again, "forgets": forgets} {
		t.Run(name, func(t *testing.T) { expectNoError(t, leaseModel, "-O1", world) })
	}
}

func TestEachBrokenRuleIsCaught(t *testing.T) {
	for rule, c := range map[string]struct {
		world string
		want  outcome
	}{
		"WAIT_FOR_HOLD":        {rivals, twoCopies},
		"HIGHER_BALLOT":        {rivals, staleToken},
		"DEADLINE_FROM_SEND":   {rivals, twoCopies},
		"SAVE_BEFORE_ANSWER":   {rivals, twoCopies},
		"HOLD_AFTER_RESTART":   {rivals, twoCopies},
		"GIVE_BACK_FOR_GOOD":   {rivals, twoCopies},
		"STOP_BEFORE_RELEASE":  {rivals, twoCopies},
		"ONLY_WINNERS_OUTDATE": {rivals, twoCopies},
		"RAISE_BY_MAJORITY":    {rivals, staleToken},
		"RAISE_ONLY_UNBROKEN":  {rivals, staleToken},
		"RELEASE_ONLY_ITS_OWN": {again, twoCopies},
		"OLDER_CLAIMS_VOID":    {again, twoCopies},

		"CLAIMS_WAIT_IN_QUARANTINE":   {forgets, twoCopies},
		"RENEWALS_WAIT_IN_QUARANTINE": {forgets, twoCopies},
		"QUARANTINE_OUTLIVES_RESTART": {forgets, twoCopies},
		"ABOVE_WHAT_IS_RECALLED":      {forgets, staleToken},
	} {
		t.Run(rule, func(t *testing.T) { expect(t, leaseModel, c.world+" -DBREAK="+rule, c.want) })
	}
}

// A model in which nothing happens would keep any promise.
func TestTheModelGetsAnywhere(t *testing.T) {
	for state, world := range map[string]string{"TAKEOVER": restarts, "WON_BACK": rivals, "RETURN": again, "AFTER_QUARANTINE": forgets} {
		t.Run(state, func(t *testing.T) { expect(t, leaseModel, world+" -DFIND="+state, found) })
	}
}
