package runtimes

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/containerd/containerd/api/services/tasks/v1"
	containerd "github.com/containerd/containerd/v2/client"
	"github.com/containerd/containerd/v2/defaults"
	"github.com/containerd/containerd/v2/pkg/cio"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/containerd/log"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/output"
)

const (
	containerdNamespace = "incumbent"
	// reconnectWait caps the client's back-off while containerd is away.
	reconnectWait = time.Second
	// cleanupWait bounds a call that tidies up after a context has ended.
	cleanupWait = 2 * time.Second
	// undoWait is how long a start waits for the remains of an earlier one to go.
	undoWait = 5 * time.Second
)

type containerdRuntime struct {
	Options
	client *containerd.Client
	*bridge
	logs *logFiles
	// shelving is held while a volume is moved, or a container comes to have one.
	shelving sync.Mutex
}

func openContainerd(o Options) (Runtime, error) {
	o.Socket = cmp.Or(o.Socket, defaults.DefaultAddress)
	// The client has a log of its own, and tells it each step of a pull.
	if err := log.SetLevel("error"); err != nil {
		return nil, err
	}
	client, err := containerd.New(o.Socket, containerd.WithDefaultNamespace(containerdNamespace), containerd.WithTimeout(reconnectWait))
	if err != nil {
		return nil, err
	}
	return &containerdRuntime{
		Options: o, client: client,
		bridge: &bridge{dir: filepath.Join(o.RunDir, "bridge")},
		logs:   keepLogs(o.folder(logsFolder)),
	}, nil
}

func (r *containerdRuntime) Close() error {
	r.logs.close()
	return r.client.Close()
}

func (r *containerdRuntime) Check(ctx context.Context) error {
	if !Installed(Containerd, r.Socket) {
		return errors.New("containerd is not installed; install it, or set `runtime: docker` in the node's config")
	}
	if _, err := os.Stat(r.Socket); err != nil {
		return fmt.Errorf("containerd is not running (%w); install and start it, or set `runtime: docker` in the node's config", err)
	}
	if _, err := r.client.Version(ctx); err != nil {
		return fmt.Errorf("containerd does not answer on %s (%w); see `systemctl status containerd`", r.Socket, err)
	}
	return nil
}

var notInID = regexp.MustCompile(`[^A-Za-z0-9]+`)

// containerdID is readable, within containerd's rules, and new for each workload.
func containerdID(g Group, service string) string {
	name := notInID.ReplaceAllString(g.Policy+"-"+service, "-")
	sum := sha256.Sum256([]byte(containerName(g.Policy, service) + " " + g.Workload))
	return fmt.Sprintf("%s-%x", strings.Trim(name[:min(len(name), 48)], "-"), sum[:6])
}

// chooseID keeps the id of the container that a service has. One that replaces a broken container
// gets another, since containerd and runc keep a task's files by id, and may have left some.
func chooseID(usual string, made []containerd.Container, broken []string) string {
	i := slices.IndexFunc(made, func(c containerd.Container) bool { return strings.HasPrefix(c.ID(), usual) })
	if i >= 0 && !slices.Contains(broken, made[i].ID()) {
		return made[i].ID()
	}
	if slices.ContainsFunc(broken, func(id string) bool { return strings.HasPrefix(id, usual) }) {
		return usual + "-" + strings.ToLower(rand.Text()[:6])
	}
	return usual
}

func (r *containerdRuntime) containersOf(ctx context.Context, policy string) ([]containerd.Container, error) {
	all, err := r.client.Containers(ctx, fmt.Sprintf("labels.%q==%q", labelPolicy, policy))
	if err != nil {
		return nil, fmt.Errorf("list containers: %w", err)
	}
	return all, nil
}

func (r *containerdRuntime) Prepare(ctx context.Context, g Group) (Prepared, error) {
	if err := suitsContainerd(g.Project); err != nil {
		return Prepared{}, err
	}
	made, err := r.containersOf(ctx, g.Policy)
	if err != nil {
		return Prepared{}, err
	}
	prepared := Prepared{Socket: r.Socket, Namespace: containerdNamespace}
	var ids []string
	var images []containerd.Image
	// Images come first, so that a failed pull leaves the old containers be.
	g.Project.Services = slices.Clone(g.Project.Services)
	for i, s := range g.Project.Services {
		image, config, err := r.fetch(ctx, s.Image, g.imageOf(s))
		if err != nil {
			return Prepared{}, err
		}
		c, err := describe(s, config)
		if err != nil {
			return Prepared{}, err
		}
		g.Project.Services[i].Mounts = withVolumes(g.Policy, s, config.Volumes)
		// One that is in another's network is made again with that one.
		c.shared = sharedBy(g.Project, s, ids)
		c.ID = chooseID(containerdID(g, s.Name+c.shared.id), made, g.Broken)
		c.Cgroup = path.Join(g.Cgroup, c.ID)
		prepared.Containers, ids, images = append(prepared.Containers, c), append(ids, c.ID), append(images, image)
		prepared.Parts = append(prepared.Parts, c.ID, image.Name())
	}
	kept, err := r.removeOthers(ctx, made, ids)
	if err != nil {
		return Prepared{}, err
	}
	if err := r.loadProfile(ctx); err != nil {
		prepared.Warnings = append(prepared.Warnings, err.Error())
	}
	for i, s := range g.Project.Services {
		if slices.Contains(kept, ids[i]) {
			if err := r.reconfine(ctx, s, prepared.Containers[i], images[i]); err != nil {
				return Prepared{}, fmt.Errorf("confine the container of %s: %w", s.Name, err)
			}
			continue
		}
		s, warnings := enforceable(s)
		prepared.Warnings = append(prepared.Warnings, warnings...)
		if err := r.create(ctx, g, s, prepared.Containers[i], images[i]); err != nil {
			return Prepared{}, fmt.Errorf("create the container of %s: %w", s.Name, err)
		}
	}
	// These come last: a container's record is what Remove finds them by.
	for i, s := range g.Project.Services {
		if err := r.fillVolumes(ctx, ids[i], s); err != nil {
			return Prepared{}, fmt.Errorf("make the volumes of %s: %w", s.Name, err)
		}
	}
	return prepared, r.connect(ctx, g.Project, ids)
}

func (r *containerdRuntime) create(ctx context.Context, g Group, s api.Service, c Container, image containerd.Image) error {
	r.shelving.Lock()
	defer r.shelving.Unlock()
	if err := r.reclaim(g.Policy, c.ID, s); err != nil {
		return err
	}
	labels := map[string]string{}
	maps.Copy(labels, s.Labels)
	labels[labelPolicy], labels[labelService], labels[labelWorkload] = g.Policy, s.Name, g.Workload
	// A create that was cut short leaves its snapshot for a while, so each has its own name.
	snapshot := c.ID + "-" + rand.Text()[:8]
	_, err := r.client.NewContainer(ctx, c.ID,
		containerd.WithImage(image), containerd.WithNewSnapshot(snapshot, image),
		containerd.WithContainerLabels(labels), containerd.WithNewSpec(r.spec(s, c, image)...))
	return err
}

// removeOthers removes a policy's containers but for those named, and clears
// the tasks of these. It returns the ones that it kept.
func (r *containerdRuntime) removeOthers(ctx context.Context, all []containerd.Container, keep []string) ([]string, error) {
	var kept []string
	for _, c := range all {
		if err := clearTask(ctx, r.client, c); err != nil {
			return nil, fmt.Errorf("clear the task of %s: %w", c.ID(), err)
		}
		info, err := c.Info(ctx, containerd.WithoutRefreshedMetadata)
		if err != nil {
			return nil, err
		}
		stale, err := r.untieAll(info)
		if err != nil {
			return nil, err
		}
		if slices.Contains(keep, c.ID()) && !stale {
			kept = append(kept, c.ID())
			continue
		}
		err = errors.Join(r.leave(ctx, c.ID()), r.logs.remove(c.ID()), os.RemoveAll(r.etcDir(c.ID())))
		if err == nil {
			err = c.Delete(ctx, containerd.WithSnapshotCleanup)
		}
		if err != nil {
			return nil, fmt.Errorf("remove container %s: %w", c.ID(), err)
		}
	}
	return kept, nil
}

func clearTask(ctx context.Context, client *containerd.Client, c containerd.Container) error {
	task, err := c.Task(ctx, nil)
	if err == nil {
		_, err = task.Delete(ctx, containerd.WithProcessKill)
	}
	if errdefs.IsNotFound(err) {
		// A delete whose caller went away leaves a shim that shows no task. It
		// blocks the next start, and only a delete that asks nothing first ends it.
		_, err = client.TaskService().Delete(ctx, &tasks.DeleteTaskRequest{ContainerID: c.ID()})
		err = errgrpc.ToNative(err)
	}
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}

func (r *containerdRuntime) Remove(ctx context.Context, policy string) error {
	all, err := r.containersOf(ctx, policy)
	if err == nil {
		_, err = r.removeOthers(ctx, all, nil)
	}
	return err
}

func (r *containerdRuntime) Start(ctx context.Context, id string) error {
	start, err := r.Prestart(ctx, id)
	if err != nil {
		return err
	}
	return start(ctx)
}

func (r *containerdRuntime) Prestart(ctx context.Context, id string) (Starter, error) {
	c, err := r.client.LoadContainer(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := r.restoreProfile(ctx, c); err != nil {
		return nil, err
	}
	if err := findDevices(ctx, c); err != nil {
		return nil, err
	}
	r.starting(id)
	for began, missed := time.Now(), false; ; {
		// The shim writes the file, so the output needs neither this daemon nor containerd.
		task, err := c.NewTask(ctx, cio.LogFile(r.logs.path(id)))
		switch {
		case err == nil:
			return task.Start, nil
		case time.Since(began) > undoWait:
			return nil, err
		case errdefs.IsAlreadyExists(err):
			// This is a restart, or a start that was given up has landed since and was killed.
			if err := clearTask(ctx, r.client, c); err != nil {
				return nil, err
			}
		case metUndoing(err, id):
			// containerd is still undoing such a start, and shows no task to wait on.
			time.Sleep(10 * time.Millisecond)
		case !missed && strings.Contains(err.Error(), "no such file"):
			// The undoing may take any file away, such as the program in the root that it unmounts.
			// Nothing has run yet, so only a file that is missing twice is the container's own fault.
			missed = true
			time.Sleep(10 * time.Millisecond)
		default:
			return nil, err
		}
	}
}

// metUndoing reports whether a start failed on the task's folder, which every start of a container shares.
func metUndoing(err error, id string) bool {
	says := func(text string) bool { return strings.Contains(err.Error(), id+text) }
	return says(": file exists") || // The last start's folder is still there.
		says("/work: no such file") || // That start's undoing has just removed this one's.
		says("/config.json: no such file") // It did so a step later.
}

func (r *containerdRuntime) task(ctx context.Context, id string) (containerd.Container, containerd.Task, error) {
	c, err := r.client.LoadContainer(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	task, err := c.Task(ctx, nil)
	return c, task, err
}

func (r *containerdRuntime) Wait(ctx context.Context, id string) (int, error) {
	_, task, err := r.task(ctx, id)
	if errdefs.IsNotFound(err) {
		return containerd.UnknownExitStatus, nil
	} else if err != nil {
		return 0, err
	}
	exited, err := task.Wait(ctx)
	if err != nil {
		return 0, err
	}
	status, _, err := (<-exited).Result()
	return int(status), err
}

func (r *containerdRuntime) Exec(ctx context.Context, id string, argv []string) error {
	c, task, err := r.task(ctx, id)
	if err != nil {
		return err
	}
	spec, err := c.Spec(ctx)
	if err != nil {
		return err
	}
	spec.Process.Args = argv
	// With cio.NullIO the shim opens /dev/null for reading, and a command that prints would fail.
	process, err := task.Exec(ctx, "probe-"+rand.Text(), spec.Process, cio.LogFile(os.DevNull))
	if err != nil {
		return err
	}
	status, err := runProcess(ctx, process)

	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupWait)
	defer cancel()
	_, unanswered := process.Delete(cleanup, containerd.WithProcessKill)
	switch {
	case errors.Is(err, errStillRunning) && unanswered == nil:
		return &CommandError{Cause: "it did not finish in time"}
	case err != nil && strings.Contains(err.Error(), "OCI runtime exec failed"):
		return &CommandError{Cause: err.Error()}
	case err == nil && status != 0:
		return &CommandError{Cause: fmt.Sprintf("exit status %d", status)}
	}
	return err
}

var errStillRunning = errors.New("the command is still running")

func runProcess(ctx context.Context, process containerd.Process) (uint32, error) {
	exited, err := process.Wait(ctx)
	if err != nil {
		return 0, err
	}
	if err := process.Start(ctx); err != nil {
		return 0, err
	}
	status, _, err := (<-exited).Result()
	if err != nil && expired(ctx) {
		return 0, errStillRunning
	}
	return status, err
}

// expired also covers a server that noticed the deadline before the context did.
func expired(ctx context.Context) bool {
	deadline, bounded := ctx.Deadline()
	return ctx.Err() != nil || (bounded && !time.Now().Before(deadline))
}

func (r *containerdRuntime) AppendLog(id, note string, text []byte) error {
	return r.logs.append(id, note, text)
}

func (r *containerdRuntime) Log(_ context.Context, id string) (string, output.Source, error) {
	return r.logs.open(id)
}
