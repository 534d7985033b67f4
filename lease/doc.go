// Package lease is the majority lease that decides which node runs a slot.
//
// A [Node] turns events and the time into [Effects]. It does no I/O, reads no
// clock, starts no goroutine and uses no global randomness, so the daemon and
// the simulator drive the very same code. The transcripts in testdata show the
// protocol message by message.
//
// Two copies are kept apart by two rules: vote.admits says what a voter grants,
// and claim.counts says which grants put a holder's deadline off.
package lease
