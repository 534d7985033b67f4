package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// pinner resolves the images of one apply, each once however many policies name it.
type pinner struct {
	mesh Mesh
	// asked and pulled are for [once].
	asked, pulled sync.Map
}

// once asks each question one time, and gives all who have it that answer.
func once[T any](asked *sync.Map, q question, ask func() (T, error)) (T, error) {
	first, _ := asked.LoadOrStore(q, sync.OnceValues(ask))
	return first.(func() (T, error))()
}

type question struct {
	image, nodes string
	login        cluster.Login
	pin          cluster.Pin
}

func (d *draft) question(image string) question {
	q := question{image: image}
	if r := d.Policy.RegistryFor(image); r != nil {
		q.login = cluster.Login{Username: r.Username, Password: d.password}
	}
	for _, m := range d.ask {
		q.nodes += m.Name + " "
	}
	return q
}

func (p *pinner) resolve(ctx context.Context, nodes []cluster.Member, q question) []answer[cluster.Pin] {
	// Each answer has its own error.
	answers, _ := once(&p.asked, q, func() ([]answer[cluster.Pin], error) {
		return askAll(ctx, nodes, func(ctx context.Context, node lease.NodeID) (cluster.Pin, error) {
			return p.mesh.Resolve(ctx, node, q.image, q.login)
		}), nil
	})
	return answers
}

func (p *pinner) pin(ctx context.Context, d *draft) error {
	d.Pins = map[string]cluster.Pin{}
	for _, image := range d.Policy.Images() {
		var previous cluster.Pin
		if d.previous != nil {
			previous = d.previous.Pins[image]
		}
		answers := weighStale(p.resolve(ctx, d.ask, d.question(image)), previous)
		pin, found := choosePin(answers, previous)
		switch {
		case found:
			d.warnOfOthers(image, pin, answers)
			if previous != (cluster.Pin{}) && pin != previous {
				d.warn(api.CodeImageMoved, fmt.Sprintf("%s is no longer the image that %s runs, so this apply restarts it on the new one, %s; "+
					"to stay on the old one, write `image: %s`", image, d.Policy.Name, cmp.Or(pin.Digest, pin.ID), previous.Name(image)), []string{})
			}
		case previous != cluster.Pin{}:
			// A registry that is down should not keep the rest of a policy from changing.
			pin = previous
			d.warn(api.CodeImageUnresolved, fmt.Sprintf("image %s stays as it was pinned, since no candidate can resolve it now (%s)",
				image, causes(answers)), []string{})
		default:
			return api.Errorf(api.CodeImageUnresolved, "policy %s: no candidate can resolve image %s (%s)", d.Policy.Name, image, causes(answers)).
				WithRemedy("check its name and the policy's registry login, or load it on the candidates")
		}
		d.Pins[image] = pin
	}
	return nil
}

var errStale = errors.New("its registry did not give it")

// weighStale lets an image that was pulled earlier count only where nothing
// better is known. Otherwise a registry's outage would roll a policy back to it.
func weighStale(answers []answer[cluster.Pin], previous cluster.Pin) []answer[cluster.Pin] {
	known := previous != cluster.Pin{} || slices.ContainsFunc(answers, func(a answer[cluster.Pin]) bool { return a.err == nil && !a.value.Stale })
	answers = slices.Clone(answers)
	for i, a := range answers {
		if answers[i].value.Stale = false; a.value.Stale && known {
			answers[i].err = errStale
		}
	}
	return answers
}

// choosePin takes the image that most candidates have. A tie goes to the one in
// use, so that it changes nothing, and else to the best-ranked candidate's.
func choosePin(answers []answer[cluster.Pin], previous cluster.Pin) (best cluster.Pin, found bool) {
	votes := map[cluster.Pin]int{}
	for _, a := range answers {
		if a.err == nil {
			votes[a.value]++
		}
	}
	best = previous
	for _, a := range answers {
		if a.err == nil && votes[a.value] > votes[best] {
			best = a.value
		}
	}
	return best, votes[best] > 0
}

func (d *draft) warnOfOthers(image string, pin cluster.Pin, answers []answer[cluster.Pin]) {
	var failed, differ []string
	for _, a := range answers {
		if a.err != nil {
			failed = append(failed, a.node.Name)
		} else if a.value != pin {
			differ = append(differ, a.node.Name)
		}
	}
	if len(failed) > 0 {
		d.warn(api.CodeImageUnresolved, fmt.Sprintf("some candidates cannot resolve image %s, and cannot take over without it (%s)",
			image, causes(answers)), failed)
	}
	if len(differ) > 0 {
		d.warn(api.CodeImageDiffers, fmt.Sprintf("image %s is pinned to %s, and is another on %s; load the same image on every candidate",
			image, cmp.Or(pin.Digest, pin.ID), strings.Join(differ, ", ")), differ)
	}
}

// adopt fills in a draft from the one candidate that runs its container.
func (p *pinner) adopt(ctx context.Context, d *draft) error {
	name, container := d.Policy.Name, d.Policy.Adopt
	if was := d.previous; was != nil {
		if was.Policy.Adopt != container {
			return api.Errorf(api.CodeAdoptFailed, "policy %s exists, so adopting %s would give it a second copy", name, container).
				WithRemedy("adopt it under another name, or delete the policy first")
		}
		// The container itself is gone after its first stop.
		d.Policy.Project, d.Pins, d.Adopted = was.Policy.Project.Without(d.Policy.Secrets), was.Pins, was.Adopted
		return d.checkAdopted()
	}
	answers := askAll(ctx, d.ask, func(ctx context.Context, node lease.NodeID) (cluster.Inspection, error) {
		return p.mesh.Inspect(ctx, node, container)
	})
	found := slices.DeleteFunc(slices.Clone(answers), func(a answer[cluster.Inspection]) bool { return a.err != nil })
	switch len(found) {
	case 0:
		return api.Errorf(api.CodeAdoptFailed, "policy %s: no candidate can adopt container %s (%s)", name, container, causes(answers))
	case 1:
	default:
		return api.Errorf(api.CodeAdoptFailed, "policy %s: a container named %s runs on both %s and %s",
			name, container, found[0].node.Name, found[1].node.Name).WithRemedy("stop all but the one that is to serve")
	}
	only := found[0]
	d.Policy.Project = only.value.Project.Without(d.Policy.Secrets)
	d.Adopted = &cluster.Adoption{Node: only.node.ID, ContainerID: only.value.ID}
	if err := d.checkAdopted(); err != nil {
		return err
	}
	if obstacle := only.value.Obstacle; obstacle != "" {
		d.warn(api.CodeAdoptFailed, fmt.Sprintf("there is no failover until this is mended on %s: %s", only.node.Name, obstacle), []string{only.node.Name})
	}
	// The standbys get the image that the container runs, whatever others have under its name.
	d.ask = []cluster.Member{only.node}
	return p.pin(ctx, d)
}

// checkAdopted does the checks that had to wait for the container's settings.
func (d *draft) checkAdopted() error {
	if err := d.Policy.Validate(); err != nil {
		return api.Errorf(api.CodeInvalid, "policy %s: %v", d.Policy.Name, err)
	}
	for _, warning := range d.Policy.HurriedStops() {
		d.warn(api.CodeComposeNotice, warning, []string{})
	}
	return nil
}
