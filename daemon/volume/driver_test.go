package volume

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/lab/gcetest"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// deviceless is an attachment whose attach, if the driver succeeds, ends with noDevice.
func deviceless(t *testing.T, v api.Volume) Attachment {
	v.Device, v.AttachTimeout = filepath.Join(t.TempDir(), "device"), api.Duration(labtest.Patience)
	return Attachment{Policy: "db", Token: 7, Volume: v, Instance: gcetest.Instance("n1")}
}

const noDevice = "did not appear"

// heldFor confirms a lease so many times, and then lets it lapse.
func heldFor(t *testing.T, times int) (context.Context, Confirm) {
	ctx, lapse := context.WithCancel(t.Context())
	t.Cleanup(lapse)
	return ctx, func(context.Context) error {
		if times--; times < 0 {
			lapse()
		}
		return ctx.Err()
	}
}

// cloud returns a node's options for a local server. Front sees each request first, and may answer it.
func cloud(t *testing.T, act func(verb, host string) error, front func(http.ResponseWriter, *http.Request) bool) Options {
	compute, err := gcetest.New(act)
	labtest.Must(t, err)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !front(w, r) {
			compute.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(server.Close)
	key := filepath.Join(t.TempDir(), "key.json")
	labtest.Must(t, os.WriteFile(key, compute.Key(server.URL), 0o600))
	return Options{Dir: t.TempDir(), GCE: config.GCE{Endpoint: server.URL + "/compute/v1", Credentials: key}}
}

func restarted(t *testing.T, o Options) *Manager {
	m := New(o)
	if policies, err := m.Recover(); err != nil || len(policies) != 1 || m.Mounted("db") {
		t.Fatalf("recovered %v, %v; mounted: %v", policies, err, m.Mounted("db"))
	}
	return m
}

func TestTheAttachCommandRunsOnlyUnderALeaseAndIsRepeatedAsItWas(t *testing.T) {
	o, log := Options{Dir: t.TempDir()}, filepath.Join(t.TempDir(), "log")
	attachment := deviceless(t, api.Volume{Driver: api.DriverExec, Attach: []string{"sh", "-c", `echo "$INCUMBENT_PREVIOUS_NODE" >>"$0"`, log}})
	attachment.Previous = "n2"
	ctx, confirm := heldFor(t, 0)
	wantError(t, New(o).Attach(ctx, attachment, confirm), "canceled")

	attachment.Previous = "" // The next daemon's agent does not know.
	wantError(t, restarted(t, o).Attach(t.Context(), attachment, held), noDevice)
	if got, _ := os.ReadFile(log); string(got) != "n2\n" {
		t.Errorf("the commands wrote %q", got)
	}
}

func TestARefusedForceAttachIsNotSentAgainWithNoLease(t *testing.T) {
	var sent atomic.Int32
	o := cloud(t, func(string, string) error { return nil }, func(w http.ResponseWriter, r *http.Request) bool {
		refuse := strings.HasSuffix(r.URL.Path, "/attachDisk") && sent.Add(1) == 1
		if refuse {
			gcetest.Refuse(w, http.StatusForbidden, "rateLimitExceeded", "slow down")
		}
		return refuse
	})
	ctx, confirm := heldFor(t, 1)
	err := New(o).Attach(ctx, deviceless(t, api.Volume{Driver: api.DriverGCE, Disk: gcetest.Disk}), confirm)
	if !errors.Is(err, context.Canceled) || sent.Load() != 1 {
		t.Errorf("got %v after %d calls", err, sent.Load())
	}
}

func TestTheNextDaemonWaitsOutAForceAttachThatIsUnderWay(t *testing.T) {
	ctx, die := context.WithCancel(t.Context())
	defer die()
	slow := make(chan struct{})
	finish := sync.OnceFunc(func() { close(slow) })
	o := cloud(t, func(string, string) error { <-slow; return nil }, func(_ http.ResponseWriter, r *http.Request) bool {
		switch {
		case !strings.HasSuffix(r.URL.Path, "/wait"):
		case ctx.Err() == nil:
			die()
		default:
			finish()
		}
		return false
	})
	attachment := deviceless(t, api.Volume{Driver: api.DriverGCE, Disk: gcetest.Disk})
	wantError(t, New(o).Attach(ctx, attachment, held), "canceled")
	wantError(t, restarted(t, o).Attach(t.Context(), attachment, held), noDevice)
}
