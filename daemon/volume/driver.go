package volume

import (
	"context"
	"fmt"
	"strconv"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/gce"
	"github.com/incumbent-ha/incumbent/internal/hook"
)

// driver is one attachment's way to the storage.
type driver interface {
	// attach returns nil only once no other host can write to the disk.
	attach(ctx context.Context, confirm Confirm) error
	detach(ctx context.Context) error
}

func (v *volume) driverFor(r record) (driver, error) {
	switch r.Volume.Driver {
	case api.DriverReservation:
		return reservation{r.Attachment}, nil
	case api.DriverGCE:
		client, err := gce.New(v.gceLogin())
		if err != nil {
			return nil, err
		}
		vm := client.Instance(r.Instance)
		vm.Pending, vm.Began = r.Operation, v.noteOperation
		return regional{vm, r.Volume.Disk}, nil
	case api.DriverExec:
		return commands{r.Attachment, v.Node}, nil
	case api.DriverShared, api.DriverMirror:
		return shared{}, nil
	}
	return nil, fmt.Errorf("this release has no driver %q; upgrade the daemon", r.Volume.Driver)
}

func (v *volume) noteOperation(name string) {
	r := *v.record.Load()
	r.Operation = name
	_ = v.save(r) // Without it, the next daemon's attach may meet this one and fail.
}

type regional struct {
	vm   *gce.Instance
	disk string
}

func (r regional) attach(ctx context.Context, confirm Confirm) error {
	r.vm.MayAttach = confirm
	return r.vm.ForceAttach(ctx, r.disk)
}

func (r regional) detach(ctx context.Context) error { return r.vm.Detach(ctx, r.disk) }

type commands struct {
	Attachment
	node string
}

func (c commands) attach(ctx context.Context, confirm Confirm) error {
	if err := confirm(ctx); err != nil {
		return err
	}
	return c.run(ctx, c.Volume.Attach)
}

func (c commands) detach(ctx context.Context) error { return c.run(ctx, c.Volume.Detach) }

func (c commands) run(ctx context.Context, argv []string) error {
	if len(argv) == 0 {
		return nil
	}
	return hook.RunPrivate(ctx, "the volume's command", argv, "INCUMBENT_POLICY="+c.Policy, "INCUMBENT_NODE="+c.node, "INCUMBENT_PREVIOUS_NODE="+c.Previous,
		"INCUMBENT_TOKEN="+strconv.FormatUint(c.Token, 10), "INCUMBENT_DEVICE="+c.Volume.Device)
}

// shared is a disk that every candidate always has. Only the lease keeps them apart, or a mirror's replica.
type shared struct{}

func (shared) attach(context.Context, Confirm) error { return nil }
func (shared) detach(context.Context) error          { return nil }
