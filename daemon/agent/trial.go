package agent

import (
	"errors"
	"slices"
)

// This file is a node's part in trying a new version on data that is kept.

// ErrNothingStarted is in the error of an OpStart that is known to have run no container.
var ErrNothingStarted = errors.New("no container was started")

// starts is what a node knows of a workload's starts. The controller rolls a
// workload back only if none can have touched the data.
type starts uint8

const (
	// mayHaveStarted is also all that a new daemon knows.
	mayHaveStarted starts = iota
	neverStarted
	// firstStart is under way.
	firstStart
)

func (s starts) begun() starts {
	if s == neverStarted {
		return firstStart
	}
	return mayHaveStarted
}

// after takes in the result of an OpStart. One that was for an earlier workload changes nothing.
func (s starts) after(err error) starts {
	switch {
	case s != firstStart:
		return s
	case errors.Is(err, ErrNothingStarted):
		return neverStarted
	}
	return mayHaveStarted
}

// atHome reports whether the node has the policy's local data, if there is any. One
// that lacks it can have the slot: it took that for a volume, and then came a rollback.
func (a *Agent) atHome(p *placement) bool {
	homes := p.manifest.Data.Homes
	return len(homes) == 0 || slices.Contains(homes, a.self.Node)
}

// wonTooEarly reports whether a copy that has yet to start won its slot before the
// manifest changed its version. It must win again: only a token of the new
// generation keeps a node that has missed the change from following it with the old version.
func (p *placement) wonTooEarly() bool {
	c := p.copy
	return c.phase == waiting && c.lease.Token != 0 && c.lease.Token.Generation() < p.manifest.Lease.ClaimsFrom
}

// mayBeMigrating reports whether the copy is a new version's, on kept data, and
// has yet to be ready. To hand it over would cut its migration short.
func (p *placement) mayBeMigrating() bool {
	return p.manifest.Data.OnTrial && p.copy.workload == p.manifest.Workload && !p.copy.wasReady
}
