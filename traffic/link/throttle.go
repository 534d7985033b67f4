package link

import "time"

// queuedFor is how much longer than a path's quickest a handshake may take
// before the peer counts as overloaded. It is well inside answerWithin.
const queuedFor = 500 * time.Millisecond

// throttle says how many handshakes a path may have under way. A slow peer that
// shares its processor among maxDials finishes none in time, and the dials that
// replace them keep it so.
type throttle struct {
	held     int // back from maxDials
	quickest time.Duration
}

func (t *throttle) limit() int { return maxDials - t.held }

// note takes in a handshake's outcome. A quick refusal says nothing about load.
func (t *throttle) note(took time.Duration, succeeded bool) {
	if succeeded && (t.quickest == 0 || took < t.quickest) {
		t.quickest = took
	}
	switch {
	case took > t.quickest+queuedFor:
		t.held = maxDials - max(minSpares, t.limit()/2)
	case succeeded:
		t.held = max(0, t.held-1)
	}
}
