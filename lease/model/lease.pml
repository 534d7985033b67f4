/*
 * One slot's lease: claim, give back, renew, raise, release, voter restart,
 * and a voter that comes back with an old copy of its state.
 * The names in brackets are the functions of package lease that a step stands for.
 *
 * The network. A message that was ever sent can be delivered at any time, any
 * number of times, or never. So there are no channels: what has been sent
 * follows from each holding's state. A probe only suggests a ballot, so a
 * holding picks any.
 *
 * Time. All that the timings give is an order: a voter's hold, counted from
 * receipt, ends after every deadline that its grants support, counted from
 * sending. A holding that has lapsed is not made to notice, which covers a
 * holder whose clock stood still. Only where a voter forgets does it notice:
 * the two faults together are an exception to the promise.
 */

/* Holding 1 is node A's, 2 is node B's, and 3 is A's next. */
#ifndef HOLDINGS
#define HOLDINGS 3
#endif
#define node(h) ((h) % 2)
#define NOBODY 0

#ifndef TOP
#define TOP 3 /* the highest ballot */
#endif
#ifndef RESTARTING
#define RESTARTING 1 /* so many voters save late and restart; the others save at once */
#endif
#ifndef FORGETTING
#define FORGETTING 0 /* so many voters go back to an old state, once each */
#endif
#ifndef RAISING
#define RAISING 2 /* so many holdings may raise */
#endif

/* -DBREAK=RULE leaves one rule out. */
#ifndef BREAK
#define BREAK 0
#endif
#define keeps(rule) (BREAK != (rule))
#define WAIT_FOR_HOLD               1
#define HIGHER_BALLOT               2
#define DEADLINE_FROM_SEND          3
#define SAVE_BEFORE_ANSWER          4
#define HOLD_AFTER_RESTART          5
#define GIVE_BACK_FOR_GOOD          6
#define STOP_BEFORE_RELEASE         7
#define RELEASE_ONLY_ITS_OWN        8
#define OLDER_CLAIMS_VOID           9
#define RAISE_BY_MAJORITY           10
#define RAISE_ONLY_UNBROKEN         11
#define ONLY_WINNERS_OUTDATE        12
#define CLAIMS_WAIT_IN_QUARANTINE   13
#define RENEWALS_WAIT_IN_QUARANTINE 14
#define QUARANTINE_OUTLIVES_RESTART 15
#define ABOVE_WHAT_IS_RECALLED      16

/* -DCHECK=PROPERTY checks that one alone, so that each is shown able to fail. */
#ifndef CHECK
#define CHECK 0
#endif
#define checks(property) (CHECK == 0 || CHECK == (property))
#define ONE_COPY    1
#define TOKENS_RISE 2

#define unborn   0
#define claiming 1
#define running  2
#define over     3

typedef Holding {
	unsigned phase : 2;
	unsigned token : 3;
	unsigned raise : 3;   /* the ballot that it has asked to rise to */
	bool won;             /* it has sent renewals */
	bool raised;          /* it renews with that ballot */
	bool parted;          /* it has sent its give-back or release */
	unsigned granted : 3; /* one bit for each voter whose grant supports a deadline still to come */
	unsigned took : 3;    /* one bit for each voter that has reported the raise saved */
}

typedef Grant {
	unsigned holding : 2;
	unsigned ballot : 3;
	bool ended;
}

typedef Voter {
	Grant grant;
	Grant disk;
	bool saved; /* the disk has had this holding since the voter last took it up */
	bool held;
	bool forgot;
	bool claimsWait;   /* it is in quarantine, and a forgotten hold may be running */
	bool renewalsWait; /* a forgotten claim may be under way too */
	unsigned floor : 3;
}

Holding holding[4];
Voter voter[3];
byte newest; /* the highest token that has won */

#define H holding[h]
#define V voter[v]
#define max(a, b) ((a) > (b) -> (a) : (b))
#define majority(bits) (((bits) & ((bits) - 1)) != 0)
#define serves(h) (holding[h].phase == running && majority(holding[h].granted))
#define lazy (v < RESTARTING)

/* [Node.save, Node.Saved] A write that fails is one that has not happened yet. */
inline save(v) {
	V.saved = true;
	if
	:: lazy -> V.disk.holding = V.grant.holding; V.disk.ballot = V.grant.ballot; V.disk.ended = V.grant.ended
	:: else
	fi
}

inline saveUnlessLazy(v) {
	if
	:: !lazy -> save(v)
	:: else
	fi
}

/* [vote.admits] */
#define sameNode (V.grant.holding != NOBODY && node(V.grant.holding) == node(h))
#define admits(b) (V.grant.holding == h -> !V.grant.ended : \
	((b) > V.grant.ballot || !keeps(HIGHER_BALLOT)) && \
	(sameNode -> h > V.grant.holding || !keeps(OLDER_CLAIMS_VOID) : !V.held || !keeps(WAIT_FOR_HOLD)))

/* [Node.mayGrantClaim, Node.mayRenew] What a holding that has won sends may be a renewal. */
#define mayGrantClaim ((!V.claimsWait || !keeps(CLAIMS_WAIT_IN_QUARANTINE)) && H.token > V.floor)
#define mayRenew (H.won && (!V.renewalsWait || !keeps(RENEWALS_WAIT_IN_QUARANTINE)))
#define lapsed (FORGETTING && H.phase == running && !majority(H.granted))

/* [vote.accept, Node.answer, Node.onGrant] The answer that follows a save is
 * modelled as the answer to a duplicate of the request. */
inline accept(h, v, asked, higher) {
	if
	:: V.grant.holding != h -> V.grant.holding = h; V.grant.ballot = asked; V.grant.ended = false; V.saved = false
	:: else -> V.grant.ballot = max(V.grant.ballot, max(asked, higher))
	fi;
	V.held = true;
	saveUnlessLazy(v);
	if
	:: H.phase != over && !lapsed && (V.saved || !keeps(SAVE_BEFORE_ANSWER)) ->
		H.granted = H.granted | 1 << v;
		if
		:: H.raise && !H.raised && (lazy -> V.disk.ballot : V.grant.ballot) >= H.raise -> H.took = H.took | 1 << v
		:: else
		fi
	:: else
	fi
}

/* [Node.onRelease] */
inline release(h, v, named) {
	V.grant.ballot = max(V.grant.ballot, named);
	if
	:: V.grant.holding == h || sameNode && !keeps(RELEASE_ONLY_ITS_OWN) -> V.grant.ended = true; V.held = false
	:: else
	fi;
	saveUnlessLazy(v)
}

/* [vote.outdatedBy] A renewal proves that every lower token is over. The refusal
 * or grant that follows is modelled as the answer to a duplicate. */
#define outdates (V.held && holding[V.grant.holding].token < H.token && \
	(H.won || H.phase != unborn && !keeps(ONLY_WINNERS_OUTDATE)))

/* Everything that holding h has sent to voter v. */
inline deliver(h, v) {
	if
	:: d_step { H.phase != unborn && (mayGrantClaim || mayRenew) && admits(H.token) -> accept(h, v, H.token, 0) }
	:: d_step { H.raise && mayRenew && admits(H.token) -> accept(h, v, H.token, H.raise) }
	:: d_step { (H.raised || H.raise && !keeps(RAISE_ONLY_UNBROKEN)) && mayRenew && admits(H.raise) -> accept(h, v, H.raise, 0) }
	:: d_step { outdates -> V.grant.ended = true; V.held = false; saveUnlessLazy(v) }
	:: d_step { H.parted -> release(h, v, H.token) }
	:: d_step { H.parted && H.raised -> release(h, v, H.raise) }
	fi
}

inline outlast(h, v) { H.granted = H.granted & ~(1 << v) }

/* [Quarantine, Node.onReminder] The voter goes back to a time when it had granted h, or
 * nobody. Some member in reach remembers each token. */
inline forget(v, h) {
	d_step {
		v < FORGETTING && !V.forgot && (h == NOBODY || H.phase != unborn && H.token <= V.grant.ballot) ->
		V.grant.holding = h; V.grant.ballot = H.token; V.grant.ended = false; V.held = h != NOBODY;
		save(v);
		V.forgot = true; V.claimsWait = true; V.renewalsWait = true;
		V.floor = (keeps(ABOVE_WHAT_IS_RECALLED) -> max(holding[1].token, max(holding[2].token, holding[3].token)) : 0)
	}
}

inline outlastIf(due, h, v) {
	if
	:: due -> outlast(h, v)
	:: else
	fi
}

/* [Node.mayRenew] A claim gives up sooner than a hold runs out. */
#define givenUp(h) (holding[h].phase == claiming)
/* [Node.claimWait] Only a hold that the voter knows of may have begun since. */
#define forgotten(h) (!V.held || V.grant.holding != h)

inline host(v) {
	if
	:: d_step { /* A hold runs out. */
		V.held -> V.held = false;
		if
		:: keeps(DEADLINE_FROM_SEND) -> outlast(1, v); outlast(2, v); outlast(3, v)
		:: else
		fi
	}
	:: d_step { lazy && V.grant.ballot -> save(v) }
#if FORGETTING
	:: forget(v, NOBODY) :: forget(v, 1) :: forget(v, 2)
	:: d_step {
		V.renewalsWait -> V.renewalsWait = false;
		outlastIf(givenUp(1), 1, v); outlastIf(givenUp(2), 2, v); outlastIf(givenUp(3), 3, v)
	}
	:: d_step {
		V.claimsWait && !V.renewalsWait -> V.claimsWait = false;
		outlastIf(forgotten(1), 1, v); outlastIf(forgotten(2), 2, v); outlastIf(forgotten(3), 3, v)
	}
	:: d_step { V.claimsWait && !keeps(QUARANTINE_OUTLIVES_RESTART) -> V.claimsWait = false; V.renewalsWait = false }
#endif
	:: d_step { /* [New] */
		lazy -> V.grant.holding = V.disk.holding; V.grant.ballot = V.disk.ballot; V.grant.ended = V.disk.ended;
		V.saved = V.grant.holding != NOBODY;
		V.held = V.saved && !V.grant.ended && keeps(HOLD_AFTER_RESTART)
	}
	fi
}

/* [newClaim] A node claims again only once its last copy is gone. */
#define claim(b) d_step { H.phase == unborn && b <= TOP && (h < 3 || holding[1].phase == over) -> H.phase = claiming; H.token = b }
/* [Node.onRefusedRenewal] */
#define raiseTo(b) d_step { H.phase == running && h <= RAISING && !H.raise && b > H.token && b <= TOP -> H.raise = b }

inline candidate(h) {
	if
	:: claim(1) :: claim(2) :: claim(3) :: claim(4)
	:: d_step { /* [policy.win] */
		H.phase == claiming && majority(H.granted) ->
		assert(!checks(TOKENS_RISE) || H.token > newest);
		newest = H.token; H.phase = running; H.won = true
	}
	:: raiseTo(2) :: raiseTo(3) :: raiseTo(4)
	:: d_step { /* [Node.onGrant] */
		H.phase == running && !H.raised && (majority(H.took) || H.took && !keeps(RAISE_BY_MAJORITY)) ->
		H.raised = true; H.took = 0
	}
	:: d_step { /* [Node.giveBack, Node.Release]; [Node.Abandon] is a release that is lost. */
		H.phase == claiming || H.phase == running -> H.phase = over; H.parted = true; H.granted = 0; H.took = 0
	}
	:: d_step { H.phase == claiming && !keeps(GIVE_BACK_FOR_GOOD) -> H.parted = true }
	:: d_step { H.phase == running && !keeps(STOP_BEFORE_RELEASE) -> H.parted = true }
	fi
}

#define oneCopy (!checks(ONE_COPY) || serves(1) + serves(2) + serves(3) <= 1)
#define current(h) (!checks(TOKENS_RISE) || !serves(h) || holding[h].token == newest)

/* -DFIND=STATE fails where that state is reached, to show that the model is not stuck short of it. */
#ifndef FIND
#define FIND false
#endif
#define TAKEOVER (serves(2) && holding[1].phase == running)
#define WON_BACK (serves(1) && holding[2].phase == claiming && holding[1].raised && \
	voter[0].disk.holding == 2 && voter[0].grant.holding == 1)
#define AFTER_QUARANTINE (serves(2) && holding[1].phase == running && voter[0].floor && holding[2].granted == 3)
#define RETURN (serves(3) && holding[2].phase == running)

#define holdingSteps(h) if :: candidate(h) :: deliver(h, 0) :: deliver(h, 1) :: deliver(h, 2) fi

/* One process takes every step, which keeps a state small. */
active proctype World() {
end:	do
	:: holdingSteps(1)
	:: holdingSteps(2)
#if HOLDINGS > 2
	:: holdingSteps(3)
#endif
	:: host(0) :: host(1) :: host(2)
	:: d_step {
		!oneCopy || !current(1) || !current(2) || !current(3) || FIND ->
		assert(oneCopy);
		assert(current(1) && current(2) && current(3));
		assert(!FIND)
	}
	od
}
