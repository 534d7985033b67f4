// Package enroll owns how a host becomes a node, by init, join or restore, and
// how it is known again at each start. It writes the identity, the first
// documents and the config, and starts nothing. Calls must not overlap.
package enroll

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/internal/durable"
)

// IdentityFile is written last. A host is a node exactly when it has one.
const IdentityFile = "identity.json"

// Host is a machine and the places where its daemon keeps things.
type Host struct {
	StateDir   string
	ConfigPath string
	Hostname   string
	Machine    cluster.Machine
	// Runtimes looks at the machine each time. Nil means that it has none.
	Runtimes func() Runtimes
}

// LocalHost describes the machine that this process runs on.
func LocalHost(stateDir, configPath string) (Host, error) {
	hostname, err := os.Hostname()
	if err != nil {
		return Host{}, err
	}
	// Either may be absent: a minimal image has no machine id, and many boards have no DMI.
	read := func(path string) string {
		data, _ := os.ReadFile(path)
		return strings.ToLower(strings.TrimSpace(string(data)))
	}
	machine := cluster.Machine{ID: read("/etc/machine-id"), UUID: read("/sys/class/dmi/id/product_uuid")}
	runtimes := func() Runtimes { return findRuntimes("/", stateDir, onPath) }
	return Host{StateDir: stateDir, ConfigPath: configPath, Hostname: hostname, Machine: machine, Runtimes: runtimes}, nil
}

func (h Host) Config() config.File { return config.File{Path: h.ConfigPath, StateDir: h.StateDir} }

// Node is an enrolled host.
type Node struct {
	Identity *cluster.Identity
	Docs     *state.Documents
	// Config has the name and the roles that the roster gives the node.
	Config config.Config
	// Self is the node as Config describes it.
	Self cluster.Member

	// chosen is set only by the call that made the host a node.
	chosen runtimeChoice
}

// resetRemedy is the way out of every state that nothing can mend.
const resetRemedy = "run `incumbent reset`, which sets this node's keys aside and deletes no data, and join again"

// Load opens the host's node, and changes nothing. The error has the code
// api.CodeNotJoined if there is none, and api.CodeNodeCloned if its state came
// from another machine. After state.ErrDocumentsLost, call [Host.Refetch].
func (h Host) Load() (*Node, error) {
	id, err := h.identity()
	if err != nil {
		return nil, err
	}
	docs, err := state.OpenDocuments(h.StateDir, id)
	if err != nil {
		return nil, err
	}
	cfg, err := h.Config().Load()
	if err != nil {
		return nil, err
	}
	return newNode(id, docs, cfg), nil
}

// Again is the node as the roster has it now.
func (n *Node) Again() *Node { return n.With(n.Config) }

// With is the node as it would start with another config.
func (n *Node) With(cfg config.Config) *Node { return newNode(n.Identity, n.Docs, cfg) }

func newNode(id *cluster.Identity, docs *state.Documents, cfg config.Config) *Node {
	listed, _ := docs.Roster().ByID(id.ID())
	cfg.Name = cmp.Or(listed.Name, cfg.Name)
	cfg.Roles = listed.Roles
	if len(cfg.Advertise) == 0 {
		cfg.Advertise = listed.Addresses
	}
	cfg = cfg.Normalized()
	return &Node{Identity: id, Docs: docs, Config: cfg, Self: describe(id, cfg)}
}

// identity returns the node's keys, if this host may use them.
func (h Host) identity() (*cluster.Identity, error) {
	switch id, err := h.readIdentity(IdentityFile); {
	case err == nil:
		return id, h.checkMachine(id.Machine)
	case errors.Is(err, fs.ErrNotExist):
		return nil, api.Errorf(api.CodeNotJoined, "this host is in no cluster").
			WithRemedy("run `incumbent init`, or `incumbent join TOKEN`")
	case errors.Is(err, fs.ErrPermission), api.CodeOf(err) == api.CodeNewerVersion:
		return nil, err
	default:
		return nil, api.Errorf(api.CodeStateDamaged, "%v", err).WithRemedy(resetRemedy)
	}
}

// checkMachine refuses a copy of a node's disk: two voters with one key could
// each grant a slot to a different holder.
func (h Host) checkMachine(saved cluster.Machine) error {
	var differs string
	switch {
	case saved.ID != "" && saved.ID != h.Machine.ID:
		differs = "machine id"
	case saved.UUID != "" && h.Machine.UUID != "" && saved.UUID != h.Machine.UUID:
		differs = "DMI product uuid"
	default:
		return nil
	}
	return api.Errorf(api.CodeNodeCloned,
		"the node key in %s was made on another machine (the %s differs), so this disk is a clone", h.StateDir, differs).
		WithRemedy(resetRemedy)
}

func (h Host) readIdentity(file string) (*cluster.Identity, error) {
	path := filepath.Join(h.StateDir, file)
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	id, err := cluster.ParseIdentity(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return id, nil
}

func (h Host) writeIdentity(file string, id *cluster.Identity) error {
	data, err := json.Marshal(id)
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(h.StateDir, file), data, 0o600)
}

// newIdentity makes keys for a host that has none, and a place to keep them.
func (h Host) newIdentity() (*cluster.Identity, error) {
	if _, err := os.Stat(filepath.Join(h.StateDir, IdentityFile)); err == nil {
		return nil, api.Errorf(api.CodeAlreadyJoined, "this host is already a node of a cluster").
			WithRemedy("to leave that cluster, run `incumbent reset`, which deletes no data")
	}
	if err := os.MkdirAll(h.StateDir, 0o700); err != nil {
		return nil, err
	}
	id := cluster.NewIdentity()
	id.Machine = h.Machine
	return id, nil
}

// commit makes the host a node.
func (h Host) commit(id *cluster.Identity, cfg settings, first cluster.Bundle) (*Node, error) {
	if len(first.Chain) == 0 {
		return nil, errors.New("the controller sent no signing key")
	}
	id.Cluster = first.Chain.Cluster()
	docs, err := state.CreateDocuments(h.StateDir, id, first)
	if err != nil {
		return nil, err
	}
	listed, _ := docs.Roster().ByID(id.ID())
	cfg.Name, cfg.Roles = listed.Name, listed.Roles
	if err := h.Config().Enrol(cfg.Config); err != nil {
		return nil, err
	}
	if cfg.chosen.name != api.NoRuntime {
		if err := h.Config().NameRuntime(); err != nil {
			return nil, err
		}
	}
	if err := h.writeIdentity(IdentityFile, id); err != nil {
		return nil, err
	}
	node := newNode(id, docs, cfg.Config)
	node.chosen = cfg.chosen
	return node, nil
}

func describe(id *cluster.Identity, cfg config.Config) cluster.Member {
	m := id.Member()
	m.Name, m.Roles, m.Addresses = cfg.Name, cfg.Roles, cfg.Advertise
	m.MeshPort, m.LinkPort, m.ControlPort, m.MirrorPort = cfg.Ports.Mesh, cfg.Ports.Link, cfg.Ports.Controller, cfg.Ports.Mirror
	m.HealthListen, m.APIListen = cfg.Health.Listen, cfg.API.Listen
	m.FaultDomain, m.Zone = cmp.Or(cfg.FaultDomain, machineDomain(id)), cfg.Zone
	return m
}

// machineDomain is a hash, because a machine id is not to be shown to the network.
func machineDomain(id *cluster.Identity) string {
	if id.Machine == (cluster.Machine{}) {
		return fmt.Sprintf("node-%016x", uint64(id.ID()))
	}
	sum := sha256.Sum256([]byte("incumbent fault domain\n" + id.Machine.ID + "\n" + id.Machine.UUID))
	return fmt.Sprintf("machine-%x", sum[:6])
}

func (n *Node) enrolment() api.Enrolment {
	e := api.Enrolment{Cluster: string(n.Identity.Cluster), Name: n.Self.Name, Roles: n.Self.Roles, Addresses: n.Self.Addresses}
	if n.Self.Has(api.RoleRunner) {
		e.Runtime, e.RuntimeNote = n.chosen.name, n.chosen.note
	}
	return e
}

// Documents returns what the node's store holds now.
func (n *Node) Documents() cluster.Documents { return n.Docs.Snapshot().Documents }
