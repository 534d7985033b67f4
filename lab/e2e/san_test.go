package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/labtest"
	"github.com/incumbent-ha/incumbent/lab/storage"
	"github.com/incumbent-ha/incumbent/lab/testapp"
	"github.com/incumbent-ha/incumbent/lab/trace"
)

const (
	sanDevice = "/dev/lab-disk"
	// job has the test workload checkpoint to the volume.
	job = "command: [/workload, --job, /data]"
)

// san is a disk array that the exec driver calls over a socket. It gives the
// disk to one host at a time, and fails the others' reads and writes.
type san struct {
	*storage.Disk
	c *cluster
	// slow, while it is locked, holds attaches up. asked counts those calls too.
	slow  sync.Mutex
	asked atomic.Int32

	mu    sync.Mutex
	ports map[string]*storage.Port
	calls []string
}

func (c *cluster) san(size int64) *san {
	c.t.Helper()
	disk, err := storage.New(size)
	c.must(err)
	s := &san{Disk: disk, c: c, ports: map[string]*storage.Port{}}
	listener, err := net.Listen("unix", filepath.Join(c.Dir(), "san.sock"))
	c.must(err)
	server := httptest.NewUnstartedServer(s)
	c.must(server.Listener.Close())
	server.Listener = listener
	server.Start()
	c.t.Cleanup(func() {
		server.Close()
		for _, port := range s.ports {
			c.must(port.Close())
		}
		c.must(disk.Close())
	})
	return s
}

// volume is a policy's line for the disk, with more keys.
func (*san) volume(keys ...string) string {
	call := func(verb string) string {
		return `[sh, -c, 'curl -sS --fail-with-body --unix-socket /lab/san.sock "http://san/` + verb + `/$INCUMBENT_NODE"']`
	}
	return fmt.Sprintf("volume: {driver: exec, device: %s, attach: %s, detach: %s, %s}",
		sanDevice, call("attach"), call("detach"), strings.Join(keys, ", "))
}

func (s *san) awaitAsked(calls int32) {
	s.c.t.Helper()
	labtest.Await(s.c.t, fmt.Sprint("call ", calls, " to the storage"), func() error {
		if s.asked.Load() < calls {
			return os.ErrNotExist
		}
		return nil
	})
}

func (s *san) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	verb, node, _ := strings.Cut(r.URL.Path[1:], "/")
	s.asked.Add(1)
	s.slow.Lock()
	defer s.slow.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls = append(s.calls, verb+" "+node)
	err := s.unplug(node)
	if verb == "attach" {
		err = errors.Join(err, s.attach(node))
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

func (s *san) attach(node string) error {
	for _, port := range s.ports {
		if err := port.Fence(); err != nil {
			return err
		}
	}
	host, err := s.c.Host(node)
	if err != nil {
		return err
	}
	port, err := s.Connect()
	if err != nil {
		return err
	}
	s.ports[node] = port
	return errors.Join(port.MakeNode(host.LivePath(port.Name())), os.Symlink(port.Name(), host.LivePath(sanDevice)))
}

func (s *san) unplug(node string) error {
	port := s.ports[node]
	host, err := s.c.Host(node)
	if port == nil || err != nil {
		return err
	}
	delete(s.ports, node)
	return errors.Join(port.Fence(), os.RemoveAll(host.LivePath(sanDevice)), os.RemoveAll(host.LivePath(port.Name())), port.Close())
}

// fail makes a host's path to the disk fail.
func (s *san) fail(node string) {
	s.c.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.c.must(s.ports[node].Fence())
}

// cutPower loses what the host had not synced, which a kill alone would write out.
func (s *san) cutPower(node string) {
	s.c.t.Helper()
	s.c.must(s.c.host(node).Freeze())
	s.fail(node)
	s.c.must(s.c.host(node).Kill())
}

// takeCalls returns the attaches and detaches since it was last called.
func (s *san) takeCalls() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	calls := strings.Join(s.calls, ", ")
	s.calls = nil
	return calls
}

func (s *san) run(argv ...string) string {
	s.c.t.Helper()
	out, err := s.Run(s.c.ctx(), argv...)
	s.c.must(err)
	return out
}

func (s *san) sum() string {
	s.c.t.Helper()
	sum, err := s.Sum()
	s.c.must(err)
	return sum
}

func mountPoint(name string) string { return "/run/incumbent-volumes/" + name }

// mountOf is a host's line for a policy's volume, with the mount's id, or empty.
func (c *cluster) mountOf(node, name string) string {
	c.t.Helper()
	for line := range strings.Lines(c.run(node, "cat", "/proc/self/mountinfo")) {
		if slices.Contains(strings.Fields(line), mountPoint(name)) {
			return line
		}
	}
	return ""
}

func (c *cluster) awaitUnmounted(node, name string) {
	c.t.Helper()
	c.awaitPlacement(node, name, node, api.PlacementStandby)
	if mount := c.mountOf(node, name); mount != "" {
		c.t.Fatalf("%s is a standby, and has the mount %s", node, mount)
	}
}

// awaitProgress waits until a copy's job has made a checkpoint of its own. It
// must have resumed from the one before, or later.
func (c *cluster) awaitProgress(run trace.Run, before testapp.Progress) (now testapp.Progress) {
	c.t.Helper()
	labtest.Await(c.t, fmt.Sprint("a checkpoint from ", run), func() error {
		response, err := c.host("client").HTTPClient(2 * time.Second).Get("http://" + run.Node + ":8080/job")
		if err != nil {
			return err
		}
		defer response.Body.Close()
		if err = json.NewDecoder(response.Body).Decode(&now); err == nil && (now.Instance != run.Instance || now.Saved <= max(now.Resumed, before.Saved)) {
			err = fmt.Errorf("it is at %+v", now)
		}
		return err
	})
	if now.Instance != before.Instance && now.Resumed < before.Saved {
		c.t.Fatalf("the job had saved item %d, and resumed from %d", before.Saved, now.Resumed)
	}
	return now
}

// awaitCheck waits for a health check of a node to give a status.
func (c *cluster) awaitCheck(node, check string, status int) {
	c.t.Helper()
	labtest.Await(c.t, fmt.Sprint(status, " from ", node, " for ", check), func() error {
		response, err := c.host("client").HTTPClient(5 * time.Second).Get("http://" + node + ":7444/healthz/" + check)
		if err != nil {
			return err
		}
		if err = response.Body.Close(); response.StatusCode != status {
			return errors.New(response.Status)
		}
		return err
	})
}
