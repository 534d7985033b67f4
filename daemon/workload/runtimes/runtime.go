// Package runtimes puts containerd and Docker behind one interface: images,
// and making, starting and removing containers.
//
// It never stops a container that serves, nor says whether one runs: both must
// work with the runtime hung, so its callers do them through cgroups.
// It knows nothing of leases.
package runtimes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/output"
)

// The runtimes.
const (
	Containerd = "containerd"
	Docker     = "docker"
)

// Runtime is a container engine. It connects when first used, and again
// whenever the engine has restarted. Every call ends with its context.
type Runtime interface {
	Volumes
	Firewall
	// Check is cheap. Its error says what is wrong with the engine and what to do.
	Check(ctx context.Context) error
	// Resolve pins an image: by id if it was loaded on this host, else by the
	// digest that its registry has now, else by a stale one. The answer's Pinned holds even with an error.
	Resolve(ctx context.Context, q cluster.ImageQuery) (cluster.Resolution, error)
	// Export finds an image by its pin's id, to send it to another host.
	Export(ctx context.Context, want Image) (Archive, error)
	// Import adds another host's image, under no tag, if it is the one that has the pin's id.
	Import(ctx context.Context, want Image, a Archive) error
	// ImageVolumes returns a pinned image's VOLUME paths, clean and sorted. It
	// fetches the image if the host lacks it.
	ImageVolumes(ctx context.Context, name string, want Image) ([]string, error)
	// ImageContent calls use with a path that has a part of an image, unless the image lacks it.
	ImageContent(ctx context.Context, part ImagePart, use func(path string) error) error
	// Prepare leaves the group's containers made and not running, and no others
	// of its policy. Those already made for its workload are kept, unless they
	// are broken, and no registry is asked for them.
	Prepare(ctx context.Context, g Group) (Prepared, error)
	// Removals tells of each container, network or image that is removed, named as in
	// [Prepared.Parts], until the engine stops or the context ends.
	Removals(ctx context.Context, since time.Time, removed func(part string)) error
	// Start returns once the container's first process runs.
	Start(ctx context.Context, id string) error
	// Wait returns a container's exit status, once the engine knows of the exit.
	Wait(ctx context.Context, id string) (int, error)
	// Exec runs a command in a running container. It returns a *CommandError
	// if the command is at fault; any other error is the engine's.
	Exec(ctx context.Context, id string, argv []string) error
	// Log finds a container's log, and the key of its [output.Stream]. Both are empty if it has none.
	Log(ctx context.Context, id string) (key string, source output.Source, err error)
	// Remove removes the policy's containers and networks. Every volume stays.
	Remove(ctx context.Context, policy string) error
	Close() error
}

// Prestarter is a runtime that can set a container up and leave its program unstarted.
type Prestarter interface {
	// Prestart needs the container's cgroup to be open before it can return.
	Prestart(ctx context.Context, id string) (Starter, error)
}

// Starter finishes what [Prestarter.Prestart] began, as [Runtime.Start] would have.
type Starter func(context.Context) error

// LogAppender is a runtime whose log of a container others may add to.
type LogAppender interface {
	// AppendLog adds the note, unless it is empty, on a line of its own, and then the text.
	// It may block on the disk. It makes no log for a container that has been removed.
	AppendLog(id, note string, text []byte) error
}

// Adopter is a runtime whose containers, made by others, can be taken over.
type Adopter interface {
	// Inspect describes a running container, or says why it cannot be adopted.
	Inspect(ctx context.Context, name string) (cluster.Inspection, error)
	// Adopt describes an inspected container as Prepare would, unless it
	// is stopped or gone.
	Adopt(ctx context.Context, id string, s api.Service) (p Prepared, running bool, err error)
	// Hold keeps the anonymous volumes of a container that was run with --rm from ending with it.
	Hold(ctx context.Context, policy, id string) error
	// Bar keeps an adopted container from being started again, and leaves it running.
	Bar(ctx context.Context, policy, id string) error
	// Retire removes an adopted container and leaves its volumes.
	Retire(ctx context.Context, id string) error
}

// Image says which image a name stands for, and how to fetch it.
type Image struct {
	Pin   cluster.Pin
	Login cluster.Login
	// Platform is empty for the host's own.
	Platform string
}

// Group is the containers of one placement.
type Group struct {
	Policy string
	// Workload is a digest of all that shapes them.
	Workload string
	Project  api.Project
	Images   map[string]Image
	// Cgroup is their parent, as a path from the root of the cgroup tree. Its
	// elements are named as systemd names slices.
	Cgroup string
	// Broken has the ids of containers that would not start. They are made again under other ids.
	Broken []string
}

// Prepared is a group that is ready to start.
type Prepared struct {
	// Containers are in the order of the project's services.
	Containers []Container `json:"containers"`
	// Socket and Namespace say where containerd has their tasks, under either runtime.
	Socket    string `json:"socket"`
	Namespace string `json:"namespace"`
	// Parts are the engine's names for the containers, networks and images that a start needs.
	Parts []string `json:"-"`
	// Warnings name the limits that this host cannot enforce.
	Warnings []string `json:"-"`
}

// Container is a service's container, with what its image adds to the service.
type Container struct {
	ID string `json:"id"`
	// Cgroup is where it runs, as a path from the root of the cgroup tree.
	Cgroup     string           `json:"cgroup"`
	StopSignal int              `json:"stopSignal"`
	Health     *api.HealthCheck `json:"health,omitempty"`

	shared sharedNetwork
}

// CommandError is a command that failed, could not be run or took too long,
// under an engine that was answering.
type CommandError struct {
	Cause string
}

func (e *CommandError) Error() string { return e.Cause }

// ErrImageNotFound is an image that is neither on this host nor to be had from its registry.
var ErrImageNotFound = errors.New("image not found")

// Options say where things are. Socket may be empty, for the engine's usual one.
type Options struct {
	Socket string
	// DataDir has users' volumes and logs, and StateDir has links to them. RunDir does not outlive a reboot.
	DataDir, StateDir, RunDir string
}

// Open returns the named runtime. It succeeds with the engine down.
func Open(name string, o Options) (Runtime, error) {
	switch name {
	case Containerd:
		return openContainerd(o)
	case Docker:
		return openDocker(o)
	}
	return nil, fmt.Errorf("unknown runtime %q; use containerd or docker", name)
}

const (
	labelPolicy   = "incumbent.policy"
	labelService  = "incumbent.service"
	labelWorkload = "incumbent.workload"

	// maxLogSize is how much of a container's output is kept.
	maxLogSize = 16 << 20
)

// containerName is unique, since no policy's name has an underscore.
func containerName(policy, service string) string {
	return "incumbent_" + policy + "_" + service
}
