package controller

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/controller/plan"
	"github.com/incumbent-ha/incumbent/controller/records"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file asks the candidates about a policy's writable places, for the planner to judge.

const (
	// pullLimit is how long an apply waits for one candidate to have an image. The API's own limit is 10 minutes.
	pullLimit = 8 * time.Minute
	// pullPoll is the least time between questions about an image that is on its way.
	pullPoll = 100 * time.Millisecond
	// resurveyEvery is how often stored policies that nobody could tell about are tried again.
	resurveyEvery = time.Second
)

// surveyPlaces fills in the Survey of a draft whose images are pinned.
func (a *applier) surveyPlaces(ctx context.Context, pins *pinner, d *draft) error {
	byImage := map[string][]string{}
	for _, image := range d.Policy.Images() {
		paths, err := pins.volumesOf(ctx, d, image)
		if err != nil {
			return err
		}
		if len(paths) > 0 {
			byImage[image] = paths
		}
	}
	if len(byImage) > 0 {
		d.Survey.ImageVolumes = byImage
	}
	var sources []api.Place
	err := a.store.withPlanner(func(p *plan.Planner) error {
		sources = p.Sources(&d.Policy, byImage)
		return nil
	})
	if err != nil {
		return err
	}
	d.Survey.Found = map[lease.NodeID]map[string]cluster.Finding{}
	answers := askAll(ctx, d.ask, func(ctx context.Context, node lease.NodeID) (map[string]cluster.Finding, error) {
		found := map[string]cluster.Finding{}
		for _, place := range sources {
			var err error
			if found[place.Source], err = a.mesh.Look(ctx, node, place.Kind, place.Source); err != nil {
				return nil, err
			}
		}
		return found, nil
	})
	for _, said := range answers {
		if said.err == nil {
			d.Survey.Found[said.node.ID] = said.value
		}
	}
	if len(d.Survey.Found) == 0 {
		return api.Errorf(api.CodeNodeUnreachable, "policy %s: no candidate can say what data it has (%s)", d.Policy.Name, causes(answers)).
			WithRemedy("see `incumbent nodes`; one of them must be up, with this release and its runtime")
	}
	return nil
}

// volumesOf returns the VOLUME paths of a pinned image.
func (p *pinner) volumesOf(ctx context.Context, d *draft, image string) ([]string, error) {
	pin := d.Pins[image]
	if was := d.previous; was != nil && was.Data.Surveyed && was.Pins[image] == pin {
		return was.Data.ImageVolumes[image], nil
	}
	q := d.question(image)
	q.Pin = pin
	paths, err := once(&p.pulled, q, func() ([]string, error) { return p.pull(ctx, d.ask, q) })
	if _, given := d.given.Pins[image]; err != nil && given {
		return nil, api.Errorf(api.CodeImageUnresolved, "policy %s: no candidate can get image %s as it is pinned, %s (%v)", d.Policy.Name, image, pin.Name(image), err).
			WithRemedy("load or pull that on one candidate; or apply a file that has no entry for it in `pins`, to take what the name means now")
	} else if err != nil {
		return nil, api.Errorf(api.CodeImageUnresolved, "policy %s: no candidate can read image %s, to see where it keeps data (%v)", d.Policy.Name, image, err).
			WithRemedy("check that a candidate can pull it or has it loaded, and runs this release; a pull that is under way goes on, so apply again")
	}
	return paths, nil
}

// pull has the first candidate fetch an image, and one more join in with each round that brings no answer.
func (p *pinner) pull(ctx context.Context, nodes []cluster.Member, q question) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, pullLimit)
	defer cancel()
	var failed []answer[cluster.ImageVolumes]
	for nodes, width := slices.Clone(nodes), 1; len(nodes) > 0; {
		for _, a := range askAll(ctx, nodes[:min(width, len(nodes))], func(ctx context.Context, node lease.NodeID) (cluster.ImageVolumes, error) {
			return p.mesh.ImageVolumes(ctx, node, q.ImageQuery)
		}) {
			switch {
			case a.err != nil:
				failed, nodes = append(failed, a), slices.DeleteFunc(nodes, func(m cluster.Member) bool { return m.ID == a.node.ID })
			case a.value.Done:
				return a.value.Paths, nil
			}
		}
		if width++; !loops.Sleep(ctx, pullPoll) {
			return nil, fmt.Errorf("it has not arrived within %v", api.Duration(pullLimit))
		}
	}
	return nil, fmt.Errorf("%s", causes(failed))
}

// surveyLoop completes the places of the policies that a manifest of format 1 brought.
func (a *applier) surveyLoop(ctx context.Context) {
	for loops.SleepUntilNext(ctx, resurveyEvery) {
		a.surveyStored(ctx, func(string) bool { return true })
	}
}

// surveyStored leaves a policy unsurveyed if no candidate can tell about it yet.
func (a *applier) surveyStored(ctx context.Context, wanted func(policy string) bool) {
	var drafts []*draft
	// The step loop logs why there is no planner.
	_ = a.store.withPlanner(func(p *plan.Planner) error {
		for _, spec := range p.Unsurveyed() {
			d := &draft{Spec: spec}
			for _, m := range a.store.current().roster.Members {
				if node := a.store.contacts.nodes[m.ID]; m.MayRun(&spec.Policy) && node.answering() && slices.Contains(node.report.Features, cluster.FeatureData) {
					d.ask = append(d.ask, m)
				}
			}
			if len(d.ask) > 0 && wanted(spec.Policy.Name) {
				drafts = append(drafts, d)
			}
		}
		return a.store.view(func(tx *records.Tx) { readPasswords(tx, drafts) })
	})
	pins := &pinner{mesh: a.mesh}
	var group errgroup.Group
	group.SetLimit(maxAsking)
	for _, d := range drafts {
		group.Go(func() error {
			if err := a.surveyPlaces(ctx, pins, d); err != nil {
				return err
			}
			return a.store.change(func(t *txn) error {
				t.planner.Surveyed(t.now, d.Spec)
				return nil
			})
		})
	}
	if err := group.Wait(); err != nil {
		a.store.log.Debug("cannot survey a stored policy yet", "error", err)
	}
}

func readPasswords(tx *records.Tx, drafts []*draft) {
	for _, d := range drafts {
		if r := d.Policy.Registry; r != nil {
			value, _ := secretValue(tx, cluster.SecretRef{Name: r.PasswordSecret, Version: d.SecretVersions[r.PasswordSecret]})
			d.password = string(value)
		}
	}
}
