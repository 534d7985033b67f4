package runtimes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/errdefs"
	docker "github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/network"
	"github.com/docker/docker/api/types/system"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
)

func (r *dockerRuntime) info(ctx context.Context) (system.Info, error) {
	info, err := r.client.now(ctx).Info(ctx)
	if err != nil {
		return info, fmt.Errorf("ask dockerd: %w", err)
	}
	r.tasks.Store(new(tasksOf(info).Socket))
	return info, nil
}

// tasksOf says where this dockerd keeps its tasks. Those before version 27 do not tell.
func tasksOf(info system.Info) Prepared {
	if c := info.Containerd; c != nil && c.Address != "" {
		return Prepared{Socket: c.Address, Namespace: cmp.Or(c.Namespaces.Containers, dockerNamespace)}
	}
	if _, err := os.Stat(dockerOwnContainerd); err == nil {
		return Prepared{Socket: dockerOwnContainerd, Namespace: dockerNamespace}
	}
	return Prepared{Socket: defaults.DefaultAddress, Namespace: dockerNamespace}
}

// cgroupNames gives a parent as Docker wants it written, and the path that a container then gets.
func cgroupNames(driver, parent, id string) (written, child string) {
	if driver == "systemd" {
		return path.Base(parent), path.Join(parent, "docker-"+id+".scope")
	}
	return parent, path.Join(parent, id)
}

func (r *dockerRuntime) Prepare(ctx context.Context, g Group) (Prepared, error) {
	info, err := r.info(ctx)
	if err != nil {
		return Prepared{}, err
	}
	prepared := tasksOf(info)
	var images []string
	// Images come first, so that a failed pull leaves the old containers be.
	g.Project.Services = slices.Clone(g.Project.Services)
	for i, s := range g.Project.Services {
		if err := r.findVolumes(ctx, s); err != nil {
			return Prepared{}, err
		}
		image, err := r.fetch(ctx, s.Image, g.imageOf(s))
		if err != nil {
			return Prepared{}, err
		}
		c, err := describe(s, configOf(image))
		if err != nil {
			return Prepared{}, err
		}
		g.Project.Services[i].Mounts = withVolumes(g.Policy, s, configOf(image).Volumes)
		prepared.Containers, images = append(prepared.Containers, c), append(images, image.ID)
	}
	parent, _ := cgroupNames(info.CgroupDriver, g.Cgroup, "")
	var ids []string
	networks, err := r.networkIDs(ctx, g)
	if err == nil {
		ids, err = r.reusable(ctx, g, parent, prepared)
	}
	if errdefs.IsNotFound(err) || (err == nil && ids == nil) {
		if ids, prepared.Warnings, err = r.remake(ctx, g, images, parent, info.CPUCfsQuota); err == nil {
			networks, err = r.networkIDs(ctx, g)
		}
	}
	if err != nil {
		return Prepared{}, err
	}
	prepared.Parts = slices.Concat(ids, networks, images)
	for i, id := range ids {
		prepared.Containers[i].ID = id
		_, prepared.Containers[i].Cgroup = cgroupNames(info.CgroupDriver, g.Cgroup, id)
	}
	return prepared, nil
}

// findVolumes looks for the external ones, since Docker would make an empty one in the place of each.
func (r *dockerRuntime) findVolumes(ctx context.Context, s api.Service) error {
	for _, m := range s.Mounts {
		if !m.External {
			continue
		}
		if _, err := r.client.now(ctx).VolumeInspect(ctx, m.Source); errdefs.IsNotFound(err) {
			return fmt.Errorf("this host lacks the volume %s; make it with `docker volume create`, as on the other candidates", m.Source)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func ofPolicy(policy string) filters.Args {
	return filters.NewArgs(filters.Arg("label", labelPolicy+"="+policy))
}

// reusable returns the group's containers, stopped, if all are as they were
// made. `docker system prune` removes a standby, and
// `docker update` can give it a restart policy.
func (r *dockerRuntime) reusable(ctx context.Context, g Group, parent string, tasks Prepared) ([]string, error) {
	all, err := r.client.now(ctx).ContainerList(ctx, docker.ListOptions{All: true, Filters: ofPolicy(g.Policy)})
	if err != nil || len(all) != len(g.Project.Services) {
		return nil, err
	}
	var ids []string
	for _, s := range g.Project.Services {
		i := slices.IndexFunc(all, func(c docker.Summary) bool {
			return c.Labels[labelService] == s.Name && c.Labels[labelWorkload] == g.Workload
		})
		if i < 0 {
			return nil, nil
		}
		c, err := r.client.now(ctx).ContainerInspect(ctx, all[i].ID)
		if err != nil {
			return nil, err
		}
		unfit := c.State.Dead || // Its removal was cut short.
			slices.Contains(g.Broken, c.ID) ||
			c.HostConfig.CgroupParent != parent || // It would start outside the fence.
			!c.HostConfig.RestartPolicy.IsNone() || // Docker would start it with no lease.
			len(c.NetworkSettings.Networks) < len(s.Joins) || // It has lost a network.
			len(anonymousOf(c)) > 0 // It has a tied volume.
		if unfit {
			return nil, nil
		}
		if c.State.Running {
			// Most likely dockerd has yet to notice the exit, and refuses the kill.
			_ = r.client.now(ctx).ContainerKill(ctx, c.ID, "KILL")
			if _, err := r.Wait(ctx, c.ID); err != nil {
				return nil, err
			}
		} else if !r.underneath.clearRemains(ctx, tasks, c.ID) {
			return nil, nil
		}
		ids = append(ids, c.ID)
	}
	return ids, nil
}

func (r *dockerRuntime) remake(ctx context.Context, g Group, images []string, parent string, limitsCPU bool) (ids, warnings []string, err error) {
	if err := r.Remove(ctx, g.Policy); err != nil {
		return nil, nil, err
	}
	if err := r.makeNetworks(ctx, g); err != nil {
		return nil, nil, err
	}
	for i, s := range withAddresses(g.Project) {
		// Docker drops the other limits that a host cannot enforce, and refuses this one.
		if s.CPUs > 0 && !limitsCPU {
			s.CPUs, warnings = 0, append(warnings, notEnforced("cpu", s))
		}
		made, err := r.create(ctx, g, s, images[i], parent)
		if err != nil {
			return nil, nil, fmt.Errorf("create the container of %s: %w", s.Name, err)
		}
		ids, warnings = append(ids, made.ID), append(warnings, made.Warnings...)
	}
	return ids, warnings, nil
}

func (r *dockerRuntime) create(ctx context.Context, g Group, s api.Service, image, parent string) (docker.CreateResponse, error) {
	config, host := dockerConfig(g, s, image), dockerHostConfig(s, parent)
	if s.NetworkOf != "" {
		host.NetworkMode = docker.NetworkMode("container:" + containerName(g.Policy, s.NetworkOf))
	}
	// Before version 25, Docker takes only one network at creation.
	first := &network.NetworkingConfig{}
	if len(s.Joins) > 0 {
		name := networkName(g, s.Joins[0].Network)
		host.NetworkMode = docker.NetworkMode(name)
		first.EndpointsConfig = map[string]*network.EndpointSettings{name: dockerEndpoint(s, s.Joins[0])}
	}
	made, err := r.client.now(ctx).ContainerCreate(ctx, config, host, first, platformOf(s.Platform), containerName(g.Policy, s.Name))
	for i := 1; i < len(s.Joins) && err == nil; i++ {
		err = r.client.now(ctx).NetworkConnect(ctx, networkName(g, s.Joins[i].Network), made.ID, dockerEndpoint(s, s.Joins[i]))
	}
	return made, err
}

func (r *dockerRuntime) Remove(ctx context.Context, policy string) error {
	all, err := r.client.now(ctx).ContainerList(ctx, docker.ListOptions{All: true, Filters: ofPolicy(policy)})
	if err != nil {
		return fmt.Errorf("list containers: %w", err)
	}
	for _, c := range all {
		if err := r.removeContainer(ctx, c.ID); err != nil {
			return err
		}
	}
	networks, err := r.client.now(ctx).NetworkList(ctx, network.ListOptions{Filters: ofPolicy(policy)})
	for _, n := range networks {
		err = errors.Join(err, r.client.now(ctx).NetworkRemove(ctx, n.ID))
	}
	return err
}

func (r *dockerRuntime) Start(ctx context.Context, id string) error {
	return r.client.now(ctx).ContainerStart(ctx, id, docker.StartOptions{})
}

func (r *dockerRuntime) Wait(ctx context.Context, id string) (int, error) {
	exited, failed := r.client.now(ctx).ContainerWait(ctx, id, docker.WaitConditionNotRunning)
	select {
	case exit := <-exited:
		return int(exit.StatusCode), nil
	case err := <-failed:
		return 0, err
	}
}

func (r *dockerRuntime) Exec(ctx context.Context, id string, argv []string) error {
	exec, err := r.client.now(ctx).ContainerExecCreate(ctx, id, docker.ExecOptions{Cmd: argv, AttachStdout: true, AttachStderr: true})
	if err != nil {
		return err
	}
	stream, err := r.client.now(ctx).ContainerExecAttach(ctx, exec.ID, docker.ExecAttachOptions{})
	if err != nil {
		return err
	}
	defer stream.Close()
	defer context.AfterFunc(ctx, stream.Close)()
	// The stream only tells when the command is over. Its status tells the rest.
	_, _ = io.Copy(io.Discard, stream.Reader)

	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupWait)
	defer cancel()
	state, err := r.client.now(cleanup).ContainerExecInspect(cleanup, exec.ID)
	switch {
	case err != nil:
		return err
	case state.Running && killWithin(state.Pid, id):
		return &CommandError{Cause: "it did not finish in time"}
	case state.Running:
		return errors.New("dockerd has lost track of the command")
	case state.ExitCode != 0:
		return &CommandError{Cause: fmt.Sprintf("exit status %d", state.ExitCode)}
	}
	return nil
}

// killWithin kills a process if it is the container's. Docker has no call that ends an exec.
func killWithin(pid int, id string) bool {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	cgroups, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", pid))
	return err == nil && strings.Contains(string(cgroups), id) && unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0) == nil
}
