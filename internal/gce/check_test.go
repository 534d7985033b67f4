package gce

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lab/gcetest"
)

type edit = func(*gcetest.Project)

func deny(permissions ...string) edit { return func(p *gcetest.Project) { p.Denied = permissions } }

func replica(zone, state string) edit { return func(p *gcetest.Project) { p.Replicas[zone] = state } }

func said(lacks cluster.Lacks) string {
	var all []string
	for _, l := range lacks {
		all = append(all, fmt.Sprintf("%s %s: %s", map[cluster.Severity]string{cluster.Doubtful: "doubtful", cluster.Blocking: "blocking"}[l.Severity], l.Code, l.Message))
	}
	return strings.Join(all, "\n")
}

// wantLack takes the beginning of the only lack and a part of its message, or nothing.
func wantLack(t *testing.T, lacks cluster.Lacks, begins, has string) {
	t.Helper()
	if got := said(lacks); len(lacks) > 1 || (got == "") != (begins == "") || !strings.HasPrefix(got, begins) || !strings.Contains(got, has) {
		t.Errorf("got %q, want %q with %q", got, begins, has)
	}
}

const (
	refused   = "blocking disk_refused"
	unchecked = "doubtful disk_unchecked"
)

func TestTheCheckOfAnAttach(t *testing.T) {
	c, ctx := newCloud(t, nil, nil), t.Context()
	c.must(c.vm("holder").ForceAttach(ctx, gcetest.Disk))
	for _, test := range []struct {
		change      edit
		vm          string
		begins, has string
	}{
		{change: deny()},
		{change: func(p *gcetest.Project) { p.KeyRevoked = true }, begins: refused, has: "invalid_grant"},
		{change: deny("compute.instances.get"), begins: refused, has: "compute.instances.get"},
		{change: deny(mayAttach), begins: refused, has: mayAttach},
		{change: deny(mayUse), begins: refused, has: mayUse},
		{change: deny(mayActAs), begins: refused, has: "serviceAccountUser"},
		{change: deny(mayDetach), begins: "doubtful disk_refused", has: mayDetach},
		{change: deny(mayDetach), vm: gcetest.Instance("holder"), begins: refused, has: mayDetach},
		{change: func(p *gcetest.Project) { p.VMs["a"] = gcetest.Missing }, begins: refused, has: "was not found"},
		{change: func(p *gcetest.Project) { p.VMs["a"] = "TERMINATED" }, begins: refused, has: "not this host"},
		{change: deny(), vm: gcetest.InstanceIn("r1-c", "a"), begins: refused, has: "is in r1-c, and the disk is in r1-a and r1-b"},
		{change: func(p *gcetest.Project) { p.DiskStatus = gcetest.Missing }, begins: refused, has: "disks/data does not exist"},
		{change: func(p *gcetest.Project) { p.DiskStatus = "UNAVAILABLE" }, begins: refused, has: "UNAVAILABLE"},
		{change: func(p *gcetest.Project) { p.DiskStatus = "RESTORING" }, begins: "doubtful disk_refused", has: "RESTORING"},
		{change: func(p *gcetest.Project) { p.AccessMode = "READ_WRITE_MANY" }, begins: refused, has: "READ_WRITE_SINGLE"},

		{change: replica("r1-a", "OutOfSync"), begins: "blocking disk_degraded", has: "r1-a, is out of sync"},
		{change: replica("r1-a", "CatchingUp"), begins: "blocking disk_degraded", has: "catching up"},
		{change: replica("r1-b", "OutOfSync"), vm: gcetest.Instance("holder"), begins: "doubtful disk_degraded", has: "only in r1-a"},
		{change: func(p *gcetest.Project) { delete(p.Replicas, "r1-b") }, begins: unchecked, has: "no recent state"},

		{change: deny("compute.instances.list"), begins: unchecked, has: "compute.instances.list"},
		{change: deny("compute.disks.list"), begins: unchecked, has: "compute.disks.list"},
		{change: deny("compute.disks.get"), begins: unchecked, has: "compute.disks.get"},
		{change: deny("monitoring.timeSeries.list"), begins: unchecked, has: "roles/monitoring.viewer"},
		{change: deny("compute.zoneOperations.get"), begins: unchecked, has: "compute.zoneOperations.get"},
	} {
		if test.vm == "" {
			test.vm = gcetest.Instance("a")
		}
		undo := c.api.Change(test.change)
		lacks, complete := CheckAttach(ctx, c.config, test.vm, gcetest.Disk)
		if wantLack(t, lacks, test.begins, test.has); !complete {
			t.Errorf("%q counts as no answer", said(lacks))
		}
		undo()
	}
	c.expect("attachDisk holder")
}

func TestADiskThatIsNotAttachedNeedsNoSamples(t *testing.T) {
	c := newCloud(t, nil, nil)
	c.api.Change(func(p *gcetest.Project) { clear(p.Replicas) })
	lacks, _ := CheckAttach(t.Context(), c.config, gcetest.Instance("a"), gcetest.Disk)
	wantLack(t, lacks, "", "")
}

func TestNoPassingFailureOfAnyCallBlocks(t *testing.T) {
	var calls, failing, status atomic.Int32
	c := newCloud(t, nil, func(w http.ResponseWriter, r *http.Request, api http.Handler) {
		switch {
		case calls.Add(1) != failing.Load():
			api.ServeHTTP(w, r)
		case status.Load() == http.StatusForbidden && r.URL.Path != "/token":
			gcetest.Refuse(w, http.StatusForbidden, "rateLimitExceeded", "slow down")
		default:
			http.Error(w, "<html>", http.StatusBadGateway)
		}
	})
	c.must(c.vm("a").ForceAttach(t.Context(), gcetest.Disk))
	const callsOfALook = 8
	for _, s := range []int32{http.StatusForbidden, http.StatusBadGateway} {
		for call := range int32(callsOfALook + 1) {
			calls.Store(0)
			failing.Store(call + 1)
			status.Store(s)
			lacks, complete := CheckAttach(t.Context(), c.config, gcetest.Instance("a"), gcetest.Disk)
			if complete != (call == callsOfALook) || complete != (len(lacks) == 0) || lacks.Worst().Severity > cluster.Doubtful {
				t.Errorf("a %d at call %d gave %q, complete: %v", s, call+1, said(lacks), complete)
			}
		}
	}
}

func TestAVMsScopesCountOnlyIfItsAccountIsTheLogin(t *testing.T) {
	c := newCloud(t, nil, nil)
	for _, test := range []struct {
		scope   string
		isLogin bool
		begins  string
	}{{computeScope + ".readonly", true, refused}, {computeScope + ".readonly", false, ""}, {computeScope, true, ""}, {cloudScope, true, ""}} {
		l := look{Client: c.Client}
		l.atAccount(t.Context(), account{Email: "node@lab.invalid", Scopes: []string{test.scope}}, test.isLogin)
		wantLack(t, l.lacks, test.begins, "")
	}
}

func TestTheCheckOfAStart(t *testing.T) {
	c := newCloud(t, nil, nil)
	for _, test := range []struct {
		change      edit
		begins, has string
	}{
		{change: func(p *gcetest.Project) { p.VMs["a"] = "TERMINATED" }},
		{change: deny("compute.instances.get", "compute.instances.list")},
		{deny(mayStart), refused, mayStart},
		{func(p *gcetest.Project) { p.KeyRevoked = true }, refused, "login"},
		{func(p *gcetest.Project) { p.VMs["a"], p.Denied = gcetest.Missing, []string{"compute.instances.list"} }, refused, "does not exist"},
	} {
		undo := c.api.Change(test.change)
		lacks, _ := CheckStart(t.Context(), c.config, gcetest.Instance("a"))
		wantLack(t, lacks, test.begins, test.has)
		undo()
	}
	c.expect("")
}

func TestAnAttachThatCannotWorkEndsWithItsCause(t *testing.T) {
	c := newCloud(t, nil, nil)
	fails := func(vm *Instance, cause string) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		if err := vm.ForceAttach(ctx, gcetest.Disk); err == nil || ctx.Err() != nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want %q at once", err, cause)
		}
	}
	for _, test := range []struct {
		change edit
		cause  string
	}{
		{func(p *gcetest.Project) { p.KeyRevoked = true }, "invalid_grant"},
		{func(p *gcetest.Project) { p.VMs["a"] = gcetest.Missing }, "404"},
		{deny(mayAttach), mayAttach},
	} {
		undo := c.api.Change(test.change)
		fails(c.vm("a"), test.cause)
		undo()
	}
	fails(c.Instance(gcetest.InstanceIn("r1-c", "a")), "no replica in the zone")

	stranger := httptest.NewUnstartedServer(c.api)
	stranger.Config.ErrorLog = log.New(io.Discard, "", 0)
	stranger.StartTLS()
	c.endpoint = stranger.URL
	fails(c.vm("a"), "certificate")
	stranger.Close()
	c.patience = time.Millisecond
	fails(c.vm("a"), "connection refused")

	var key map[string]string
	c.must(json.Unmarshal(c.api.Key(stranger.URL), &key))
	key["private_key"] = key["private_key"][:200]
	text, err := json.Marshal(key)
	c.must(errors.Join(err, os.WriteFile(c.config.Credentials, text, 0o600)))
	if _, err := New(c.config); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
	c.expect("")
}

func TestAVMWithNoAccountIsRefusedForGoodAndABusyServerIsNot(t *testing.T) {
	statuses := []int{http.StatusNotFound, http.StatusServiceUnavailable, http.StatusOK}
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Metadata-Flavor") != "Google" {
			t.Error("the request lacks the header")
		}
		w.WriteHeader(statuses[calls.Add(1)-1])
		fmt.Fprint(w, `{"access_token": "t", "expires_in": 3599, "token_type": "Bearer"}`)
	}))
	defer server.Close()
	for _, passes := range []bool{false, true} {
		if _, err := vmAccount(server.URL).Token(); err == nil || worthRetrying(err) != passes {
			t.Errorf("got %v", err)
		}
	}
	if token, err := vmAccount(server.URL).Token(); err != nil || token.AccessToken != "t" || time.Until(token.Expiry).Round(time.Hour) != time.Hour {
		t.Errorf("got %v, %v", token, err)
	}
}

func TestTheOtherAPIsAreBesideTheEndpoint(t *testing.T) {
	for endpoint, want := range map[string]string{
		"https://compute.googleapis.com/compute/v1":      "https://iam.googleapis.com/v1",
		"https://www.googleapis.com/compute/v1":          "https://iam.googleapis.com/v1",
		"https://compute-my.p.googleapis.com/compute/v1": "https://iam-my.p.googleapis.com/v1",
		"http://client:8099/compute/v1":                  "http://client:8099/v1",
	} {
		if got := (&Client{endpoint: endpoint}).beside("iam", "v1"); got != want {
			t.Errorf("%s gave %s", endpoint, got)
		}
	}
}

func TestOfTwoStatesAtOneTimeTheWorseCounts(t *testing.T) {
	const one = `{"metric": {"labels": {"replica_zone": "z", "state": %q}}, "points": [{"interval": {"endTime": "2026-01-01T00:00:00Z"}, "value": {"int64Value": "1"}}]}`
	var all []series
	if err := json.Unmarshal(fmt.Appendf(nil, "["+one+","+one+"]", "Synced", "OutOfSync"), &all); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if slices.Reverse(all); latestState(all, "z") != "OutOfSync" {
			t.Errorf("got %s", latestState(all, "z"))
		}
	}
}
