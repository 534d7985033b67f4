/*
 * The in-sync set of one mirrored volume: two nodes with a disk each, and three voters.
 * The names in brackets are the functions of packages lease and mirror that a step stands for.
 *
 * The lease is taken from lease.pml: tokens rise, and a voter that has granted one
 * refuses the lower ones. That one copy runs is not taken. A holder that has been
 * superseded is never made to notice, which covers one that was paused.
 *
 * The network. A holder's last write reaches any voter at any time, or never. A voter
 * is only read by a winner, so an earlier write that comes late is the same as one
 * that came early, unless the voter has forgotten in between. That is a step of its own.
 *
 * The data is one bit for each disk: whether it has every acknowledged write.
 * A note is saved as soon as it is true, which only lets more nodes be promoted.
 */

#ifndef TOKENS
#define TOKENS 3 /* so many holdings, at most 7; the first is under way at the start */
#endif
#ifndef WRITES
#define WRITES 3 /* so many records in each holding, at most 7 */
#endif
#ifndef FAILING
#define FAILING 1 /* 0 if no disk fails and no host loses power */
#endif
#ifndef FORGETTING
#define FORGETTING 0 /* 1 if voters boot from an old backup */
#endif
#ifndef REVERTING
#define REVERTING 0 /* 1 if a disk and its note go back in time, once */
#endif
#ifndef PERIODS
#define PERIODS 0 /* so many new periods, at most 3 */
#endif
#ifndef CLOSING
#define CLOSING 0 /* 1 if the policy leaves lease mode */
#endif

/* -DBREAK=RULE leaves one rule out. */
#ifndef BREAK
#define BREAK 0
#endif
#define keeps(rule) (BREAK != (rule))
#define SAVED_BY_MAJORITY       1
#define SUPERSEDED_IS_REFUSED   2
#define RECORD_BEFORE_MOUNT     3
#define FREEZE                  4
#define RECORD_BEFORE_RESUME    5
#define RECORD_EVEN_IF_SAME     6
#define SHARE_ONLY_WHEN_SYNCED  7
#define HAND_OVER_TO_GOOD_DISK  8
#define NEEDS_THE_SET           9
#define NEEDS_THE_DISKS_WORD    10
#define PEER_IS_NOT_WHOLE       11
#define HOLDER_IS_NOT_WHOLE     12
#define COMPARE_GENERATIONS     13
#define INVITATION_IS_USED_ONCE 14
#define ONLY_CURRENT_VOTERS     15
#define ERA_IS_ECHOED           16
#define NOT_ALONE_BEFORE_SHARE  17
#define NOT_BEHIND_THE_RECORD   18
#define STAMP_BEFORE_SHARE      19
#define COMPARE_STAMPS          20
#define OLD_PERIODS_ARE_VOID    21
#define NO_RECORD_WITHOUT_LEASE 22

/* -DCHECK=PROPERTY checks that one alone, so that each is shown able to fail. */
#ifndef CHECK
#define CHECK 0
#endif
#define checks(property) (CHECK == 0 || CHECK == (property))
#define EVERY_WRITE 1
#define LAST_COPY   2

/* -DFIND=STATE fails on reaching a state, to show that the model gets there. */
#ifndef FIND
#define FIND 0
#endif
#define reached(state, now) assert(!(FIND == (state) && (now)))
#define WITHOUT_PEER  1
#define BY_BOTH_DISKS 2
#define HEALED        3
#define NEW_PERIOD    4

/* A record is a number, whose high bits are its version. 0 is none. */
#define record(token, count, set, writer, stamp) (period << 14 | (token) << 11 | (count) << 8 | (set) << 6 | (writer) << 5 | (stamp))
#define periodOf(r) ((r) >> 14)
#define countOf(r)  ((r) >> 8 & 7)
#define setOf(r)    ((r) >> 6 & 3)
#define writerOf(r) ((r) >> 5 & 1)
#define stampOf(r)  ((r) & 31)
#define only(n)     (1 << (n))
#define BOTH        3

/* So is a voter, so that the three can be sorted: which is which makes no difference. */
#define vote(r, token, current) ((r) << 4 | (token) << 1 | (current))
#define recordAt(v)  (voter[v] >> 4)
#define tokenAt(v)   (voter[v] >> 1 & 7)
#define currentAt(v) (voter[v] & 1)

#define detached     0
#define inconsistent 1
#define consistent   2
#define upToDate     3

#define idle     0
#define won      1
#define promoted 2
#define ready    3

/* Disk is what outlasts a power cut. */
typedef Disk {
	bool complete;      /* it has every acknowledged write; no node can see this */
	bool filling;       /* a resync to it has begun and not ended */
	bool forked;        /* it has begun a generation since the last resync */
	bool whole;         /* [Note.Whole] */
	bool alone;         /* [Note.Alone], in this period */
	unsigned stamp : 5; /* four for each token */
}

typedef Node {
	unsigned state : 2;
	unsigned phase : 2;
	unsigned token : 3;
	bool frozen;
	bool unaided;
	bool saved;    /* a majority has saved its last write */
	bool wasAlone; /* the last write that was saved has it alone; only a broken rule looks */
	bool invited;  /* an invitation for its present nonce is on its way */
	int last;
}

Disk disk[2], snapshot;
Node node[2];
int voter[3], backup;
byte tokens = 1, period;
bool connected = true;
bool synced = true; /* the source knows that the resync has ended */
bool leases = true;
bool snapped, reverted, stampDue;
bit snappedNode;
int newestSaved; /* kept only to say which reverts the promise leaves out */

hidden int scratch, reading;
hidden byte i, votes, allowed, byBoth;

#define me       node[n]
#define peer     node[1 - n]
#define mine     disk[n]
#define theirs   disk[1 - n]
#define primary(x) (x.phase >= promoted)

inline order(a, b) {
	if
	:: voter[a] > voter[b] -> scratch = voter[a]; voter[a] = voter[b]; voter[b] = scratch
	:: else
	fi
}

inline sortVoters() { order(0, 1); order(1, 2); order(0, 1) }

inline copyDisk(to, from) {
	to.complete = from.complete; to.filling = from.filling; to.forked = from.forked;
	to.whole = from.whole; to.alone = from.alone; to.stamp = from.stamp
}

/* A primary freezes, unless it takes its peer for inconsistent. The peer stays up to date. [learn] */
inline cut() {
	for (i : 0 .. 1) {
		if
		:: connected ->
			node[i].frozen = primary(node[i]) && keeps(FREEZE) && (synced || node[1 - i].state == detached);
			disk[i].whole = disk[i].whole || node[i].state == upToDate
		:: else
		fi
	};
	connected = false; synced = false
}

/* Frozen writes fail, which detaches the disk. [stepDown] */
inline stop() {
	me.state = (me.frozen -> detached : me.state);
	me.phase = idle; me.token = 0; me.last = 0;
	me.frozen = false; me.unaided = false; me.saved = false; me.wasAlone = false
}

inline powerCut() { me.state = detached; me.invited = false; cut(); stop() }

#define peerGetsWrites (connected && peer.state != detached)

/* [advanceStamp] */
#define stampWith(value) \
	scratch = value; \
	mine.stamp = (me.state == upToDate -> scratch : mine.stamp); \
	theirs.stamp = (peerGetsWrites -> scratch : theirs.stamp)

#define liveStamp (me.state == upToDate -> mine.stamp : theirs.stamp)
#define mayStamp  (liveStamp % 4 < 3)

/* [Replica.record, WriteRecord] */
#define written(set) (setOf(me.last) == (set) && periodOf(me.last) == period)
#define mayWrite(set) (primary(me) && !me.unaided && !written(set) && countOf(me.last) < WRITES)
inline write(set) {
	me.last = record(me.token, countOf(me.last) + 1, set, n, (REVERTING -> liveStamp : 0));
	me.saved = false
}

/* [admits, takeRecord, countRecord, noteAlone] */
#define takes(v) (me.last != 0 && me.last >= recordAt(v) && (me.token >= tokenAt(v) || !keeps(SUPERSEDED_IS_REFUSED)))
#define hasLast(v) (recordAt(v) == me.last && currentAt(v))
inline take(v) {
	voter[v] = vote(me.last, (me.token > tokenAt(v) -> me.token : tokenAt(v)), 1);
	votes = hasLast(0) + hasLast(1) + hasLast(2);
	if
	:: !me.saved && (votes >= 2 || !keeps(SAVED_BY_MAJORITY)) ->
		me.saved = true;
		me.wasAlone = !keeps(RECORD_EVEN_IF_SAME) && written(only(n));
		mine.alone = mine.alone || written(only(n));
		newestSaved = (REVERTING && me.last > newestSaved -> me.last : newestSaved)
	:: else
	fi;
	sortVoters()
}

#define recordedAlone (me.unaided || (me.saved && written(only(n))))

/* The verdict, on a reading and the number of current voters that gave it. [evidence.judge] */
#define current     (reading != 0 && (votes >= 2 || !keeps(ONLY_CURRENT_VOTERS)))
#define member      (setOf(reading) & only(n))
#define behind(d)   (d.stamp < stampOf(reading) && keeps(NOT_BEHIND_THE_RECORD))
#define sole        (current -> setOf(reading) == only(n) : mine.alone)
#define inSet       (sole || (member && current) || !keeps(NEEDS_THE_SET))
#define handedOver  (setOf(reading) == only(n) && writerOf(reading) != n)
#define disksWord   (mine.whole || me.state == upToDate || handedOver || !keeps(NEEDS_THE_DISKS_WORD))
#define leftOut     (reading != 0 && !member)
#define outside     ((leftOut && current) || (theirs.alone && !inSet))
#define descends(a, b) (a.forked && !b.forked)
#define wentBack    ((setOf(reading) & only(1 - n)) && peer.state != inconsistent && !descends(mine, theirs))
#define ahead(a, b) (a.stamp > b.stamp && keeps(COMPARE_STAMPS))
#define newerNode   (!connected && ahead(theirs, mine) && theirs.stamp % 4 > 0)
#define newer(a, b) (ahead(a, b) || (!ahead(b, a) && descends(a, b) && keeps(COMPARE_GENERATIONS)))

inline judge() {
	/* [peerAllows] */
	byBoth = peer.phase == idle && peer.state != detached && (sole || !behind(theirs) || !(leftOut || wentBack));
	if
	:: outside -> byBoth = byBoth && peer.state >= consistent && descends(mine, theirs)
	:: !outside && sole -> byBoth = byBoth && (!descends(theirs, mine) || !keeps(COMPARE_GENERATIONS))
	:: !outside && !sole && connected -> byBoth = byBoth && me.state == upToDate
	:: else -> byBoth = byBoth && (peer.state == inconsistent || !newer(theirs, mine))
	fi;
	byBoth = byBoth && !newerNode;
	allowed = !behind(mine) && ((inSet && disksWord) || byBoth)
}

inline grantAllBut(absent) {
	tokens++;
	me.token = tokens;
	for (i : 0 .. 2) {
		voter[i] = (i == absent -> voter[i] : vote(recordAt(i), tokens, currentAt(i)))
	};
	sortVoters()
}

/* A winner that may not be promoted changes nothing, so it is left out. [policy.read, takeOver] */
#define mayWin (me.phase == idle && me.state >= consistent && tokens < TOKENS && !peer.unaided && !(connected && primary(peer)))
inline win(absent) {
	reading = 0; votes = 0;
	for (i : 0 .. 2) {
		if
		:: i != absent ->
			reading = (recordAt(i) > reading -> recordAt(i) : reading);
			votes = votes + currentAt(i)
		:: else
		fi
	};
	reading = (periodOf(reading) < period && keeps(OLD_PERIODS_ARE_VOID) -> 0 : reading);
	reading = (!leases && keeps(NO_RECORD_WITHOUT_LEASE) -> 0 : reading);
	judge();
	if
	:: allowed ->
		reached(WITHOUT_PEER, setOf(reading) == BOTH && peer.frozen);
		reached(BY_BOTH_DISKS, !(inSet && disksWord));
		grantAllBut(absent);
		me.phase = won; me.unaided = !leases;
		me.invited = me.invited && !keeps(INVITATION_IS_USED_ONCE)
	:: else
	fi
}

/* The kernel acknowledges a write that either up-to-date disk has taken. */
inline acknowledge() {
	if
	:: checks(EVERY_WRITE) -> assert(disk[(me.state == upToDate -> n : 1 - n)].complete)
	:: else
	fi;
	reached(HEALED, me.token > 1 && me.saved && written(BOTH) && countOf(me.last) > 1);
	reached(NEW_PERIOD, periodOf(me.last) > 0 && me.token > 1);
	if
	:: stampDue -> stampWith(liveStamp + 1); stampDue = false
	:: else
	fi;
	mine.complete = mine.complete && me.state == upToDate;
	theirs.complete = theirs.complete && peerGetsWrites;
	mine.forked = mine.forked || !peerGetsWrites;
	theirs.forked = theirs.forked || me.state != upToDate
}

/* [join, advanceJoin] */
inline discard() {
	if
	:: checks(LAST_COPY) -> assert(theirs.complete || !mine.complete)
	:: else
	fi;
	me.invited = !keeps(INVITATION_IS_USED_ONCE);
	me.state = inconsistent;
	mine.complete = false; mine.filling = true; mine.forked = false; mine.stamp = 0;
	mine.alone = false; mine.whole = mine.whole && !keeps(PEER_IS_NOT_WHOLE)
}

/* The promise leaves out an only member that goes back to a time after its last record. */
#define untellable (setOf(newestSaved) == only(n) && snapshot.stamp >= stampOf(newestSaved))

#define holdsAlone (me.phase == ready && me.state == upToDate && !connected && !me.frozen && recordedAlone)

proctype replica(bit n) {
end:
	do
	/* Taking over. With 3, every voter answers. */
	:: d_step { mayWin -> win(0) }
	:: d_step { mayWin -> win(1) }
	:: d_step { mayWin -> win(2) }
	:: d_step { mayWin -> win(3) }
	:: d_step { me.phase == won && me.state >= consistent && !(connected && primary(peer)) ->
		me.phase = promoted; me.state = upToDate;
		mine.forked = mine.forked || !peerGetsWrites;
		mine.whole = mine.whole || !connected;
		stampWith(me.token * 4) }
	:: d_step { me.phase == promoted && (me.saved || me.unaided || !keeps(RECORD_BEFORE_MOUNT)) ->
		me.phase = ready; mine.alone = mine.alone || me.unaided }
	:: d_step { me.phase == ready && !me.frozen && (!stampDue || mayStamp) &&
		(me.state == upToDate || (connected && peer.state == upToDate)) -> acknowledge() }
	:: d_step { me.phase != idle -> stop() }

	/* The record. [holdAlone, holdTogether, handOver] */
	:: d_step { mayWrite(only(n)) && me.state == upToDate && !synced -> write(only(n)) }
	:: d_step { mayWrite(BOTH) && me.state == upToDate && connected && (!REVERTING || mayStamp) &&
		((synced && peer.state == upToDate) || !keeps(SHARE_ONLY_WHEN_SYNCED)) ->
		stampWith(mine.stamp + (REVERTING && keeps(STAMP_BEFORE_SHARE)));
		mine.alone = mine.alone && !keeps(NOT_ALONE_BEFORE_SHARE);
		write(BOTH) }
	:: d_step { mayWrite(only(1 - n)) && me.phase == ready && me.state == detached &&
		((connected && synced && peer.state == upToDate) || !keeps(HAND_OVER_TO_GOOD_DISK)) ->
		mine.alone = false; write(only(1 - n)) }
	:: d_step { takes(0) -> take(0) }
	:: d_step { takes(1) -> take(1) }
	:: d_step { takes(2) -> take(2) }
	:: d_step { me.frozen && me.state == upToDate && (recordedAlone || me.wasAlone || !keeps(RECORD_BEFORE_RESUME)) ->
		me.frozen = false; mine.forked = true }

	/* Healing. The target of a resync is the first to know that it has ended. [invite, advanceInvitation] */
	:: d_step { holdsAlone && peer.phase == idle -> peer.invited = true }
	:: d_step { me.invited && me.phase == idle && !connected -> discard() }
	:: d_step { holdsAlone && peer.state == inconsistent ->
		mine.whole = mine.whole && !keeps(HOLDER_IS_NOT_WHOLE);
		peer.invited = peer.invited && !keeps(INVITATION_IS_USED_ONCE);
		connected = true }
	:: d_step { connected && me.state == inconsistent && peer.state == upToDate ->
		me.state = upToDate;
		mine.complete = theirs.complete; mine.stamp = theirs.stamp;
		mine.filling = false; theirs.forked = false }
	:: d_step { connected && me.state == upToDate && peer.state == upToDate -> synced = true }
	:: d_step { me.state == detached && me.phase == idle && !connected ->
		me.state = (mine.filling -> inconsistent : consistent) }

	/* Faults. Nothing freezes when a disk fails. */
	:: d_step { FAILING -> me.state = detached }
	:: d_step { FAILING -> powerCut() }
	:: d_step { REVERTING && !snapped -> snapped = true; snappedNode = n; stampDue = true; copyDisk(snapshot, mine) }
	:: d_step { snapped && snappedNode == n && !reverted && !untellable ->
		powerCut(); reverted = true;
		peer.invited = false; /* from its invitation on, the holder's disk is the only good one */
		copyDisk(mine, snapshot);
		mine.complete = mine.complete && stampDue }

	/* A holder runs on as leases close, with no record, and gets a token as they return. */
	:: d_step { CLOSING && leases && peer.phase == idle && (me.phase == idle || (me.phase == ready && me.token == tokens)) ->
		leases = false; me.unaided = me.phase == ready; mine.alone = mine.alone || me.unaided;
		me.last = 0; me.saved = false }
	:: d_step { !leases && period < PERIODS && peer.phase == idle && (me.phase == idle || tokens < TOKENS) ->
		leases = true; period++; mine.alone = false; theirs.alone = false;
		if
		:: me.unaided -> me.unaided = false; grantAllBut(3)
		:: else
		fi }
	od
}

/* The lease keeps a voter that has forgotten from granting a lower token. */
inline restore(v, isCurrent) { voter[v] = vote(backup, tokenAt(v), isCurrent); sortVoters() }

#define mayRestore(v) (backup != 0 && backup <= recordAt(v))

/* A renewal from before the restore arrives after it. */
#define lateRenewal(v) (backup == recordAt(v) && !currentAt(v))

init {
	d_step {
		for (i : 0 .. 1) { node[i].state = upToDate; disk[i].complete = true; disk[i].stamp = 4 };
		node[0].phase = ready; node[0].token = 1; node[0].saved = true;
		node[0].last = record(1, 0, BOTH, 0, (REVERTING -> 4 : 0));
		newestSaved = node[0].last;
		for (i : 0 .. 2) { voter[i] = vote(node[0].last, 1, 1) }
	};
	atomic { run replica(0); run replica(1) };
end:
	do
	:: d_step { cut() }
	/* Both lose power, so neither sees the other go. */
	:: d_step { FAILING && connected -> node[0].state = detached; node[1].state = detached; cut() }
	:: d_step { !CLOSING && period < PERIODS -> period++; disk[0].alone = false; disk[1].alone = false }
	:: d_step { FORGETTING && backup == 0 -> backup = recordAt(2) }
	:: d_step { mayRestore(0) -> restore(0, 0) }
	:: d_step { mayRestore(1) -> restore(1, 0) }
	:: d_step { mayRestore(2) -> restore(2, 0) }
	:: d_step { lateRenewal(0) -> restore(0, !keeps(ERA_IS_ECHOED)) }
	:: d_step { lateRenewal(1) -> restore(1, !keeps(ERA_IS_ECHOED)) }
	od
}
