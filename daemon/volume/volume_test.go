package volume

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/storage"
)

// TestMain moves to a mount namespace of its own, so that no mount outlives the tests.
func TestMain(m *testing.M) {
	const inside = "INCUMBENT_DISK_TEST"
	if os.Geteuid() != 0 || os.Getenv(inside) != "" {
		os.Exit(m.Run())
	}
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), inside+"=1"), os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if cmd.Run() != nil {
		os.Exit(1)
	}
}

// rig is a manager and a loop device.
type rig struct {
	*Manager
	t          *testing.T
	disk       *storage.Disk
	port       *storage.Port
	attachment Attachment
}

func newRig(t *testing.T, size int64, tools ...string) *rig {
	labtest.Require(t)
	r := &rig{t: t, Manager: New(Options{Dir: t.TempDir(), Node: "n1"})}
	var err error
	r.disk, err = storage.New(size)
	r.must(err)
	for _, tool := range tools {
		r.tool(strings.Split(tool, "|")...)
	}
	r.port, err = r.disk.Connect()
	r.must(err)
	t.Cleanup(func() { r.must(errors.Join(r.Unmount("db"), r.port.Close(), r.disk.Close())) })
	policy := api.Policy{Volume: &api.Volume{Driver: api.DriverShared, Device: r.port.Name(), DeviceTimeout: api.Duration(time.Millisecond)}}
	r.attachment = Attachment{Policy: "db", Token: 7, Volume: *policy.WithDefaults().Volume}
	r.attachment.Volume.Check.Interval = api.Duration(10 * time.Millisecond)
	return r
}

const (
	small = 16 << 20
	ext4  = "mkfs.ext4|-q"
)

func (r *rig) must(err error) {
	r.t.Helper()
	labtest.Must(r.t, err)
}

func (r *rig) tool(argv ...string) string {
	r.t.Helper()
	out, err := r.disk.Run(r.t.Context(), argv...)
	r.must(err)
	return out
}

func (r *rig) sum() string {
	sum, err := r.disk.Sum()
	r.must(err)
	return sum
}

// held confirms a lease at once.
func held(context.Context) error { return nil }

func (r *rig) up() error {
	if err := r.Attach(r.t.Context(), r.attachment, held); err != nil {
		return err
	}
	return r.Mount(r.t.Context(), "db", r.attachment.Filesystem)
}

func (r *rig) down() error { return errors.Join(r.Unmount("db"), r.Detach(r.t.Context(), "db")) }

func (r *rig) file(name string) string { return filepath.Join(r.Dir, "db", name) }

func (r *rig) write(at int64, data []byte) {
	_, err := r.disk.WriteAt(data, at)
	r.must(err)
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got %v, want %q", err, text)
	}
}

func TestABadDiskStopsTheStartAndIsNotWrittenTo(t *testing.T) {
	for want, spoil := range map[string]func(*rig){
		"did not appear":        func(r *rig) { r.attachment.Volume.Device = "/dev/incumbent-missing" },
		"is not a block device": func(r *rig) { r.attachment.Volume.Device = "/dev/null" },
		"has no file system":    func(r *rig) { r.attachment.Volume.Format = false },
		"holds swap, not ext4":  func(r *rig) { r.tool("mkswap") },
		"holds ext4, not xfs":   func(r *rig) { r.tool("mkfs.ext4", "-q"); r.attachment.Volume.Filesystem = api.FilesystemXFS },
		"check `device` and `uuid`": func(r *rig) {
			r.tool("mkfs.ext4", "-q")
			r.attachment.Volume.UUID = "11111111-1111-1111-1111-111111111111"
		},
		"has data but no file system":    func(r *rig) { r.tool("mkfs.ext4", "-q"); r.write(1024, make([]byte, 1024)) },
		"has a partition table":          func(r *rig) { r.write(450, []byte{0x83, 0, 0, 0, 0, 8, 0, 0, 0, 8}); r.write(510, []byte{0x55, 0xaa}) },
		"has no persistent reservations": func(r *rig) { r.attachment.Volume.Driver = api.DriverReservation },
		"has no login for Compute":       func(r *rig) { r.attachment.Volume.Driver = api.DriverGCE },
		"the volume's command: exit status 3: ARRAY IS DOWN": func(r *rig) {
			r.attachment.Volume.Driver, r.attachment.Volume.Attach = api.DriverExec, []string{"sh", "-c", "echo array is down | tr a-z A-Z >&2; exit 3"}
		},
		"not done within `attachTimeout`": func(r *rig) {
			r.attachment.Volume.Driver, r.attachment.Volume.Attach = api.DriverExec, []string{"sleep", "600"}
			r.attachment.Volume.AttachTimeout = api.Duration(50 * time.Millisecond)
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, small)
			r.attachment.Volume.Format = true
			spoil(r)
			before := r.sum()
			wantError(t, r.up(), want)
			r.must(r.down())
			if r.sum() != before {
				t.Error("the disk was written to")
			}
		})
	}
}

func TestAFailedCheckStopsTheStartAndRepairsNothing(t *testing.T) {
	r := newRig(t, small, ext4, "debugfs|-w|-R|clri <2>", "debugfs|-w|-R|ssv state 2")
	wantError(t, r.up(), "repair it by hand")
	r.must(r.down())
	if root := r.tool("debugfs", "-R", "stat <2>"); !strings.Contains(root, "bad type") {
		t.Errorf("the root was made anew: %s", root)
	}
}

func TestABlankDiskIsFormattedOnceAndKeepsWhatIsUnsyncedOnlyUnderItsLease(t *testing.T) {
	for filesystem, size := range map[string]int64{api.FilesystemExt4: small, api.FilesystemXFS: 300 << 20} {
		t.Run(filesystem, func(t *testing.T) {
			r := newRig(t, size)
			r.attachment.Volume.Filesystem, r.attachment.Volume.Format, r.attachment.User = filesystem, true, "70:71"
			r.must(r.up())
			var root unix.Stat_t
			if r.must(unix.Stat(r.file(""), &root)); root.Uid != 70 || root.Gid != 71 {
				t.Errorf("the root belongs to %d:%d", root.Uid, root.Gid)
			}
			r.must(errors.Join(os.WriteFile(r.file("kept"), []byte("kept"), 0o600), r.down(), r.up()))

			r.must(os.WriteFile(r.file("stale"), []byte("stale"), 0o600))
			r.Discard("db")
			r.must(errors.Join(r.down(), r.up()))
			kept, _ := os.ReadFile(r.file("kept"))
			stale, _ := os.ReadFile(r.file("stale"))
			if string(kept) != "kept" || string(stale) == "stale" {
				t.Errorf("the files hold %q and %q", kept, stale)
			}
		})
	}
}

func TestADiskThatIsMountedElsewhereIsNeitherGivenUpNorTakenAgain(t *testing.T) {
	r := newRig(t, small, ext4)
	r.must(r.up())
	elsewhere := t.TempDir()
	r.must(unix.Mount(r.file(""), elsewhere, "", unix.MS_BIND, ""))
	open, err := os.Open(elsewhere)
	r.must(errors.Join(err, unix.Unmount(elsewhere, unix.MNT_DETACH)))
	defer open.Close()

	wantError(t, r.Unmount("db"), "still mounted elsewhere")
	wantError(t, r.Detach(t.Context(), "db"), "not seen to be unmounted")
	wantError(t, r.Attach(t.Context(), r.attachment, held), "already mounted")
	r.must(errors.Join(open.Close(), r.down(), r.up()))
}

func TestCommandsGetNamesAsVariablesEvenFromTheNextDaemon(t *testing.T) {
	r := newRig(t, small, ext4)
	log := filepath.Join(t.TempDir(), "log")
	note := `echo "$1 $INCUMBENT_POLICY $INCUMBENT_NODE $INCUMBENT_PREVIOUS_NODE $INCUMBENT_TOKEN $INCUMBENT_DEVICE" >>"$0"`
	v := &r.attachment.Volume
	v.Driver, v.Attach, v.Detach = api.DriverExec, []string{"sh", "-c", note, log, "$(attach);"}, []string{"sh", "-c", note, log, "detach"}
	r.attachment.Previous = "n2"
	r.must(r.up())

	r.Manager = New(r.Options)
	if policies, err := r.Recover(); err != nil || len(policies) != 1 || r.Took("db") == 0 || !r.Mounted("db") {
		t.Fatalf("recovered %v, %v", policies, err)
	}
	r.must(r.down())
	got, _ := os.ReadFile(log)
	if rest := " db n1 n2 7 " + v.Device + "\n"; string(got) != "$(attach);"+rest+"detach"+rest {
		t.Errorf("the commands wrote %q", got)
	}
	if policies, _ := r.Recover(); len(policies) > 0 {
		t.Errorf("%v is left", policies)
	}
}

func TestWatchSeesADiskFail(t *testing.T) {
	for name, fault := range map[string]func(*rig) error{
		"fenced": func(r *rig) error { return r.port.Fence() },
		"read-only": func(r *rig) error {
			return os.WriteFile(filepath.Join("/sys/fs/ext4", filepath.Base(r.port.Name()), "trigger_fs_error"), []byte("test"), 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, small, ext4)
			r.must(r.up())
			r.must(r.Loss("db"))
			ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
			defer cancel()
			var seen []Condition
			r.Watch(ctx, "db", func(c Condition, _ string) {
				if seen = append(seen, c); len(seen) == 1 {
					r.must(fault(r))
				}
			})
			if seen[0] != Writable || seen[len(seen)-1] != Lost {
				t.Errorf("saw %v", seen)
			}
			wantError(t, r.Loss("db"), "takes no writes")
		})
	}
}

func TestVerdict(t *testing.T) {
	v := verdict{threshold: 2}
	for i, step := range []struct {
		err  error
		want Condition
	}{
		{errFull, Full}, {unix.EIO, Failing}, {nil, Writable}, {errFull, Filled}, {unix.EIO, Failing}, {unix.EIO, Lost},
		{nil, Writable}, {errBacklog, Failing}, {errBacklog, Failing}, {unix.EIO, Failing}, {unix.EBADE, Lost},
	} {
		if got := v.add(step.err); got != step.want {
			t.Errorf("step %d: got %d, want %d", i, got, step.want)
		}
	}
}
