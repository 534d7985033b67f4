package cluster

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

// This file names the nodes that have left the roster. Manifests and people go on speaking of them.

// maxRemoved is how many of them a roster remembers.
const maxRemoved = 64

// Removed is a former member. It is only a name, and grants nothing.
type Removed struct {
	Name string       `json:"name"`
	ID   lease.NodeID `json:"id,string"`
}

// Remove takes a member off the roster, and remembers its name. It changes no slice that another roster shares.
func (r *Roster) Remove(m Member) {
	r.Members = slices.DeleteFunc(slices.Clone(r.Members), func(other Member) bool { return other.ID == m.ID })
	kept := r.Removed[max(0, len(r.Removed)-maxRemoved+1):]
	r.Removed = slices.Concat(kept, []Removed{{m.Name, m.ID}})
}

// NameOf is the name that a node has or had, or its [StandIn] if that is forgotten. A member may have taken it since.
func (r *Roster) NameOf(id lease.NodeID) string {
	if m, ok := r.ByID(id); ok {
		return m.Name
	}
	if i := slices.IndexFunc(r.Removed, func(old Removed) bool { return old.ID == id }); i >= 0 {
		return r.Removed[i].Name
	}
	return StandIn(id)
}

// FormerID is the node that was last removed under a name, or that a [StandIn] stands for. It is 0 for any other name.
func (r *Roster) FormerID(name string) lease.NodeID {
	for _, old := range slices.Backward(r.Removed) {
		if old.Name == name {
			return old.ID
		}
	}
	id, _ := strconv.ParseUint(strings.TrimPrefix(name, "removed-"), 16, 64)
	if StandIn(lease.NodeID(id)) != name {
		return 0
	}
	return lease.NodeID(id)
}

// StandIn is the name of a node that a manifest still has, and that the roster has forgotten.
func StandIn(id lease.NodeID) string { return fmt.Sprintf("removed-%016x", uint64(id)) }

// NoSuchNode refuses a name that no member has. It suggests another only for a slip of the fingers.
func (r *Roster) NoSuchNode(name string) *api.Error {
	const listed = "`incumbent nodes` lists the members"
	if r.FormerID(name) != 0 {
		return api.Errorf(api.CodeNotFound, "node %s was removed from the cluster", name).
			WithRemedy("%s; to add its host again, run `incumbent reset` there, and join it", listed)
	}
	err := api.Errorf(api.CodeNotFound, "there is no node %q", name)
	if near, ok := api.NearestName(name, Names(r.Members)); ok {
		return err.WithRemedy("did you mean %s? %s", near, listed)
	}
	return err.WithRemedy(listed)
}
