package lease

import "time"

// Time is a reading of one host's clock, in nanoseconds. Readings from two
// hosts, or from two boots of one host, are never compared.
type Time int64

// Forever is later than every reading.
const Forever Time = 1<<63 - 1

// Add returns the time d after t.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Sub returns the time from u to t.
func (t Time) Sub(u Time) time.Duration { return time.Duration(t - u) }

// Now is one moment on the two clocks that the protocol uses. Each errs in the
// safe direction for its side.
type Now struct {
	// Boot is CLOCK_BOOTTIME. It counts suspend, so a holder's deadline is never late.
	Boot Time
	// Raw is CLOCK_MONOTONIC_RAW. It is never slewed and stands still in
	// suspend, so a voter's hold is never short.
	Raw Time
}

// Timing is the pace of one policy's leases.
type Timing struct {
	Renew  time.Duration `json:"renew"`  // between rounds
	Term   time.Duration `json:"term"`   // from a won round's sending to SIGTERM
	Grace  time.Duration `json:"grace"`  // from SIGTERM to the deadline
	Margin time.Duration `json:"margin"` // for a killed copy to be gone
}

// Span is the time from the sending of a won round to the holder's deadline.
func (t Timing) Span() time.Duration { return t.Term + t.Grace }

// Hold is how long a voter refuses others after a grant. The 12% covers a
// holder whose clock is slewed 10% slow.
func (t Timing) Hold() time.Duration { return t.Span()*112/100 + t.Margin }

// RideOut is the longest pause that a holder survives at the given round trip.
func (t Timing) RideOut(roundTrip time.Duration) time.Duration {
	return max(0, t.Term-t.Renew-2*roundTrip)
}

// patience is how long a claim may take to win.
func (t Timing) patience() time.Duration { return t.Term / 2 }

// resend is the wait before an unanswered message is sent again.
func (t Timing) resend() time.Duration { return t.Renew / 2 }

// step is the head start of each candidate over the next. It need only cover
// one trip: a voter reserves the slot as soon as a claim arrives.
func (t Timing) step() time.Duration { return t.Renew / 2 }

// silence is how long a peer may go unheard and still be waited for.
func (t Timing) silence() time.Duration { return 4 * t.Renew }
