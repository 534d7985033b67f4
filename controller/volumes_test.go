package controller

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lease"
)

func (w *world) Kept(_ context.Context, id lease.NodeID, _ string, _ bool) ([]api.KeptData, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if h := w.up[id]; h != nil {
		return slices.Clone(w.kept[h.Hostname]), nil
	}
	return nil, errors.New("down")
}

// RemoveVolume checks nothing, as a node would not that has yet to hear of a policy.
func (w *world) RemoveVolume(_ context.Context, id lease.NodeID, name string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if name == "stuck" {
		return errors.New("read-only file system")
	}
	node := w.up[id].Hostname
	w.kept[node] = slices.DeleteFunc(w.kept[node], func(k api.KeptData) bool { return k.Source == name })
	return nil
}

func TestOnlyAVolumeThatNothingNeedsIsRemoved(t *testing.T) {
	w, hosts := newWorld(t, "n1", "n2")
	volume := func(name string) api.KeptData { return api.KeptData{Kind: api.MountVolume, Source: name, Name: name} }
	external := volume("share")
	external.External = true
	w.edit(func() {
		w.kept = map[string][]api.KeptData{"n1": {volume("db"), volume("old"), volume("stuck"), external, {Kind: api.MountBind, Source: "/srv"}}}
	})
	w.apply(api.Policy{Name: "web", Compose: "compose.yaml", UnmanagedData: []string{"db"}, Project: &api.Project{Services: []api.Service{{
		Name: "web", Image: "web:1", Network: api.NetworkHost, Mounts: []api.Mount{{Kind: api.MountVolume, Source: "db", Target: "/data"}},
	}}}})
	hosts[1].stop()
	for _, c := range []struct {
		node, source string
		want         api.Code
	}{
		{"n1", "db", api.CodeConflict}, {"n1", "share", api.CodeConflict}, {"n1", "/srv", api.CodeConflict}, {"n1", "stuck", api.CodeConflict},
		{"n2", "old", api.CodeConflict}, {"n3", "old", api.CodeNotFound}, {"n1", "none", api.CodeNotFound}, {"n1", "old", ""},
	} {
		wantCode(t, c.source+" on "+c.node, w.ctl.admin.RemoveVolume(t.Context(), c.node, c.source), c.want)
	}
	var left []string
	for _, k := range must(w.ctl.admin.Volumes(t.Context(), "")) {
		left = append(left, k.NodeID+" "+k.Source+" "+string(k.State))
	}
	if want := []string{"n1 db in_use", "n1 stuck unused", "n1 share unused", "n1 /srv unused", "n2  unknown"}; !slices.Equal(left, want) {
		t.Errorf("left are %q, want %q", left, want)
	}
	if removed, failed := w.events(api.EventVolumeRemoved), w.events(api.EventVolumeNotRemoved); len(removed) != 1 || len(failed) != 1 {
		t.Errorf("the audit log has %+v and %+v", removed, failed)
	}
}
