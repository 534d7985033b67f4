package containers

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/runtimes"
	"github.com/incumbent-ha/incumbent/gate"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// group adds to the project all that only this node knows.
func (p *project) group(m *cluster.Manifest, project api.Project, secrets map[string]string) (runtimes.Group, error) {
	g := runtimes.Group{Policy: p.Policy, Workload: m.Workload, Project: project, Cgroup: gate.Parent(p.Policy)}
	if m.Policy.IsPublic() {
		return g, errors.New("the manifest has no settings that this node can read")
	}
	env := map[string]string{}
	for variable, name := range m.Policy.Secrets {
		value, ok := secrets[name]
		if !ok {
			return g, fmt.Errorf("the secret %s has not reached this node", name)
		} else if strings.ContainsRune(value, 0) {
			return g, fmt.Errorf("the secret %s has a zero byte, which no variable can hold; set it again, encoded", name)
		}
		env[variable] = value
	}
	g.Images = map[string]runtimes.Image{}
	g.Project.Services = slices.Clone(project.Services)
	for i := range g.Project.Services {
		s := &g.Project.Services[i]
		image := runtimes.Image{Pin: m.Pins[s.Image]}
		if r := m.Policy.RegistryFor(s.Image); r != nil {
			image.Login = cluster.Login{Username: r.Username, Password: secrets[r.PasswordSecret]}
		}
		g.Images[s.Image] = image
		*s = s.WithSecrets(env)
		s.Env["INCUMBENT_NODE"], s.Env["INCUMBENT_POLICY"] = p.options.Node, p.Policy
		var onVolume []api.Mount
		var err error
		s.Mounts, onVolume = splitMounts(m, *s)
		if s.Mounts, err = p.mounts(m, i, s, onVolume, secrets); err != nil {
			return g, err
		}
		for _, mount := range onVolume {
			dir, err := p.options.MountPoint(p.Policy)
			if err != nil {
				return g, err
			}
			mount.Source = path.Join(dir, mount.Source)
			s.Mounts = append(s.Mounts, mount)
		}
	}
	return g, nil
}
