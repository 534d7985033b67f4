package mirror_test

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/daemon/agent/mirror"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// scene is all that a verdict rests on. It begins with a set of two, current
// voters, two disks that lost power together, and a peer that is not heard.
type scene struct {
	manifest         *cluster.Manifest
	record           lease.Record
	answers          int
	current          bool
	mine, theirs     mirror.Disk
	task, theirTask  mirror.Task
	heard, heardEcho bool
	// later is how long after the peer's word the verdict is drawn.
	later time.Duration
}

type change func(*scene)

func (s *scene) report(t *testing.T) *cluster.MirrorReport {
	a, b := newNode(me, s.manifest, s.task), newNode(peer, s.manifest, s.theirTask)
	a.read(s.answers, s.record, s.current)
	a.open(t, s.mine)
	b.open(t, s.theirs)
	if word := a.wordFor(t, peer); s.heardEcho {
		b.Hear(start, a.self, word)
	}
	if s.heard {
		a.Hear(start, b.self, b.wordFor(t, me))
	}
	a.advance(start.Add(s.later))
	return a.Report()
}

// clause is a scene that allows a promotion, and the changes that each forbid it.
type clause struct {
	allows []change
	unless map[string]change
}

func all(changes ...change) change {
	return func(s *scene) {
		for _, c := range changes {
			c(s)
		}
	}
}

func set(writer lease.NodeID, members ...lease.NodeID) change {
	return func(s *scene) {
		s.record.Writer, s.record.InSync = writer, [2]lease.NodeID{}
		copy(s.record.InSync[:], members)
	}
}

func myState(state cluster.ReplicaState) change    { return func(s *scene) { s.mine.State = state } }
func theirState(state cluster.ReplicaState) change { return func(s *scene) { s.theirs.State = state } }
func myStamp(count uint64) change                  { return func(s *scene) { s.mine.Stamp = stamp(count) } }
func theirStamp(count uint64) change               { return func(s *scene) { s.theirs.Stamp = stamp(count) } }

func noRecord(s *scene)     { s.record = lease.Record{} }
func forgetful(s *scene)    { s.current = false }
func heard(s *scene)        { s.heard = true }
func unheard(s *scene)      { s.heard = false }
func whole(s *scene)        { s.mine.Note.Whole = true }
func notWhole(s *scene)     { s.mine.Note.Whole = false }
func alone(s *scene)        { s.mine.Note.Alone, s.mine.Note.Period = true, period }
func notAlone(s *scene)     { s.mine.Note.Alone = false }
func unshared(s *scene)     { s.mine.Parent = volume }
func refills(s *scene)      { s.mine.Note.Refill = true }
func onlyTwo(s *scene)      { s.manifest.Lease.Candidates = []lease.NodeID{me, peer} }
func legacy(s *scene)       { s.manifest.Lease.Mode = lease.ModeLegacy }
func iWroteOn(s *scene)     { s.mine.Generation, s.mine.Parent = 22, s.theirs.Generation }
func theyWroteOn(s *scene)  { s.theirs.Generation, s.theirs.Parent = 24, s.mine.Generation }
func theyMovedOn(s *scene)  { s.theirs.Note.Peer = third }
func theyAreAlone(s *scene) { s.theirs.Note.Alone, s.theirs.Note.Period = true, period }

func connected(s *scene) {
	for _, d := range []*mirror.Disk{&s.mine, &s.theirs} {
		d.Link, d.State, d.PeerState = mirror.Connected, cluster.ReplicaUpToDate, cluster.ReplicaUpToDate
	}
}

var withoutThePeer = map[string]clause{
	"a member that saw its link end": {[]change{whole}, map[string]change{
		"it went down while connected":      notWhole,
		"it is outside the set":             set(peer, peer),
		"the voters may have forgotten":     forgetful,
		"there is no record":                noRecord,
		"only a minority has answered":      func(s *scene) { s.answers = 1 },
		"the record is of an old period":    func(s *scene) { s.record.Period-- },
		"the record is of a later period":   func(s *scene) { s.record.Period++ },
		"the record is of another volume":   func(s *scene) { s.record.Volume++ },
		"the disk is of another volume":     func(s *scene) { s.mine.Volume++ },
		"the note is of another volume":     func(s *scene) { s.mine.Note.Volume++ },
		"the host is unfit":                 func(s *scene) { s.mine.Unfit = "no module" },
		"it has no disk":                    myState(cluster.ReplicaAbsent),
		"its disk is detached":              myState(cluster.ReplicaDetached),
		"its disk is inconsistent":          myState(cluster.ReplicaInconsistent),
		"its disk has never had a stamp":    func(s *scene) { s.mine.Stamp, s.record.Stamp = lease.Stamp{}, lease.Stamp{} },
		"its disk is behind the record":     myStamp(9),
		"another node's stamp is far ahead": all(heard, theirStamp(52)),
		"it is still primary":               func(s *scene) { s.mine.Primary = true },
	}},
	"a member whose peer is one stamp ahead": {[]change{whole, heard, theirStamp(51)}, nil},
	"a member that was cut off and is up to date": {[]change{myState(cluster.ReplicaUpToDate)}, map[string]change{
		"the holder has recorded itself alone":   set(peer, peer),
		"its disk failed and was attached again": myState(cluster.ReplicaConsistent),
	}},
	"a member that is still connected": {[]change{connected}, map[string]change{"it is outside the set": set(peer, peer)}},
	"the node that a failed holder recorded alone": {[]change{set(peer, me)}, map[string]change{
		"it wrote that itself, and may have gone on through its peer": set(me, me),
		"the voters may have forgotten":                               forgetful,
	}},
	"the only member, with voters that have booted": {[]change{set(me, me), whole, alone, forgetful}, map[string]change{
		"it has tried to share the set since": notAlone,
		"its disk is behind the record":       myStamp(9),
	}},
	"a node that was alone, with no record": {[]change{noRecord, whole, alone}, map[string]change{
		"it has tried to share the set since": notAlone,
		"that was in an earlier period":       func(s *scene) { s.mine.Note.Period-- },
		"there is a later period":             func(s *scene) { s.record = lease.Record{Period: period + 1, Token: 9, InSync: [2]lease.NodeID{peer}} },
		"leases have closed since":            legacy,
	}},
	"the node that leases closed on": {[]change{legacy, whole, alone, func(s *scene) { s.mine.Note.Unaided, s.answers = true, 0 }}, map[string]change{
		"only the record has it": all(notAlone, set(me, me), func(s *scene) { s.answers = 3 }),
	}},
	"the creator": {[]change{noRecord, func(s *scene) { s.manifest.Data.Mirror.Creator, s.mine = me, mirror.Disk{} }}, map[string]change{
		"it is another node": func(s *scene) { s.manifest.Data.Mirror.Creator = peer },
		"the volume has a record": func(s *scene) {
			s.record = lease.Record{Period: period, Token: 9, Volume: volume, InSync: [2]lease.NodeID{me}}
		},
		"it has had a peer":         func(s *scene) { s.mine.Note = mirror.Note{Volume: volume, Peer: peer} },
		"another node has the data": heard,
	}},
	"a forced node": {[]change{noRecord, heard, theirStamp(99), func(s *scene) { s.manifest.Data.Mirror.Forced, s.manifest.Data.Mirror.ForcedIn = me, period }}, map[string]change{
		"it is another node":            func(s *scene) { s.manifest.Data.Mirror.Forced = peer },
		"that was in an earlier period": func(s *scene) { s.manifest.Data.Mirror.ForcedIn-- },
		"the period has a record": func(s *scene) {
			s.record = lease.Record{Period: period, Token: 9, Volume: volume, InSync: [2]lease.NodeID{peer}}
		},
		"it has had a part in the period": func(s *scene) { s.mine.Note.Period = period },
		"its disk is inconsistent":        myState(cluster.ReplicaInconsistent),
	}},
}

var withThePeer = map[string]clause{
	"one of two equal disks": {[]change{heard}, map[string]change{
		"the peer is not heard":            unheard,
		"the peer's word is old":           func(s *scene) { s.later = 5 * time.Second },
		"the peer has the slot":            func(s *scene) { s.theirTask.Duty = mirror.Hold },
		"the peer is primary":              func(s *scene) { s.theirs.Primary = true },
		"the two looks differ on the link": func(s *scene) { s.theirs.Link = mirror.Connected },
		"both are connecting":              func(s *scene) { s.mine.Link, s.theirs.Link = mirror.Connecting, mirror.Connecting },
		"the peer's disk is detached":      theirState(cluster.ReplicaDetached),
		"the peer's disk is gone":          theirState(cluster.ReplicaAbsent),
		"the peer has gone back in time":   theirStamp(9),
		"the peer has moved on":            theyMovedOn,
		"this node has moved on":           func(s *scene) { s.mine.Note.Peer = third },
		"the peer is one stamp ahead":      theirStamp(51),
		"the peer wrote on alone":          theyWroteOn,
		"only the peer was primary":        func(s *scene) { s.theirs.WasPrimary = true },
		"it is outside the set":            set(peer, peer),
	}},
	"one of two equal disks, with no record": {[]change{heard, noRecord}, map[string]change{"the peer would start by itself": theyAreAlone}},
	"a node that an old record leaves out": {[]change{heard, set(peer, peer), forgetful}, map[string]change{
		"the member has gone back in time": theirStamp(9),
	}},
	"a node that has no force against it": {[]change{heard, noRecord}, map[string]change{
		"the peer is forced": func(s *scene) { s.manifest.Data.Mirror.Forced, s.manifest.Data.Mirror.ForcedIn = peer, period },
	}},
	"the only member, one stamp behind": {[]change{heard, set(me, me), theirStamp(51)}, map[string]change{"it wrote on through the peer": theyWroteOn}},
	"a disk that no resync has begun from": {[]change{heard, onlyTwo, noRecord, theirState(cluster.ReplicaAbsent), unshared}, map[string]change{
		"the other candidate is not heard": unheard,
		"a third candidate is not heard":   func(s *scene) { s.manifest.Lease.Candidates = []lease.NodeID{me, peer, third} },
		"the other's stamp is higher":      theirStamp(51),
		"it has been shared":               func(s *scene) { s.mine.Parent = 0 },
	}},
	"a node that has not met the peer that it chose": {[]change{heard, onlyTwo, noRecord, theyMovedOn, whole, refills}, map[string]change{
		"it has dialled": notWhole,
		"they have met":  func(s *scene) { s.mine.Note.Refill = false },
	}},
	"a winner that the peer has answered": {[]change{heard, func(s *scene) { s.task.Duty, s.heardEcho = mirror.Hold, true }}, map[string]change{
		"the word is from before it won": func(s *scene) { s.heardEcho = false },
	}},
	"the only member, whose peer has moved on":   {[]change{heard, set(me, me), theyMovedOn}, nil},
	"the disk that wrote on, one stamp behind":   {[]change{heard, iWroteOn, theirStamp(51)}, map[string]change{"it is two behind": theirStamp(52)}},
	"the disk that is far ahead of its own fork": {[]change{heard, theyWroteOn, myStamp(52)}, map[string]change{"it is only one ahead": myStamp(51)}},
	"the source of a resync that was cut off":    {[]change{heard, theirState(cluster.ReplicaInconsistent), theirStamp(51)}, nil},
	"a connected disk, with no record":           {[]change{heard, noRecord, connected}, map[string]change{"it is not up to date": myState(cluster.ReplicaConsistent)}},
	"an outsider that the member wrote on through": {[]change{heard, set(peer, peer), iWroteOn}, map[string]change{
		"the member has a generation of its own": func(s *scene) { s.theirs.Generation = 24 },
		"the member's disk is inconsistent":      theirState(cluster.ReplicaInconsistent),
		"the member has gone back in time":       theirStamp(9),
	}},
}

func TestVerdict(t *testing.T) {
	for _, clauses := range []map[string]clause{withoutThePeer, withThePeer} {
		for name, c := range clauses {
			t.Run(name, func(t *testing.T) {
				if r := play(t, c.allows...); !r.Promotable {
					t.Fatalf("it is refused: %s", r.Why)
				}
				for exception, change := range c.unless {
					if play(t, all(c.allows...), change).Promotable {
						t.Errorf("it is allowed though %s", exception)
					}
				}
			})
		}
	}
}

func TestARefusalNamesTheNodeThatCouldHelp(t *testing.T) {
	for name, c := range map[string]struct {
		change change
		want   lease.NodeID
	}{
		"the other member":              {all(), peer},
		"the member, not its last peer": {set(third, third), third},
		"its last peer, with no record": {noRecord, peer},
		"the node that is ahead":        {all(set(me, me, third), whole, heard, theirStamp(99)), peer},
	} {
		if r := play(t, c.change); r.Promotable || r.Why == "" || r.WaitsFor != c.want {
			t.Errorf("%s: got %+v", name, r)
		}
	}
}

func play(t *testing.T, changes ...change) *cluster.MirrorReport {
	s := &scene{
		manifest: newManifest(), answers: 2, current: true, mine: rebooted(peer), theirs: rebooted(me),
		record: lease.Record{Period: period, Token: 7, Writer: peer, InSync: [2]lease.NodeID{peer, me}, Volume: volume, Stamp: stamp(10)},
		task:   mirror.Task{Duty: mirror.Follow}, theirTask: mirror.Task{Duty: mirror.Follow},
	}
	all(changes...)(s)
	return s.report(t)
}
