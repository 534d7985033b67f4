package volume

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/volume/intake"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

var (
	// acl lets the user 70 read, in the kernel's form: a version, and then a tag, rights and id for each entry.
	acl = []byte{
		2, 0, 0, 0, 1, 0, 7, 0, 255, 255, 255, 255, 2, 0, 4, 0, 70, 0, 0, 0, 4, 0, 5, 0, 255, 255, 255, 255,
		16, 0, 5, 0, 255, 255, 255, 255, 32, 0, 0, 0, 255, 255, 255, 255,
	}
	// capability permits CAP_NET_BIND_SERVICE.
	capability = []byte{1, 0, 0, 2, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}
)

// everyKindOfFile is on a disk of its own, whatever the machine's file systems can hold.
func everyKindOfFile(t *testing.T) string {
	r := newRig(t, small, ext4)
	r.must(r.up())
	at := func(name string) string { return r.file("source/" + name) }
	r.must(errors.Join(
		os.MkdirAll(at("shared/empty"), 0o700), os.Chown(at(""), 70, 71),
		os.WriteFile(at("program"), []byte("code"), 0o600), os.Chown(at("program"), 72, 73), unix.Chmod(at("program"), 0o6751),
		os.WriteFile(at("shared/odd\n\xff name"), bytes.Repeat([]byte("odd"), 1<<20), 0o400),
		os.Link(at("program"), at("shared/program")), os.Symlink("/etc", at("link")), os.Lchown(at("link"), 74, 75),
		unix.Mkfifo(at("pipe"), 0o640), unix.Mknod(at("null"), unix.S_IFCHR|0o600, int(unix.Mkdev(1, 3))),
		unix.Setxattr(at("program"), "user.note", []byte("kept"), 0), unix.Setxattr(at("program"), "security.capability", capability, 0),
		unix.Setxattr(at("pipe"), "system.posix_acl_access", acl, 0), unix.Setxattr(at("shared"), "system.posix_acl_default", acl, 0),
		unix.Chmod(at("shared"), 0o3770),
	))
	sparse, err := os.Create(at("sparse"))
	r.must(err)
	_, err = sparse.WriteAt([]byte("middle"), 20<<20)
	r.must(errors.Join(err, sparse.Truncate(40<<20), sparse.Close()))
	t.Chdir(at(""))
	socket, err := net.Listen("unix", "socket")
	r.must(err)
	t.Cleanup(func() { r.must(socket.Close()) })
	return at("")
}

// describe lists all that a copy must keep of a tree.
func (r *rig) describe(root string) string {
	var text strings.Builder
	r.must(filepath.WalkDir(root, func(path string, e fs.DirEntry, err error) error {
		var s unix.Stat_t
		if err := errors.Join(err, unix.Lstat(path, &s)); err != nil || e.Type() == fs.ModeSocket {
			return err
		}
		target, _ := os.Readlink(path)
		fmt.Fprintf(&text, "%q %o %d:%d %v %d %d %s", path[len(root):], s.Mode, s.Uid, s.Gid, s.Mtim, s.Nlink, s.Rdev, target)
		if e.Type().IsRegular() {
			content, _ := os.ReadFile(path)
			fmt.Fprintf(&text, " %d %d %d sparse=%v", len(content), bytes.IndexByte(content, 'm'), bytes.Count(content, []byte("od")), s.Blocks*1024 < s.Size)
		}
		for _, name := range []string{"user.note", "security.capability", "system.posix_acl_access", "system.posix_acl_default"} {
			value, _ := sysx.LGetxattr(path, name)
			fmt.Fprintf(&text, " [%x]", value)
		}
		text.WriteByte('\n')
		return nil
	}))
	return text.String()
}

func TestACopyKeepsEverythingThroughAPowerCut(t *testing.T) {
	for filesystem, size := range map[string]int64{api.FilesystemExt4: small, api.FilesystemXFS: 300 << 20} {
		t.Run(filesystem, func(t *testing.T) {
			source := everyKindOfFile(t)
			r := newRig(t, size)
			r.attachment.Volume.Filesystem, r.attachment.Volume.Format = filesystem, true
			r.must(errors.Join(r.up(), unix.Setxattr(r.file(""), "system.posix_acl_default", acl, 0)))
			want := r.describe(source)
			job := r.job(1, from(source, "binds/all"), from(source+"/program", "binds/one"), fromImage("last"))
			var copied, toCopy int64
			job.Image = func(context.Context, api.Place, string, func(string) error) error {
				copied, toCopy = r.Progress("db")
				return nil
			}
			r.must(r.Fill(t.Context(), "db", "", job))
			if copied != toCopy || copied < 3<<20 || copied > 3<<20+8<<10 {
				t.Errorf("%d of %d bytes were copied", copied, toCopy)
			}
			r.powerCut()
			r.must(r.release("binds/all", "binds/one"))
			if got := r.describe(r.file("binds/all")); got != want {
				t.Errorf("the copy is\n%swant\n%s", got, want)
			}
			if got := r.describe(source); got != want {
				t.Errorf("the original became\n%swant\n%s", got, want)
			}
			r.has("binds/one", "code")
			r.has("binds/all/socket", missing)
		})
	}
}

func TestACopyStopsWithinAFile(t *testing.T) {
	source := t.TempDir()
	if err := os.WriteFile(source+"/large", make([]byte, 8<<20), 0o600); err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var copied int64
	err := intake.Tree{Path: source}.Copy(ctx, t.TempDir()+"/copy", func(bytes int64) { copied += bytes; cancel() })
	if !errors.Is(err, context.Canceled) || copied > 1<<20 {
		t.Errorf("got %v after %d bytes", err, copied)
	}
	err = intake.Tree{Path: source}.Copy(t.Context(), t.TempDir()+"/copy", func(int64) { _ = os.Truncate(source+"/large", 9<<20) })
	wantError(t, err, "changed while it was being copied")
	wantError(t, intake.Tree{Path: source}.Copy(t.Context(), source+"/copy", func(int64) {}), "into itself")
}

func TestASourceThatCannotBeCopiedChangesNothing(t *testing.T) {
	r := mountedRig(t)
	large := r.source("")
	r.must(os.WriteFile(large+"/large", bytes.Repeat([]byte{1}, 20<<20), 0o600))
	for want, found := range map[string]cluster.Finding{
		"takes 20.0 MiB and the volume has 1": {Exists: true, HasData: true, Path: large},
		"no longer has it":                    {},
		"cannot be copied; list it":           {Exists: true, Remote: true},
		"stop backup":                         {Exists: true, HasData: true, Path: r.source("x"), UsedBy: []string{"backup"}},
	} {
		job := r.job(1, fromImage("first"), replacing(from("/somewhere", "second")))
		job.Look = func(context.Context, string, string) (cluster.Finding, error) { return found, nil }
		wantError(t, r.Fill(t.Context(), "db", "", job), want)
		r.hasOnlyItsOwn()
	}
}
