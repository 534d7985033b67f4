package controller

import (
	"context"
	"fmt"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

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
