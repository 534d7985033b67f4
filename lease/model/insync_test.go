//go:build model

package model

import "testing"

// Disks fail, hosts lose power and links are cut in every world that does not say otherwise.
const (
	// The slot changes hands twice.
	takeovers = "-DTOKENS=3 -DWRITES=2"
	// Any voters boot from an old backup.
	oldVoters = "-DTOKENS=2 -DWRITES=2 -DFORGETTING=1"
	// The same, while the slot changes hands twice.
	forgetsTwice = "-DTOKENS=3 -DWRITES=2 -DFORGETTING=1 -DFAILING=0"
	// A disk and its note go back in time. If the other had failed first, writes could be lost unseen.
	reverts = "-DTOKENS=2 -DWRITES=3 -DREVERTING=1 -DFAILING=0"
	// A new period begins at any moment.
	periods = "-DTOKENS=2 -DWRITES=2 -DPERIODS=1"
	// The policy leaves lease mode, and comes back.
	closes = "-DTOKENS=2 -DWRITES=2 -DPERIODS=1 -DCLOSING=1"
)

var lastCopy = outcome{" -DCHECK=LAST_COPY", `assertion violated.*complete\|\|`}

func TestNoWriteIsLost(t *testing.T) {
	for name, world := range map[string]string{
		"takeovers": takeovers, "oldVoters": oldVoters, "forgetsTwice": forgetsTwice, "reverts": reverts, "periods": periods, "closes": closes,
	} {
		t.Run(name, func(t *testing.T) { expectNoError(t, inSyncModel, "-O0", world) })
	}
}

func TestEachBrokenRuleLosesAWrite(t *testing.T) {
	for rule, c := range map[string]struct {
		world string
		want  outcome
	}{
		"SAVED_BY_MAJORITY":       {pair, lostWrite},
		"SUPERSEDED_IS_REFUSED":   {pair, lostWrite},
		"RECORD_BEFORE_MOUNT":     {takeovers, lostWrite},
		"FREEZE":                  {pair, lostWrite},
		"RECORD_BEFORE_RESUME":    {pair, lostWrite},
		"RECORD_EVEN_IF_SAME":     {pair, lostWrite},
		"SHARE_ONLY_WHEN_SYNCED":  {pair, lostWrite},
		"HAND_OVER_TO_GOOD_DISK":  {pair, lostWrite},
		"NEEDS_THE_SET":           {pair, lostWrite},
		"NEEDS_THE_DISKS_WORD":    {pair, lostWrite},
		"PEER_IS_NOT_WHOLE":       {pair, lostWrite},
		"HOLDER_IS_NOT_WHOLE":     {pair, lostWrite},
		"COMPARE_GENERATIONS":     {pair, lostWrite},
		"INVITATION_IS_USED_ONCE": {pair, lastCopy},

		"ONLY_CURRENT_VOTERS":     {oldVoters, lostWrite},
		"ERA_IS_ECHOED":           {oldVoters, lostWrite},
		"NOT_ALONE_BEFORE_SHARE":  {forgetsTwice, lostWrite},
		"NOT_BEHIND_THE_RECORD":   {reverts, lostWrite},
		"STAMP_BEFORE_SHARE":      {reverts, lostWrite},
		"COMPARE_STAMPS":          {reverts, lostWrite},
		"OLD_PERIODS_ARE_VOID":    {closes, lostWrite},
		"NO_RECORD_WITHOUT_LEASE": {closes, lostWrite},
	} {
		t.Run(rule, func(t *testing.T) { expect(t, inSyncModel, c.world+" -DBREAK="+rule, c.want) })
	}
}

// A mirror that nobody could take over would lose no write.
func TestTheMirrorGetsAnywhere(t *testing.T) {
	for state, world := range map[string]string{"WITHOUT_PEER": pair, "BY_BOTH_DISKS": pair, "HEALED": pair, "NEW_PERIOD": periods} {
		t.Run(state, func(t *testing.T) { expect(t, inSyncModel, world+" -DFIND="+state, found) })
	}
}
