package gce

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

// The permissions that the calls need.
const (
	mayAttach = "compute.instances.attachDisk"
	mayDetach = "compute.instances.detachDisk"
	mayStart  = "compute.instances.start"
	mayUse    = "compute.disks.use"
	mayActAs  = "iam.serviceAccounts.actAs"
)

// look is one round of read-only calls, each sent once. A lack that it finds is
// Blocking only if the real calls are sure to fail: an account that may make
// those, and not the check's, must keep its failover.
type look struct {
	*Client
	lacks cluster.Lacks
	// silent is set once a call has had no answer, or one that may pass.
	silent bool
}

// CheckAttach finds what would keep a VM, which is this host, from force-attaching
// a disk. Complete is false if a call had no answer.
func CheckAttach(ctx context.Context, o config.GCE, instance, disk string) (lacks cluster.Lacks, complete bool) {
	var l look
	if l.signIn(o) && l.atOwnVM(ctx, instance, disk, o.Credentials == metadata) {
		l.atDisk(ctx, disk, zoneOf(instance))
	}
	return l.lacks, !l.silent
}

// CheckStart finds what would keep this host from starting a VM, which is nothing
// if the account only may not ask. Complete is false if a call had no answer.
func CheckStart(ctx context.Context, o config.GCE, instance string) (lacks cluster.Lacks, complete bool) {
	var l look
	if l.signIn(o) {
		l.needs(ctx, instance, mayStart)
		if err := l.read(ctx, instance, &machine{}); err != nil {
			l.failed("the VM", instance, err)
		}
	}
	if worst := l.lacks.Worst(); l.silent || worst.Severity >= cluster.Blocking {
		return cluster.Lacks{worst}, !l.silent
	}
	return nil, true
}

// note keeps, of each code, the first of the severest.
func (l *look) note(code api.Code, severity cluster.Severity, format string, args ...any) {
	if !slices.ContainsFunc(l.lacks, func(old cluster.Lack) bool { return old.Code == code && old.Severity >= severity }) {
		l.lacks = l.lacks.With(cluster.Lack{Code: code, Severity: severity, Message: strings.Join(strings.Fields(fmt.Sprintf(format, args...)), " ")})
	}
}

func (l *look) refused(format string, args ...any) {
	l.note(api.CodeDiskRefused, cluster.Blocking, format, args...)
}

// unknown notes the error of a call that only a check makes.
func (l *look) unknown(what string, err error, remedy string) {
	if worthRetrying(err) {
		l.silent = true
		// The layers of a network's error have ports and times, which differ at each try.
		for errors.Unwrap(err) != nil {
			err = errors.Unwrap(err)
		}
		remedy = "check this host's path to Google's APIs"
	}
	l.note(api.CodeDiskUnchecked, cluster.Doubtful, "cannot check %s: %v; %s", what, err, remedy)
}

// failed notes the error of a call about a resource that the real calls name too.
func (l *look) failed(what, resource string, err error) {
	switch refusal, _ := errors.AsType[*Error](err); {
	case worthRetrying(err), refusal != nil && !refusal.holdsForAnyCall():
		l.unknown(what, err, "give the account roles/compute.viewer")
	case refusal != nil && refusal.Status == http.StatusNotFound:
		l.refused("%s does not exist; check its name in the policy", resource)
	default:
		l.refused("Compute Engine takes no call from this host: %v; check `gce` in its config, and its VM's scopes", err)
	}
}

// holdsForAnyCall is true of a refusal that is not about the permission for one call.
func (e *Error) holdsForAnyCall() bool {
	return e.Status == http.StatusNotFound ||
		e.Status == http.StatusUnauthorized ||
		e.Reason == "insufficientPermissions" || // The token's scopes allow no reading, and so no writing.
		e.Reason == "accessNotConfigured" // The API is turned off.
}

// signIn uses no earlier token, as a takeover does not.
func (l *look) signIn(o config.GCE) bool {
	var err error
	if l.Client, err = newClient(o, cloudScope); err != nil {
		l.refused("%v", err)
		return false
	}
	if _, err = l.tokens.Token(); err != nil && worthRetrying(err) {
		l.unknown("the login", err, "")
	} else if err != nil {
		l.refused("Google refuses this host's login: %v; check `gce.credentials` in its config", err)
	}
	return err == nil
}

func (l *look) read(ctx context.Context, resource string, out any) error {
	return l.send(ctx, callTimeout, http.MethodGet, l.compute(resource), nil, out)
}

// denied returns those of the permissions that the account is known to lack.
func (l *look) denied(ctx context.Context, url string, permissions ...string) ([]string, error) {
	var granted struct{ Permissions []string }
	if err := l.send(ctx, callTimeout, http.MethodPost, url, map[string][]string{"permissions": permissions}, &granted); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(slices.Clone(permissions), func(p string) bool { return slices.Contains(granted.Permissions, p) }), nil
}

// needs checks a permission that every takeover needs on a resource, and returns those of some others that are denied.
func (l *look) needs(ctx context.Context, resource, permission string, others ...string) []string {
	denied, err := l.denied(ctx, l.compute(resource+"/testIamPermissions"), append(others, permission)...)
	if err != nil {
		l.failed("the account's permissions", resource, err)
	} else if slices.Contains(denied, permission) {
		l.refused("the account lacks %s on %s; grant it", permission, resource)
	}
	return denied
}

// atOwnVM reports whether the VM could be read, which every attach does first.
func (l *look) atOwnVM(ctx context.Context, instance, disk string, isLogin bool) bool {
	var vm machine
	if err := l.read(ctx, instance, &vm); err != nil {
		if worthRetrying(err) {
			l.unknown("the VM", err, "")
		} else {
			l.refused("cannot read the VM %s: %v; check `instances`, the account's role and the VM's scopes", instance, err)
		}
		return false
	}
	if slices.Contains([]string{"TERMINATED", "STOPPED", "SUSPENDED"}, vm.Status) {
		l.refused("%s is not running, so it is not this host; correct `instances`", instance)
	}
	if slices.Contains(l.needs(ctx, instance, mayAttach, mayDetach), mayDetach) {
		severity := cluster.Doubtful
		if _, listed := vm.device(disk); listed {
			severity = cluster.Blocking // An attach begins with a detach.
		}
		l.note(api.CodeDiskRefused, severity, "the account lacks %s on %s; grant it", mayDetach, instance)
	}
	for _, a := range vm.ServiceAccounts {
		l.atAccount(ctx, a, isLogin)
	}
	// No call asks about a permission on operations, so this reads one that does not exist.
	err := l.read(ctx, operationPath(instance, "operation-incumbent-check"), &operation{})
	if refusal, is := errors.AsType[*Error](err); err != nil && (!is || refusal.Status != http.StatusNotFound) {
		l.unknown("that the end of an attach could be seen", err, "grant compute.zoneOperations.get")
	}
	return true
}

// atAccount checks the service account of the VM, which may be the host's login too.
func (l *look) atAccount(ctx context.Context, a account, isLogin bool) {
	if isLogin && !slices.Contains(a.Scopes, computeScope) && !slices.Contains(a.Scopes, cloudScope) {
		l.refused("the VM's access scopes allow no attach; give it the scope cloud-platform")
	}
	denied, err := l.denied(ctx, l.beside("iam", "v1/projects/-/serviceAccounts/"+a.Email+":testIamPermissions"), mayActAs)
	if err != nil {
		l.unknown("the permission to act as "+a.Email, err, "enable the IAM API, and give the VM the scope cloud-platform")
	} else if len(denied) > 0 {
		l.refused("the account may not act as %s, which the VM runs as; grant it roles/iam.serviceAccountUser on that", a.Email)
	}
}

// regionalDisk is what the API says of a disk. It has nothing on the state of its replicas.
type regionalDisk struct {
	ID, Status, AccessMode string
	ReplicaZones, Users    []string
}

func (l *look) atDisk(ctx context.Context, disk, zone string) {
	l.needs(ctx, disk, mayUse)
	var d regionalDisk
	if err := l.read(ctx, disk, &d); err != nil {
		l.failed("the disk", disk, err)
		return
	}
	for i, link := range d.ReplicaZones {
		d.ReplicaZones[i] = path.Base(link)
	}
	switch {
	case !slices.Contains(d.ReplicaZones, zone):
		l.refused("this host's VM is in %s, and the disk is in %s; use a VM in one of those", zone, strings.Join(d.ReplicaZones, " and "))
	case d.AccessMode == "READ_WRITE_MANY", d.AccessMode == "READ_ONLY_MANY":
		l.refused("a disk with the access mode %s cannot be force-attached for writing; set it to READ_WRITE_SINGLE", d.AccessMode)
	case d.Status == "FAILED", d.Status == "DELETING", d.Status == "UNAVAILABLE":
		l.refused("the disk is %s, and cannot be attached; see it in the cloud's console", d.Status)
	case d.Status != "READY":
		l.note(api.CodeDiskRefused, cluster.Doubtful, "the disk is still %s; wait for it", d.Status)
	case len(d.Users) > 0: // Only an attached disk has its replicas measured.
		l.atReplicas(ctx, strings.Split(disk, "/")[1], d, zone)
	}
}

// zoneOf takes projects/P/zones/Z/instances/NAME.
func zoneOf(instance string) string { return path.Base(path.Join(instance, "../..")) }
