package ingress

import (
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/incumbent-ha/incumbent/traffic/link"
)

const (
	// spellLasts is how long a route must refuse nobody before its problem ends.
	spellLasts = time.Minute
	// explainEvery keeps a spell's message steady, and a flood of refusals cheap.
	explainEvery = 10 * time.Second
)

// refusals remembers which routes have lately turned clients away at a limit.
type refusals struct {
	host *link.Host

	mu     sync.Mutex
	count  uint64
	spells map[socket]*spell
}

// spell is a run of refusals on one route.
type spell struct {
	Problem
	explained, last time.Time
}

func (s *spell) over() bool { return time.Since(s.last) >= spellLasts }

// note records why a client was not served, if that was a limit.
func (rs *refusals) note(r *Route, err error) {
	why, ok := errors.AsType[*link.Refusal](err)
	if !ok {
		return
	}
	rs.mu.Lock()
	defer rs.mu.Unlock()
	rs.count++
	now, s := time.Now(), rs.spells[r.socket()]
	begins := s == nil || s.over()
	if begins {
		s = &spell{Problem: Problem{Policy: r.Policy, Since: now}}
		rs.spells[r.socket()] = s
	}
	if s.last = now; now.Sub(s.explained) >= explainEvery {
		s.Err, s.explained = rs.explain(r, why), now
	}
	if begins {
		go rs.host.Log.Warn("a route refuses clients", "error", s.Err) // A slow log must not hold up the listener.
	}
}

func (rs *refusals) explain(r *Route, why *link.Refusal) error {
	node, _ := rs.host.Roster().ByID(why.Node)
	cure := "raise the limit"
	switch greedy := why.Shares.Greedy(); {
	case greedy.Client != "":
		cure = fmt.Sprintf("client %s has the most, on %s; stop that client, or %s", greedy.Client, greedy.Route, cure)
	case greedy.Route != "":
		cure = fmt.Sprintf("%s has the most; %s", greedy.Route, cure)
	}
	return fmt.Errorf("%s refuses clients, since %s's %w; %s", r.socket(), node.Name, why, cure)
}

// forget drops the spells that are over, and those of routes that are gone.
func (rs *refusals) forget(wanted map[socket]bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	maps.DeleteFunc(rs.spells, func(at socket, s *spell) bool { return !wanted[at] || s.over() })
}

func (rs *refusals) problems() (found []Problem) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, s := range rs.spells {
		found = append(found, s.Problem)
	}
	return found
}

func (rs *refusals) total() uint64 {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.count
}
