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
	cluster.ImageQuery
	nodes string
}

func (d *draft) question(image string) question {
	q := question{ImageQuery: cluster.QueryOf(&d.Policy, image)}
	if r := d.Policy.RegistryFor(image); r != nil {
		q.Login = cluster.Login{Username: r.Username, Password: d.password}
	}
	// A registry's image that was pinned under the name must not stay once the name is a build's.
	if was := d.previous; was != nil && (!q.Built || was.Pins[image].Digest == "") {
		q.Pin = was.Pins[image]
	}
	for _, m := range d.ask {
		q.nodes += m.Name + " "
	}
	return q
}

func (p *pinner) resolve(ctx context.Context, nodes []cluster.Member, q question) []resolved {
	// Each answer has its own error.
	answers, _ := once(&p.asked, q, func() ([]resolved, error) {
		return askAll(ctx, nodes, func(ctx context.Context, node lease.NodeID) (cluster.Resolution, error) {
			r, err := p.mesh.Resolve(ctx, node, q.ImageQuery)
			if q.Built && r.Digest != "" { // An earlier release asks the registry all the same.
				r.Pin, r.Problem = cluster.Pin{}, "it has not been built on this host"
			}
			if err == nil && r.Problem != "" {
				err = lacking(r.Problem)
			}
			return r, err
		}), nil
	})
	return answers
}

func (p *pinner) pin(ctx context.Context, d *draft) error {
	d.Pins, d.Meant = map[string]cluster.Pin{}, map[string]cluster.Meanings{}
	for _, image := range d.Policy.Images() {
		q := d.question(image)
		if d.takeGiven(image) {
			continue
		}
		n := naming{answers: p.resolve(ctx, d.ask, q), everyone: d.everyone, previous: q.Pin}
		if n.previous != (cluster.Pin{}) {
			n.meant = d.previous.Meant[image]
		}
		if n.previous.ID != "" && n.pinned() == nil {
			n.elsewhere = p.findPinned(ctx, d.others, q)
		}
		pin, found := n.choose()
		switch {
		case found:
			d.warnOfOthers(image, pin, n)
			if n.previous != (cluster.Pin{}) && pin != n.previous {
				old, where := n.shown(n.previous)
				d.warn(api.CodeImageMoved, fmt.Sprintf("%s is no longer the image that %s runs, so this apply restarts it on the new one, %s; "+
					"to stay on the old one, write `image: %s`%s", image, d.Policy.Name, n.spell(pin), old.Name(image), where), []string{})
			}
		case n.previous != cluster.Pin{}:
			// A registry that is down should not keep the rest of a policy from changing.
			pin = n.previous
			d.warn(api.CodeImageUnresolved, fmt.Sprintf("image %s stays as it was pinned, since no candidate can resolve it now (%s)",
				image, causes(n.unusable(pin))), []string{})
		case q.Built:
			return api.Errorf(api.CodeImageUnresolved, "policy %s: no candidate has the image %s, which its Compose file builds (%s)", d.Policy.Name, image, causes(n.answers)).
				WithRemedy("run `docker compose build` on one candidate, or load the image that it makes into one, and apply again")
		default:
			return api.Errorf(api.CodeImageUnresolved, "policy %s: no candidate can resolve image %s (%s)", d.Policy.Name, image, causes(n.answers)).
				WithRemedy("check its name and the policy's registry login, or load it on one candidate")
		}
		d.Pins[image] = pin
		if meant := n.meanings(pin); len(meant) > 0 {
			d.Meant[image] = meant
		}
	}
	return nil
}

// takeGiven pins an image as the file or the earlier version says, whatever its name means now.
// The survey of its volumes then shows whether a candidate can still get it.
func (d *draft) takeGiven(image string) bool {
	pin, given := d.given.Pins[image]
	if !given {
		return false
	}
	meant := d.given.Meant[image]
	if was := d.previous; was != nil && was.Pins[image] == pin {
		meant = was.Meant[image]
	}
	if d.Pins[image] = pin; len(meant) > 0 {
		d.Meant[image] = meant
	}
	return true
}

// findPinned asks runners that are no candidates, so they get no login and ask no registry.
func (p *pinner) findPinned(ctx context.Context, nodes []cluster.Member, q question) *cluster.HeldImage {
	query := cluster.ImageQuery{Name: q.Name, Platform: q.Platform, Pin: q.Pin, Built: true}
	return naming{answers: askAll(ctx, nodes, func(ctx context.Context, node lease.NodeID) (cluster.Resolution, error) {
		return p.mesh.Resolve(ctx, node, query)
	})}.pinned()
}

// shown gives a local image the id that a candidate's Docker knows it by. In the
// containerd store that is not the pin's, and differs between hosts, so where names the host.
func (n naming) shown(pin cluster.Pin) (shown cluster.Pin, where string) {
	for _, a := range n.answers {
		var id string
		switch held := a.value.Pinned; {
		case pin.ID == "":
		case isLocal(a) && a.value.ID == pin.ID:
			id = a.value.Shown
		case held != nil && pin == n.previous:
			id = held.Shown
		}
		if id != "" {
			return cluster.Pin{ID: id}, " (its id on " + a.node.Name + ")"
		}
	}
	return pin, ""
}

// spell is a pin as a user can look it up.
func (n naming) spell(pin cluster.Pin) string {
	pin, where := n.shown(pin)
	return cmp.Or(pin.Digest, pin.ID) + where
}

// unusable gives an error to each answer that does not lead to the pin.
func (n naming) unusable(pin cluster.Pin) []resolved {
	answers := slices.Clone(n.answers)
	for i, a := range answers {
		switch {
		case a.err != nil:
		case a.value.Stale && (pinOf(a) != pin || pin == n.previous):
			answers[i].err = errors.New("its registry did not give it")
		case pinOf(a) != pin:
			answers[i].err = errors.New("the name means another image there")
		}
	}
	return answers
}

func (d *draft) warnOfOthers(image string, pin cluster.Pin, n naming) {
	var same, differ, byHand []string
	var failed []resolved
	local := pin.ID != "" || (pin == n.previous && n.wasLocal())
	for i, a := range n.unusable(pin) {
		switch said := n.answers[i]; {
		case a.err == nil || (pin == n.previous && n.meansPinned(said)):
			same = append(same, a.node.Name)
		case local && said.value.ByHand && pin != n.previous:
			byHand = append(byHand, a.node.Name)
		case isLocal(said) || (local && said.value.Pulled) || (!local && said.err == nil && !said.value.Stale):
			differ = append(differ, a.node.Name)
		case !local || !said.heard(): // One that only lacks a local image is sent it.
			failed = append(failed, a)
		}
	}
	if len(failed) > 0 {
		var names []string
		for _, a := range failed {
			names = append(names, a.node.Name)
		}
		d.warn(api.CodeImageUnresolved, fmt.Sprintf("some candidates cannot resolve image %s, and cannot take over without it (%s)", image, causes(failed)), names)
	}
	if len(byHand) > 0 {
		d.warn(api.CodeImageUnresolved, fmt.Sprintf("the release on %s fetches no local image, and cannot take over without %s; upgrade it, or load the image there from `docker save %s`",
			strings.Join(byHand, ", "), image, image), byHand)
	}
	if len(differ) > 0 {
		as := ""
		if len(same) > 0 {
			as = ", as on " + strings.Join(same, ", ")
		}
		d.warn(api.CodeImageDiffers, fmt.Sprintf("every candidate runs %s as %s%s. On %s that name is another image; to run that one, write its id as the image",
			image, n.spell(pin), as, strings.Join(differ, ", ")), differ)
	} else if local && len(same) == 0 {
		d.warn(api.CodeImageUnresolved, fmt.Sprintf("image %s stays the local image %s, though no candidate that answers has it under that name; "+
			"to run a registry's image instead, pull it on one candidate and apply again", image, n.spell(pin)), []string{})
	}
}

// adopt fills in a draft from the one candidate that runs its container.
func (p *pinner) adopt(ctx context.Context, d *draft) error {
	name, container := d.Policy.Name, d.Policy.Adopt
	if d.Policy.Project != nil {
		return p.adoptAsGiven(ctx, d)
	}
	if was := d.previous; was != nil {
		if was.Policy.Adopt != container {
			return api.Errorf(api.CodeAdoptFailed, "policy %s exists, so adopting %s would give it a second copy", name, container).
				WithRemedy("adopt it under another name, or delete the policy first")
		}
		// The container itself is gone after its first stop.
		d.Policy.Project, d.Pins, d.Meant, d.Adopted = was.Policy.Project.Without(d.Policy.Secrets), was.Pins, was.Meant, was.Adopted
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

// adoptAsGiven takes a container's settings from the file that `get` printed, since the container is gone after its first stop.
func (p *pinner) adoptAsGiven(ctx context.Context, d *draft) error {
	container := d.Policy.Adopt
	if was := d.previous; was != nil && was.Policy.Adopt == container {
		d.Adopted = was.Adopted
	} else {
		for _, a := range askAll(ctx, d.ask, func(ctx context.Context, node lease.NodeID) (cluster.Inspection, error) {
			return p.mesh.Inspect(ctx, node, container)
		}) {
			if a.err == nil {
				return api.Errorf(api.CodeAdoptFailed, "policy %s: the container %s runs on %s, and the policy's `project` would be a second copy", d.Policy.Name, container, a.node.Name).
					WithRemedy("remove `project` to adopt the container as it runs, or stop it first")
			}
		}
	}
	d.Policy.Project = d.Policy.Project.Without(d.Policy.Secrets)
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
