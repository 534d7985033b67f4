package paths_test

import (
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/incumbent-ha/incumbent/daemon/mesh/paths"
	"github.com/incumbent-ha/incumbent/lease"
)

func TestLosingAnyOneLinkLosesNoFrame(t *testing.T) {
	for from := lease.NodeID(1); from <= 4; from++ {
		for to := lease.NodeID(1); to <= 4; to++ {
			n := newNetwork(2)
			n.run(5 * time.Second)
			n.cut[[2]lease.NodeID{from, to}] = true
			for i := range 40 {
				if !n.send(n.hosts[0], b) || !n.send(n.hosts[1], a) {
					t.Fatalf("with %d>%d cut, round %d was lost", from, to, i)
				}
				n.run(pace)
			}
		}
	}
}

func TestHealthyPeersUseTwoPathsNotAll(t *testing.T) {
	n := newNetwork(6)
	n.run(5 * time.Second)
	h := n.hosts[0]
	var fewest = 99
	for range 10 {
		before := h.copies[b]
		n.send(h, b)
		fewest = min(fewest, h.copies[b]-before)
	}
	if fewest != 2 {
		t.Fatalf("a frame takes %d paths, want 2", fewest)
	}
}

func TestReportNamesTheLostDirection(t *testing.T) {
	n := newNetwork(1)
	n.run(2 * time.Second)
	n.cut[[2]lease.NodeID{a, b}] = true
	n.run(6 * time.Second)
	out, in := n.hosts[0].report(b), n.hosts[1].report(a)
	if !out.HearsUs || out.DirectOut || !out.DirectIn || !slices.Equal(out.Relays, []lease.NodeID{3}) {
		t.Errorf("the sender reports %+v", out)
	}
	if !in.HearsUs || !in.DirectOut || in.DirectIn {
		t.Errorf("the receiver reports %+v", in)
	}
	n.cut[[2]lease.NodeID{a, 3}] = true
	n.run(6 * time.Second)
	if out, in = n.hosts[0].report(b), n.hosts[1].report(a); !out.Heard || out.HearsUs || in.Heard {
		t.Errorf("with no way from a to b they report %+v and %+v", out, in)
	}
}

func TestOnlyTheLastRelayReachesThePeer(t *testing.T) {
	n := newNetwork(3)
	n.run(5 * time.Second)
	n.sever(a, b)
	n.sever(3, b)
	n.sever(4, b)
	n.run(4 * pace)
	for i := range 100 {
		if !n.send(n.hosts[0], b) || !n.send(n.hosts[1], a) {
			t.Fatalf("round %d was lost", i)
		}
		n.run(pace)
	}
}

func TestRestartedDaemonIsCountedWithItsFirstFrame(t *testing.T) {
	n := newNetwork(3)
	for _, other := range []lease.NodeID{b, 3, 4} {
		n.sever(a, other)
	}
	n.run(5 * time.Second)
	n.restart(n.hosts[0])
	if !n.send(n.hosts[0], b) {
		t.Fatal("the first frame did not count")
	}
}

func TestPeerBehindNATIsFollowed(t *testing.T) {
	n := newNetwork(0)
	for host := range byte(3) {
		n.hosts[1].address = address(100 + host)
		n.run(pace + pace/4)
		if !n.send(n.hosts[0], b) {
			t.Fatalf("the peer was not found at its address number %d", host)
		}
	}
	old := n.hosts[1].sent[0]
	n.hosts[0].Receive(n.hosts[0].now, &old, address(200))
	if !n.send(n.hosts[0], b) {
		t.Fatal("a replayed frame moved the peer's address")
	}
}

func TestFirstFrameAfterALongAbsenceLeavesWithinASecond(t *testing.T) {
	n := newNetwork(1)
	n.hosts[0].SetIntervals(func(lease.NodeID) time.Duration { return time.Minute })
	n.sever(a, b)
	n.sever(a, 3)
	n.run(time.Minute)
	clear(n.cut)
	n.run(time.Second)
	if !n.hosts[1].report(a).Heard {
		t.Fatal("not heard a second after the network returned")
	}
}

func TestHeartbeatsGoOnlyWhereTheyAreWanted(t *testing.T) {
	n := newNetwork(1)
	x, y := n.hosts[0], n.hosts[1]
	none := func(lease.NodeID) time.Duration { return 0 }
	y.SetIntervals(none)
	n.run(10 * time.Second)
	if r := x.report(b); !r.HearsUs {
		t.Fatalf("a peer that needs nothing itself did not answer: %+v", r)
	}
	x.SetIntervals(none)
	n.run(10 * time.Second)
	clear(x.copies)
	clear(y.copies)
	n.run(10 * time.Second)
	if x.copies[b]+y.copies[a] != 0 || x.copies[3] < 10 {
		t.Fatalf("with nothing shared, a sent %v and b sent %v", x.copies, y.copies)
	}
}

func TestFrameWithMessagesCountsAsAHeartbeat(t *testing.T) {
	n := newNetwork(0)
	n.run(time.Second)
	h := n.hosts[0]
	h.sent = nil
	for range 20 {
		n.send(h, b)
		n.run(pace - ms)
	}
	if len(h.sent) != 20 {
		t.Fatalf("20 rounds took %d frames", len(h.sent))
	}
}

func TestNewsIsSentAtOnceAndALateFrameDoesNotUndoIt(t *testing.T) {
	n := newNetwork(0)
	n.run(time.Second)
	x, y := n.hosts[0], n.hosts[1]
	var late paths.Header
	x.Send(x.now, b, &late)
	x.Advertise(true, 42)
	n.run(10 * ms)
	if got := y.got[len(y.got)-1]; !got.Peer.Able || got.Digest != 42 {
		t.Fatalf("the peer has %+v", got)
	}
	if got := y.Receive(y.now, &late, x.address); got.Verdict != paths.Counted || got.Digest != 42 {
		t.Fatalf("a late frame gave %+v", got)
	}
}

func TestRebootIsFollowedAndReplaysNeverUndoIt(t *testing.T) {
	n := newNetwork(1)
	x, y := n.hosts[0], n.hosts[1]
	var recorded []paths.Header
	for range 8 {
		n.run(time.Second)
		recorded = append(recorded, y.sent...)
		n.powerOff(y)
		y = n.boot(b, y.address)
		n.run(20 * ms)
		if !n.send(y, a) {
			t.Fatal("the new boot does not count after a round trip")
		}
		n.run(time.Second)
		for _, h := range recorded {
			if got := x.Receive(x.now, &h, address(200)); got.Verdict != paths.OtherBoot || got.Freeze.Lost != 0 {
				t.Fatalf("a replay gave %+v", got)
			}
		}
		if !n.send(y, a) || !n.send(x, b) {
			t.Fatal("replays displaced the current boot")
		}
	}
}

func TestTwoNewBootsThatFirstHearEachOthersOldOnesFindEachOther(t *testing.T) {
	n := newNetwork(0)
	n.run(time.Second)
	oldX, oldY := n.hosts[0], n.hosts[1]
	n.hosts = nil
	x, y := n.boot(a, oldX.address), n.boot(b, oldY.address)
	x.Receive(x.now, &oldY.sent[0], y.address)
	y.Receive(y.now, &oldX.sent[0], x.address)
	n.run(2 * pace)
	if !n.send(x, b) || !n.send(y, a) {
		t.Fatal("they still wait for the old boots")
	}
}

func TestLateFramesOfTheOldBootsDoNotKeepTwoNewOnesApart(t *testing.T) {
	n := newNetwork(0)
	n.run(time.Second)
	oldX, oldY := n.hosts[0], n.hosts[1]
	n.hosts = nil
	x, y := n.boot(a, oldX.address), n.boot(b, oldY.address)
	n.sever(a, b)
	n.run(pace)
	for _, h := range []paths.Header{oldY.sent[0], y.sent[0], oldY.sent[1]} {
		x.Receive(x.now, &h, y.address)
	}
	for _, h := range []paths.Header{oldX.sent[0], x.sent[0], oldX.sent[1]} {
		y.Receive(y.now, &h, x.address)
	}
	clear(n.cut)
	n.run(5 * pace)
	if !n.send(x, b) || !n.send(y, a) {
		t.Fatal("they still wait for the old boots")
	}
}

func TestReplaysOfAnOldBootDoNotTakeTheEchoFromALiveOne(t *testing.T) {
	n := newNetwork(0)
	n.run(2 * time.Second)
	x, old := n.hosts[0], n.hosts[1]
	n.powerOff(old)
	y := n.boot(b, old.address)
	n.restart(x)
	n.run(time.Second)
	x.Receive(x.now, &old.sent[0], y.address)
	for _, h := range old.sent[1:] {
		n.run(2 * pace)
		x.Receive(x.now, &h, y.address)
		n.send(x, b)
		if echo := x.sent[len(x.sent)-1].Echo; echo.Boot != y.Boot {
			t.Fatalf("it echoes %+v", echo)
		}
	}
}

func TestCloneIsNotCountedUntilOneIsGone(t *testing.T) {
	for _, survivor := range []int{0, 1} {
		n := newNetwork(0)
		n.run(time.Second)
		x, twins := n.hosts[0], []*host{n.hosts[1], n.boot(b, address(99))}
		n.run(time.Second)
		for range 100 {
			if !x.report(b).Cloned || n.send(twins[0], a) || n.send(twins[1], a) {
				t.Fatalf("a clone counts: %+v", x.report(b))
			}
			n.run(pace)
		}
		gone := twins[1-survivor]
		n.powerOff(gone)
		n.run(11 * time.Second)
		for _, h := range gone.sent {
			x.Receive(x.now, &h, gone.address)
		}
		if x.report(b).Cloned || !n.send(twins[survivor], a) {
			t.Fatalf("the survivor does not count: %+v", x.report(b))
		}
	}
}

func TestOwnFreezeIsSeenAndAPeersIsNot(t *testing.T) {
	n := newNetwork(0)
	n.run(2 * time.Second)
	x, y := n.hosts[0], n.hosts[1]
	froze := x.now
	n.powerOff(x)
	n.run(5 * time.Second)
	n.hosts = append(n.hosts, x)
	n.run(2 * time.Second)
	if f := x.worstFreeze(); f.Since > froze || f.Lost > 5*time.Second || f.Lost < 5*time.Second-pace {
		t.Errorf("a freeze of 5s at %d was seen as %+v", froze, f)
	}
	if f := y.worstFreeze(); f.Lost != 0 {
		t.Errorf("the peer took it for its own: %+v", f)
	}
	x.got = nil
	n.run(time.Second)
	if f := x.worstFreeze(); f.Lost != 0 {
		t.Errorf("the freeze is still reported: %+v", f)
	}
}

// Frames are delayed, reordered and repeated at will, clocks are slewed, and b
// freezes and restarts. Only a's own freezes may be reported to it, and never as longer.
func TestFreezeEvidenceIsNeverFalse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := newNetwork(0)
		x, y := n.hosts[0], n.hosts[1]
		var frozen time.Duration
		span := rapid.Int64Range(0, int64(5*time.Second))
		rate := rapid.Int64Range(90, 110)
		deliver := func(from, to *host) paths.Arrival {
			if len(from.sent) == 0 {
				t.Skip()
			}
			h := from.sent[len(from.sent)-1-rapid.IntRange(0, len(from.sent)-1).Draw(t, "age")]
			return to.Receive(to.now, &h, from.address)
		}
		send := func(from *host, to lease.NodeID) {
			var h paths.Header
			from.now++
			from.Send(from.now, to, &h)
			from.sent = append(from.sent, h)
		}
		t.Repeat(map[string]func(*rapid.T){
			"time passes": func(t *rapid.T) {
				d := span.Draw(t, "d")
				x.now += lease.Time(d * rate.Draw(t, "a's rate") / 100)
				y.now += lease.Time(d * rate.Draw(t, "b's rate") / 100)
			},
			"a freezes": func(t *rapid.T) {
				d := time.Duration(span.Draw(t, "d"))
				y.now, frozen = y.now.Add(d), frozen+d
			},
			"b freezes":  func(t *rapid.T) { x.now += lease.Time(span.Draw(t, "d")) },
			"b restarts": func(*rapid.T) { n.restart(y) },
			"a sends":    func(*rapid.T) { send(x, b) },
			"b sends":    func(*rapid.T) { send(y, a) },
			"b receives": func(*rapid.T) { deliver(x, y) },
			"a receives": func(t *rapid.T) {
				if got := deliver(y, x); got.Freeze.Lost > frozen {
					t.Fatalf("%+v after freezes of %v", got.Freeze, frozen)
				}
			},
		})
	})
}

func TestWindowAgreesWithASet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var w paths.Window
		seen, highest := map[uint64]bool{}, uint64(5000)
		w.Admit(highest)
		seen[highest] = true
		for _, step := range rapid.SliceOf(rapid.IntRange(-1500, 1500)).Draw(t, "steps") {
			n, want := uint64(int(highest)+step), paths.Late
			if n > highest {
				want = paths.Newest
			} else if seen[n] {
				want = paths.Seen
			}
			if got := w.Admit(n); got != want && (got != paths.Forgotten || step > -960) {
				t.Fatalf("%d after %d is %d, want %d", n, highest, got, want)
			}
			seen[n], highest = true, max(highest, n)
		}
	})
}
