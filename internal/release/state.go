// Package release owns the releases that `incumbent upgrade` puts on a host:
// their archives, the folder that keeps them, and which of them runs. The
// packaged programs are never changed. They pass control on, and take it back
// from a release that does not start. It talks to no other host.
package release

import (
	"cmp"
	"fmt"

	"github.com/incumbent-ha/incumbent/api"
)

// The programs of a release.
const (
	Command  = "incumbent"
	Daemon   = "incumbentd"
	Watchdog = "incumbent-watchdog"
)

// crashLimit is how often a release on trial may die after it has come up.
const crashLimit = 3

// State says which release runs. An empty version means the packaged programs.
// The oldest package in use reads and writes it, so fields are only ever added.
type State struct {
	Version int `json:"version"`
	// Packaged is the version of the packaged programs, and BinDir their folder.
	Packaged string `json:"packaged"`
	BinDir   string `json:"binDir"`
	Current  string `json:"current,omitempty"`
	Previous string `json:"previous,omitempty"`
	// Watchdog follows Current once that release's watchdog is seen to work.
	Watchdog string `json:"watchdog,omitempty"`
	Trial    *Trial `json:"trial,omitempty"`
	// Failed is the latest roll whose release was rolled back here.
	Failed uint64 `json:"failed,string,omitempty"`
	Why    string `json:"why,omitempty"`
}

// Trial lasts from a change of release until the new one has run for a while.
type Trial struct {
	Roll uint64 `json:"roll,string"`
	// Starts counts starts since the last clean exit.
	Starts int `json:"starts,omitempty"`
	// Up is set by the new daemon once it works.
	Up bool `json:"up,omitempty"`
	// Problems are those that the node had before, which are not the release's fault.
	Problems []api.Code `json:"problems,omitempty"`
}

// Unproven reports whether the current release has yet to come up.
func (s State) Unproven() bool { return s.Trial != nil && !s.Trial.Up }

// Name is the version that one of the state's releases has.
func (s State) Name(release string) string { return cmp.Or(release, s.Packaged) }

// Start is the state after the packaged daemon of the given version has been started.
func (s State) Start(packaged string) State {
	switch t := s.Trial; {
	case s.Packaged != packaged:
		// Whoever installed another package wants to run it.
		return State{Packaged: packaged}
	case t == nil:
		return s
	case !t.Up && t.Starts > 0:
		return s.RollBack("it exited or hung before it was at work")
	case t.Starts >= crashLimit:
		return s.RollBack(fmt.Sprintf("it died %d times, each soon after its start", crashLimit))
	default:
		next := *t
		next.Starts++
		s.Trial = &next
		return s
	}
}

// RollBack returns to the release before.
func (s State) RollBack(why string) State {
	if s.Trial != nil {
		s.Failed = s.Trial.Roll
	}
	s.Why = fmt.Sprintf("%s was rolled back to %s: %s", s.Name(s.Current), s.Name(s.Previous), why)
	s.Current, s.Trial = s.Previous, nil
	return s
}
