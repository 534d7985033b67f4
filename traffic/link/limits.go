package link

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/internal/config"
)

const (
	// pingEvery paces the pings on paths and sessions, which also keep NATs open.
	pingEvery = time.Second
	// answerWithin is the wait for a pong or for the answer to an open. It
	// covers three retransmissions, and leaves time to try another replica.
	answerWithin = 2 * time.Second
	// copyWithin is the wait for the copy to accept. It is well inside
	// answerWithin, so that a slow copy is not taken for a dead path.
	copyWithin = 1200 * time.Millisecond
	// dialWithin covers the round trips of a relayed handshake.
	dialWithin = 3 * time.Second
	// sessionSilence ends a session with a relay.
	sessionSilence = 3500 * time.Millisecond
	// spareSilence ends a spare that its ingress has forgotten.
	spareSilence = 2 * time.Minute
	// A failed dial is tried again after redialMin, doubling up to redialMax.
	redialMin, redialMax = 25 * time.Millisecond, 800 * time.Millisecond
	// A link that failed takes one trial connection after trialMin, doubling up to trialMax.
	trialMin, trialMax = 25 * time.Millisecond, 400 * time.Millisecond
	// shunFor is how long a path that failed ranks last.
	shunFor = 5 * time.Second

	// fetchSilence ends a fetch whose source has died or is frozen. One that lives speaks each pingEvery.
	fetchSilence = 5 * time.Second
	// fetchChunk is the most that one frame of a fetch has.
	fetchChunk = recordSize - headerSize

	// A path keeps minSpares when idle, and up to maxSpares under load.
	minSpares, maxSpares = 2, 64
	// maxDials bounds a path's handshakes, and so the work that a burst of
	// clients can put in front of the lease loop.
	maxDials = 32
	// maxAccepted bounds the spares that a node keeps for others.
	maxAccepted = 1024
	// maxRegistered bounds the links that one node registers on a relay.
	maxRegistered = 4096
	// maxParty bounds the names of a route and a client.
	maxParty = 512
	// reservedFiles are the descriptors kept for the rest of the daemon.
	reservedFiles = 1024
)

// affordable lowers Connections until traffic cannot use up the daemon's
// descriptors: a daemon with none left could save no grant.
func affordable(l config.Limits, files int) config.Limits {
	spare := max(files/4, files-reservedFiles-2*maxAccepted-l.Handshakes)
	l.Connections = min(l.Connections, spare/2)
	return l
}

var errSpares = errors.New("the node has too many spares")

// budget counts things of which there may be only so many, whoever has them.
type budget struct {
	limit int64
	used  atomic.Int64
}

// take takes one, if there is one left.
func (b *budget) take() bool {
	if b.used.Add(1) > b.limit {
		b.give()
		return false
	}
	return true
}

func (b *budget) give() { b.used.Add(-1) }
