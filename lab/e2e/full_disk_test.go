package e2e

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/loops"
	"github.com/incumbent-ha/incumbent/lab"
)

const smallDiskSize = 16 << 20

// smallDisk moves the state folder to a small tmpfs, with the daemon stopped meanwhile.
// A power cut puts the host back on the files that it had before.
func (c *cluster) smallDisk(host string) {
	c.t.Helper()
	c.stopService(host, lab.ServiceDaemon)
	c.run(host, "sh", "-ec", `mkdir /mnt/small; mount -t tmpfs -o size=$1,nr_inodes=256,mode=700 none /mnt/small
		cp -a "$0/." /mnt/small; mount --bind /mnt/small "$0"; umount /mnt/small; rmdir /mnt/small`, stateDir, fmt.Sprint(smallDiskSize))
	c.startService(host, lab.ServiceDaemon)
}

// fillDisk takes every block and inode of a host's smallDisk, and each one that is freed later.
func (c *cluster) fillDisk(host string) (heal func()) {
	c.t.Helper()
	return c.fill(host, stateDir)
}

func (c *cluster) fill(host, dir string) (heal func()) {
	c.t.Helper()
	// The folder stays open, so that nothing else is filled if the host loses its mount.
	root, err := os.OpenRoot(c.host(host).LivePath(dir))
	c.must(err)
	c.must(root.Mkdir("ballast", 0o700))
	ballast, err := root.Create("ballast/blocks")
	c.must(err)
	var fs unix.Statfs_t
	if c.must(unix.Fstatfs(int(ballast.Fd()), &fs)); fs.Type != unix.TMPFS_MAGIC || fs.Blocks*uint64(fs.Bsize) != smallDiskSize {
		c.t.Fatalf("%s on %s is not a small disk", dir, host)
	}
	block, files := make([]byte, 4096), 0
	take := func() {
		for err := error(nil); err == nil; {
			_, err = ballast.Write(block)
		}
		for root.WriteFile(fmt.Sprint("ballast/", files), nil, 0o600) == nil {
			files++
		}
	}
	take()
	ctx, stop := context.WithCancel(context.Background())
	var filler sync.WaitGroup
	filler.Go(func() {
		for loops.Sleep(ctx, time.Millisecond) {
			take()
		}
	})
	heal = sync.OnceFunc(func() {
		stop()
		filler.Wait()
		_, _, _ = ballast.Close(), root.RemoveAll("ballast"), root.Close() // A disk that stays full fails the test.
	})
	c.t.Cleanup(heal)
	return heal
}

// readOnlyDisk lets no file of the state folder be opened for writing. It works on any host.
func (c *cluster) readOnlyDisk(host string) (heal func()) {
	c.t.Helper()
	c.run(host, "mount", "--bind", "-o", "ro", stateDir, stateDir)
	return func() { c.run(host, "umount", "--lazy", stateDir) }
}

// awaitDisk waits until a node warns of its disks with this code alone, or with "" of nothing.
func (c *cluster) awaitDisk(node string, code api.Code, words string) {
	c.t.Helper()
	began := time.Now()
	c.awaitNode(node, node, fmt.Sprintf("the warning %q of its disk", code), func(n api.NodeStatus) bool {
		var codes api.Code
		for _, w := range n.Warnings {
			if w.Code == api.CodeSaveFailed || w.Code == api.CodeStateDiskFull {
				if codes += w.Code; !strings.Contains(w.Message, words) {
					return false
				}
			}
		}
		return n.Online && codes == code
	})
	c.t.Logf("%s: %q after %v", node, code, time.Since(began).Round(time.Millisecond))
}

// intoTheReserve is how many large secrets use up the step by which the reserve is topped up.
const intoTheReserve = 22

// keepsOnlySmallVersions is for a controller that is using its reserve.
func (c *cluster) keepsOnlySmallVersions() {
	c.t.Helper()
	c.apply(policy("web", "env: {LARGE: "+strings.Repeat("x", 20<<10)+"}"))
	c.apply(policy("web"))
	poll(c, "the large version to be dropped", func(all []api.PolicyVersion) bool {
		return len(all) == 3 && all[2].InForce && all[0].Kept && !all[1].Kept
	}, func(ctx context.Context) ([]api.PolicyVersion, error) { return c.api("ctl").History(ctx, "web") })
}

func TestUnwellDisksAreToldAndFullOnesKeepWorking(t *testing.T) {
	c := start(t)
	hosts := append(c.runners(), "ctl")
	for _, host := range hosts {
		c.smallDisk(host)
	}
	run := c.serve()
	standbys := c.runners(run.Node)

	t.Log("standbys that cannot save say so before any vote, and say when they can again")
	writable, unstall := c.readOnlyDisk(standbys[0]), c.stallDisk(standbys[1])
	c.awaitDisk(standbys[0], api.CodeSaveFailed, "is read-only")
	c.awaitDisk(standbys[1], api.CodeSaveFailed, "does not answer")
	c.awaitStatus("ctl", "web", "neither to count, and the one that is sure to fail to be excluded", func(s api.PolicyStatus) bool {
		return len(s.Failover.Standbys) == 0 && len(s.Lease.ExcludedNodes) == 1
	})
	writable()
	unstall()
	c.awaitDisk(standbys[0], "", "")
	c.awaitDisk(standbys[1], "", "")

	t.Log("the runtime's disk counts too")
	const runtimeDir = "/var/lib/containerd"
	c.run(standbys[0], "mount", "-t", "tmpfs", "-o", fmt.Sprint("nr_inodes=256,size=", smallDiskSize), "none", runtimeDir)
	free := c.fill(standbys[0], runtimeDir)
	c.awaitDisk(standbys[0], api.CodeStateDiskFull, runtimeDir)
	free()
	c.run(standbys[0], "umount", "--lazy", runtimeDir)

	t.Log("with every disk full, daemons restart, and moves and stops work")
	for _, host := range hosts {
		free = c.fillDisk(host)
	}
	for _, host := range []string{"ctl", run.Node} {
		c.must(c.host(host).RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	}
	for _, host := range hosts {
		c.awaitDisk(host, api.CodeStateDiskFull, stateDir)
	}
	c.Keeps(run, outlast)
	c.incumbent("move", "web", "--to", standbys[0])
	run = c.AwaitTakeover(run)
	c.incumbent("stop", "web")
	c.AwaitGone(run)

	t.Log("past its reserve the controller refuses, and says why")
	ctl, saved := c.api("ctl"), 0
	for {
		_, err := ctl.SetSecret(c.ctx(), fmt.Sprint("s", saved), []byte(strings.Repeat(rand.Text(), 2000)))
		if api.CodeOf(err) == api.CodeStateDiskFull {
			break
		}
		c.must(err)
		if saved++; saved == intoTheReserve {
			c.keepsOnlySmallVersions()
		}
	}
	if t.Logf("the reserve took %d large secrets", saved); saved < intoTheReserve {
		t.Error("there was no reserve")
	}
	c.refused("ctl", "", []string{"incumbent", "start", "web"}, stateDir+" on ctl is full")
	free()
	c.incumbent("start", "web")
	c.awaitCopy("web", 0)

	t.Log("a controller that starts on a read-only disk opens once it is mended, with all that it acknowledged")
	writable = c.readOnlyDisk("ctl")
	c.must(c.host("ctl").RestartService(c.ctx(), lab.ServiceDaemon, syscall.SIGKILL))
	c.awaitDisk("ctl", api.CodeSaveFailed, "is read-only")
	writable()
	poll(c, "every secret", func(all []api.Secret) bool { return len(all) == saved }, c.api("ctl").Secrets)
	if log := c.host("ctl").Log(lab.ServiceDaemon); strings.Count(log, "is full") > 10 {
		t.Errorf("the log is flooded:\n%s", log)
	}
}
