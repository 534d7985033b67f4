package gcetest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"
)

const (
	link    = "https://compute.lab.invalid/compute/v1/"
	account = "node@lab.invalid"
	diskID  = "4711"
)

var zones = []string{"r1-a", "r1-b"}

// Missing is the status of a VM or a disk that does not exist.
const Missing = "missing"

// Project is what a test can change about the cloud.
type Project struct {
	KeyRevoked bool
	// Denied are the permissions that the account lacks. It has all others.
	Denied []string
	// VMs has the status of each host that is not RUNNING.
	VMs                    map[string]string
	DiskStatus, AccessMode string
	// Replicas has each zone's Synced, CatchingUp or OutOfSync. A zone that it lacks has no samples.
	Replicas map[string]string
}

func soundProject() Project {
	return Project{VMs: map[string]string{}, DiskStatus: "READY", Replicas: map[string]string{"r1-a": "Synced", "r1-b": "Synced"}}
}

// Change edits the project, and returns a function that puts it back as it was.
func (s *Server) Change(edit func(*Project)) (undo func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	old := s.project
	s.project.Denied, s.project.VMs, s.project.Replicas = slices.Clone(old.Denied), maps.Clone(old.VMs), maps.Clone(old.Replicas)
	edit(&s.project)
	return func() { s.Change(func(p *Project) { *p = old }) }
}

func (s *Server) now() Project {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.project
}

// allows, hasInstance and hasDisk have refused the request if they return false.
func (s *Server) allows(w http.ResponseWriter, permissions ...string) bool {
	for _, p := range permissions {
		if slices.Contains(s.now().Denied, p) {
			Refuse(w, http.StatusForbidden, "forbidden", fmt.Sprintf("Required '%s' permission", p))
			return false
		}
	}
	return true
}

func (s *Server) hasInstance(w http.ResponseWriter, r *http.Request) bool {
	host := r.PathValue("host")
	return found(w, InstanceIn(r.PathValue("zone"), host), s.now().VMs[host] != Missing)
}

func (s *Server) hasDisk(w http.ResponseWriter, r *http.Request) bool {
	disk := path.Join(path.Dir(Disk), r.PathValue("disk"))
	return found(w, disk, disk == Disk && s.now().DiskStatus != Missing)
}

func found(w http.ResponseWriter, resource string, exists bool) bool {
	if !exists {
		Refuse(w, http.StatusNotFound, "notFound", fmt.Sprintf("The resource '%s' was not found", resource))
	}
	return exists
}

// To ask about permissions on a resource takes the permission to list its kind.
func (s *Server) testInstance(w http.ResponseWriter, r *http.Request) {
	if s.allows(w, "compute.instances.list") && s.hasInstance(w, r) {
		s.testPermissions(w, r)
	}
}

func (s *Server) testDisk(w http.ResponseWriter, r *http.Request) {
	if s.allows(w, "compute.disks.list") && s.hasDisk(w, r) {
		s.testPermissions(w, r)
	}
}

func (s *Server) testPermissions(w http.ResponseWriter, r *http.Request) {
	var asked struct{ Permissions []string }
	if err := json.NewDecoder(r.Body).Decode(&asked); err != nil {
		Refuse(w, http.StatusBadRequest, "invalid", err.Error())
		return
	}
	answer := map[string]any{}
	if had := slices.DeleteFunc(asked.Permissions, func(p string) bool { return slices.Contains(s.now().Denied, p) }); len(had) > 0 {
		answer["permissions"] = had
	}
	reply(w, http.StatusOK, answer)
}

// getOperation knows of none: only a wait does.
func (s *Server) getOperation(w http.ResponseWriter, r *http.Request) {
	if s.allows(w, "compute.zoneOperations.get") {
		found(w, r.PathValue("name"), false)
	}
}

func (s *Server) getDisk(w http.ResponseWriter, r *http.Request) {
	if !s.allows(w, "compute.disks.get") || !s.hasDisk(w, r) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	disk := map[string]any{
		"id": diskID, "status": s.project.DiskStatus, "accessMode": s.project.AccessMode,
		"replicaZones": []string{link + "projects/lab/zones/" + zones[0], link + "projects/lab/zones/" + zones[1]},
	}
	if s.user != "" {
		disk["users"] = []string{link + Instance(s.user)}
	}
	reply(w, http.StatusOK, disk)
}

// listReplicaStates has a series for each zone and state, with 1 while the replica is in that state.
// Every replica was synced a sample ago.
func (s *Server) listReplicaStates(w http.ResponseWriter, r *http.Request) {
	if !s.allows(w, "monitoring.timeSeries.list") {
		return
	}
	end, err := time.Parse(time.RFC3339, r.FormValue("interval.endTime"))
	if filter := r.FormValue("filter"); err != nil || !strings.Contains(filter, `"compute.googleapis.com/disk/regional/replica_state"`) || !strings.Contains(filter, diskID) {
		Refuse(w, http.StatusBadRequest, "badRequest", "the query is not for the disk's replica state")
		return
	}
	point := func(age time.Duration, is bool) any {
		return map[string]any{"interval": map[string]any{"endTime": end.Add(-age)}, "value": map[string]string{"int64Value": map[bool]string{false: "0", true: "1"}[is]}}
	}
	var series []any
	for zone, present := range s.now().Replicas {
		for _, state := range []string{"CatchingUp", "Synced", "OutOfSync"} {
			series = append(series, map[string]any{
				"metric": map[string]any{"labels": map[string]string{"replica_zone": zone, "state": state}},
				"points": []any{point(time.Minute, state == present), point(2*time.Minute, state == "Synced")},
			})
		}
	}
	reply(w, http.StatusOK, map[string]any{"timeSeries": series})
}
