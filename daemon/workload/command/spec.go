package command

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
)

// maxAccounts bounds what is read of a container's /etc/passwd or /etc/group.
const maxAccounts = 4 << 20

// shape turns a container's first process into the command, which keeps its confinement. Root is the container's root folder.
func shape(p *specs.Process, req api.ExecRequest, root string) error {
	p.Args, p.Cwd = req.Command, cmp.Or(req.Workdir, p.Cwd)
	p.Terminal, p.ConsoleSize = req.Terminal != nil, nil
	if size := req.Terminal; size != nil {
		p.ConsoleSize = &specs.Box{Height: uint(size.Rows), Width: uint(size.Columns)}
		p.Env = slices.Insert(p.Env, 0, "TERM=xterm")
	}
	p.Env = lastOfEach(slices.Concat(p.Env, req.Env))
	if req.User == "" {
		return nil
	}
	found, err := user.GetExecUser(req.User, nil, accounts(root, "etc/passwd"), accounts(root, "etc/group"))
	if err != nil {
		return api.Errorf(api.CodeNotFound, "the container has no user or group %.100q", req.User).WithRemedy("give one from its /etc/passwd, or UID:GID as numbers")
	}
	p.User = specs.User{UID: uint32(found.Uid), GID: uint32(found.Gid), Umask: p.User.Umask}
	for _, gid := range append([]int{found.Gid}, found.Sgids...) {
		p.User.AdditionalGids = append(p.User.AdditionalGids, uint32(gid))
	}
	// Docker leaves these out for a container that does not run as root. Any other user loses them as the program starts.
	if c := p.Capabilities; c != nil && found.Uid == 0 {
		c.Effective, c.Permitted = c.Bounding, c.Bounding
	}
	return nil
}

// lastOfEach keeps the last value of each variable.
func lastOfEach(env []string) (kept []string) {
	seen := map[string]bool{}
	for _, variable := range slices.Backward(env) {
		if name, _, _ := strings.Cut(variable, "="); !seen[name] {
			seen[name], kept = true, append(kept, variable)
		}
	}
	slices.Reverse(kept)
	return kept
}

// accounts is empty if the container has no such file.
func accounts(root, name string) io.Reader {
	text, _ := readInside(root, name)
	return bytes.NewReader(text)
}

// readInside trusts nothing of the container's: no link leads out of it, and no device or pipe is opened.
func readInside(root, name string) ([]byte, error) {
	dir, err := unix.Open(root, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(dir)
	handle, err := unix.Openat2(dir, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_MAGICLINKS})
	if err != nil {
		return nil, err
	}
	defer unix.Close(handle)
	var stat unix.Stat_t
	if err := unix.Fstat(handle, &stat); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil, errors.Join(errors.New("it is not a file"), err)
	}
	file, err := os.Open(fmt.Sprintf("/proc/self/fd/%d", handle))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// What the kernel makes up, as in /proc, has the size 0 and may never end.
	return io.ReadAll(io.LimitReader(file, min(stat.Size, maxAccounts)))
}
