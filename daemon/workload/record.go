package workload

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/workload/container"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/durable"
	"github.com/incumbent-ha/incumbent/lease"
)

const (
	recordVersion = 1
	claimVersion  = 1
	leaseVersion  = 1

	// These empty files tell a restarted daemon how far the copy had come.
	markStarted = "started"
	markReady   = "ready"
)

// record is all that it takes to start, watch and stop a prepared placement,
// whatever its manifest has become since. It is on tmpfs, in a folder that only root can read.
type record struct {
	Version  int    `json:"version"`
	Workload string `json:"workload"`
	// Adopted is true while the container is the one that was found running.
	Adopted bool `json:"adopted,omitempty"`
	// Floating is the policy's address, or empty.
	Floating string `json:"floating,omitempty"`
	// Restarts is true where a crashed service is started again in place.
	Restarts     bool          `json:"restarts,omitempty"`
	StartTimeout time.Duration `json:"startTimeout,omitempty"`
	Services     []service     `json:"services"`
}

type service struct {
	container.Container
	Name      string           `json:"name"`
	Network   string           `json:"network"`
	DependsOn []api.Dependency `json:"dependsOn,omitempty"`
	StopGrace time.Duration    `json:"stopGrace,omitempty"`
	Endless   bool             `json:"endless,omitempty"`
}

func newRecord(m *cluster.Manifest, project api.Project, prepared container.Prepared) *record {
	r := &record{Version: recordVersion, Workload: m.Workload, Floating: m.Policy.Address, Restarts: m.Policy.Compose != ""}
	if m.Data.OnTrial {
		r.StartTimeout = cluster.LongestMigration
	} else if m.Policy.Ready != nil {
		r.StartTimeout = time.Duration(m.Policy.Ready.StartTimeout)
	}
	for i, s := range project.Services {
		r.Services = append(r.Services, service{
			Container: prepared.Containers[i], Name: s.Name, Network: s.Network,
			DependsOn: s.DependsOn, StopGrace: time.Duration(s.StopGrace), Endless: s.Endless,
		})
	}
	return r
}

// awaited reports whether another service waits for this one to be in the given condition.
func (r *record) awaited(name, when string) bool {
	return slices.ContainsFunc(r.Services, func(s service) bool {
		return slices.Contains(s.DependsOn, api.Dependency{Service: name, When: when})
	})
}

func (p *placement) file(elements ...string) string {
	return filepath.Join(p.RunDir, "placements", p.policy, filepath.Join(elements...))
}

// readRecord returns nil if there is none.
func (p *placement) readRecord() (*record, error) {
	var r record
	if found, err := readJSON(p.file("record.json"), recordVersion, &r); !found {
		return nil, err
	}
	return &r, nil
}

// setRecord with nil makes the placement unprepared.
func (p *placement) setRecord(r *record) error {
	p.record.Store(r)
	if r == nil {
		return os.RemoveAll(p.file("record.json"))
	}
	return replaceJSON(p.file("record.json"), r)
}

func (p *placement) mark(name string, set bool) {
	var err error
	if set {
		err = os.WriteFile(p.file(name), nil, 0o600)
	} else {
		err = os.RemoveAll(p.file(name))
	}
	if err != nil {
		p.Log.Warn("cannot note a copy's progress for the next daemon", "policy", p.policy, "error", err)
	}
}

func (p *placement) marked(name string) bool {
	_, err := os.Stat(p.file(name))
	return err == nil
}

// claim says on the state disk that the runtime may have containers of a
// policy, so that they are not forgotten across a reboot.
type claim struct {
	Version int `json:"version"`
	// Adopted is a container that was taken over and has yet to be removed.
	Adopted string `json:"adopted,omitempty"`
	// Unfenced is one that has yet to be taken over, and Holder is who was asked to.
	Unfenced string       `json:"unfenced,omitempty"`
	Holder   lease.Holder `json:"holder,omitzero"`
}

func (m *Manager) claimsDir() string   { return filepath.Join(m.StateDir, "placements") }
func (p *placement) claimFile() string { return filepath.Join(p.claimsDir(), p.policy+".json") }

func claimOf(file string) (policy string, ok bool) {
	policy, ok = strings.CutSuffix(file, ".json")
	return policy, ok && api.CheckPolicyName(policy) == nil
}

// Claimed lists the policies of which a host's runtime may have containers.
func Claimed(stateDir string) ([]string, error) {
	entries, err := os.ReadDir((&Manager{Options: Options{StateDir: stateDir}}).claimsDir())
	if os.IsNotExist(err) {
		err = nil
	}
	policies := []string{}
	for _, e := range entries {
		if policy, ok := claimOf(e.Name()); ok {
			policies = append(policies, policy)
		}
	}
	return policies, err
}

func (p *placement) readClaim() (claim, error) {
	var c claim
	_, err := readJSON(p.claimFile(), claimVersion, &c)
	return c, err
}

// mendClaim replaces a damaged claim with what the node still knows of an
// adopted container. Prepare adds what the manifest says: it adopts the original
// again, or removes it if its slot has passed on.
func (p *placement) mendClaim() error {
	_, damage := p.readClaim()
	if !errors.Is(damage, errDamaged) {
		return damage
	}
	var known claim
	if r := p.record.Load(); r != nil && r.Adopted {
		known.Adopted = r.Services[0].ID
	} else if id := p.unfenced.Load(); id != nil {
		known.Unfenced = *id
	}
	p.Log.Warn("a placement's record is made again", "policy", p.policy, "error", damage)
	return p.writeClaim(known)
}

// setClaim touches the disk only for a change.
func (p *placement) setClaim(want claim) error {
	want.Version = claimVersion
	if have, err := p.readClaim(); err != nil || have == want {
		return err
	}
	return p.writeClaim(want)
}

func (p *placement) writeClaim(c claim) error {
	c.Version = claimVersion
	text, err := json.Marshal(c)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(p.claimsDir(), 0o700); err != nil {
		return err
	}
	return durable.WriteFile(p.claimFile(), text, 0o600)
}

// leaseFile is /run/incumbent/lease.json as a copy reads it.
type leaseFile struct {
	Version int          `json:"version"`
	Policy  string       `json:"policy"`
	Slot    int          `json:"slot"`
	Node    string       `json:"node"`
	Token   lease.Ballot `json:"token"`
}

// Publish tells a copy the slot and token of the lease that was last armed.
func (m *Manager) Publish(policy string) error {
	p := m.placement(policy)
	p.publishing.Lock()
	defer p.publishing.Unlock()
	f := p.fence.Load()
	if f == nil {
		return ErrNotPrepared
	}
	l, err := f.Lease()
	if err != nil || l.Deadline == 0 {
		return err
	}
	return replaceJSON(p.file("lease", "lease.json"), leaseFile{leaseVersion, policy, l.Slot, m.Node, l.Token})
}

var errDamaged = errors.New("a record is lost")

func readJSON(path string, version int, into any) (found bool, err error) {
	text, err := os.ReadFile(path)
	if os.IsNotExist(err) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	switch err := cluster.Decode("file "+path, text, version, into); {
	case api.CodeOf(err) == api.CodeNewerVersion:
		return false, err
	case err != nil:
		return false, fmt.Errorf("%w: %w", errDamaged, err)
	}
	return true, nil
}

// replaceJSON swaps a file on tmpfs in one step. Any user of a container may read it.
func replaceJSON(path string, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return durable.Swap(path, append(text, '\n'), 0o644)
}
