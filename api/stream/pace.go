package stream

import "time"

const (
	// MaxFlying is the most frames that a [Pace] lets a sender have in flight.
	MaxFlying = 128
	// maxQueue is how long a sender may keep other packets waiting on a slow network.
	maxQueue = 25 * time.Millisecond
)

// Pace keeps a sender from filling the queue of a slow network, in which heartbeats would wait
// behind it. TCP alone sends until a queue overflows. This sends less as soon as one grows.
type Pace struct {
	// flying has the time at which each frame was sent that has not been taken.
	flying []time.Time
	// extra is how many frames may fly besides the first.
	extra int
	// quickest is the path's round trip with no queue.
	quickest time.Duration
}

// Open reports whether another frame may be sent.
func (p *Pace) Open() bool { return len(p.flying) <= p.extra }

// Idle reports whether every frame has been taken.
func (p *Pace) Idle() bool { return len(p.flying) == 0 }

// Sent notes a frame.
func (p *Pace) Sent(now time.Time) { p.flying = append(p.flying, now) }

// Taken notes that the receiver has taken the oldest frame.
func (p *Pace) Taken(now time.Time) {
	if p.Idle() {
		return
	}
	took := now.Sub(p.flying[0])
	if p.flying = p.flying[1:]; p.quickest == 0 || took < p.quickest {
		p.quickest = took
	}
	if took > p.quickest+maxQueue {
		p.extra = max(p.extra-1, 0)
	} else {
		p.extra = min(p.extra+1, MaxFlying-1)
	}
}
