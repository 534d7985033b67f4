package lab

import (
	"fmt"
	"io"
	"math/rand/v2"
	"time"
)

const (
	delayPort = "delay"
	// maxDelayed bounds the frames in the line. More are dropped.
	maxDelayed = 4096
)

// DelayLine holds each frame that a Fault's Delay picks for a random time from
// least to most, which also reorders them. It runs in this process, since a
// kernel may lack netem. End the faults before closing it.
func (l *Lab) DelayLine(least, most time.Duration) (io.Closer, error) {
	if err := l.Impair(); err != nil { // for the rule that keeps floods out of the line
		return nil, err
	}
	// Frames come back with their senders' addresses, which must not move to this port.
	tap, err := l.addTap(delayPort, false)
	if err != nil {
		return nil, fmt.Errorf("make the delay line: %w", err)
	}
	go func() {
		waiting := make(chan struct{}, maxDelayed)
		for {
			frame := make([]byte, 2048)
			n, err := tap.Read(frame)
			if err != nil {
				return
			}
			select {
			case waiting <- struct{}{}:
				time.AfterFunc(least+rand.N(most-least+1), func() {
					_, _ = tap.Write(frame[:n]) // lost, like any frame
					<-waiting
				})
			default:
			}
		}
	}()
	return tap, nil
}
