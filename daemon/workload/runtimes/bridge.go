package runtimes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	cni "github.com/containerd/go-cni"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/inside"
)

const (
	bridgeName    = "incumbent0"
	bridgeSubnet  = "10.213.0.0/16"
	bridgeGateway = "10.213.0.1"
	// The firewall plugin lets a container's own connections past the FORWARD policy that Docker sets.
	bridgeConfig = `{"cniVersion": "0.4.0", "name": "incumbent", "plugins": [
		{"type": "bridge", "bridge": %q, "isGateway": true, "hairpinMode": true,
		 "ipam": {"type": "host-local", "subnet": %q, "routes": [{"dst": "0.0.0.0/0"}], "dataDir": %q}},
		{"type": "portmap", "capabilities": {"portMappings": true}},
		{"type": "firewall"}]}`
)

// pluginDirs are where the CNI project, Debian and Fedora put the plugins.
var pluginDirs = []string{"/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"}

// bridge gives containerd's containers their network namespaces. A standby's
// is wired in advance, because the plugins take longer than the start itself.
// Its folder, like the namespaces, is gone after a reboot.
type bridge struct {
	firewall
	dir string
	// rewiring is held to make a container's rules again, and shared by those that leave.
	rewiring sync.RWMutex
	sharing  sync.Mutex
	// started has the containers that were started since they were last prepared.
	started sync.Map
}

// membership is written before a container joins, so that a join that was cut
// short can be undone, and again with its address.
type membership struct {
	Version int               `json:"version"`
	Ports   []cni.PortMapping `json:"ports"`
	Address string            `json:"address"`
}

func netnsName(id string) string { return "incumbent-" + id }
func netnsPath(id string) string { return "/run/netns/" + netnsName(id) }

func (b *bridge) plugins() (cni.CNI, error) {
	config := fmt.Appendf(nil, bridgeConfig, bridgeName, bridgeSubnet, filepath.Join(b.dir, "addresses"))
	return cni.New(cni.WithPluginDir(pluginDirs), cni.WithConfListBytes(config))
}

func (b *bridge) read(id string) (membership, bool) {
	var m membership
	text, err := os.ReadFile(filepath.Join(b.dir, id+".json"))
	return m, err == nil && json.Unmarshal(text, &m) == nil
}

func (b *bridge) write(id string, m membership) error {
	text, err := json.Marshal(m)
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(b.dir, 0o700), os.WriteFile(filepath.Join(b.dir, id+".json"), text, 0o600))
}

// join returns the container's address. It changes nothing for one that has joined.
func (b *bridge) join(ctx context.Context, id string, ports []api.Port) (string, error) {
	b.started.Delete(id)
	if m, ok := b.read(id); ok && m.Address != "" {
		if _, err := os.Stat(netnsPath(id)); err == nil {
			return m.Address, nil
		}
	}
	if err := b.leave(ctx, id); err != nil {
		return "", err
	}
	plugins, err := b.plugins()
	if err != nil {
		return "", err
	}
	m := membership{Version: 1}
	for _, p := range ports {
		m.Ports = append(m.Ports, cni.PortMapping{HostIP: p.HostIP, HostPort: int32(p.Host), ContainerPort: int32(p.Container), Protocol: p.Protocol})
	}
	if err := b.write(id, m); err != nil {
		return "", err
	}
	if err := newNetns(netnsName(id)); err != nil {
		return "", fmt.Errorf("make a network namespace: %w", err)
	}
	result, err := plugins.Setup(ctx, id, netnsPath(id), cni.WithCapabilityPortMap(m.Ports))
	if err == nil {
		err = b.share(ctx)
	}
	if err != nil {
		return "", fmt.Errorf("%w; `network: bridge` needs iptables and the CNI plugins (Debian's containernetworking-plugins)", err)
	}
	eth := result.Interfaces["eth0"]
	if eth == nil || len(eth.IPConfigs) == 0 {
		return "", errors.New("the CNI plugins gave it no address")
	}
	m.Address = eth.IPConfigs[0].IP.String()
	// A reload may have come while the plugins ran, when the container had no address to be looked for by.
	defer b.stale.Store(true)
	return m.Address, b.write(id, m)
}

// starting puts a container's rules ahead of the standbys' after a reload.
func (b *bridge) starting(id string) { b.started.Store(id, true) }

func (b *bridge) leave(ctx context.Context, id string) error {
	b.started.Delete(id)
	b.rewiring.RLock()
	defer b.rewiring.RUnlock()
	if m, ok := b.read(id); ok {
		plugins, err := b.plugins()
		if err == nil {
			err = plugins.Remove(ctx, id, netnsPath(id), cni.WithCapabilityPortMap(m.Ports))
		}
		// What kept a join from completing, such as a missing plugin, fails its undoing too.
		if err != nil && m.Address != "" {
			return err
		}
	}
	if _, err := os.Stat(netnsPath(id)); err == nil {
		if err := netns.DeleteNamed(netnsName(id)); err != nil && os.Remove(netnsPath(id)) != nil {
			return err
		}
	}
	return os.RemoveAll(filepath.Join(b.dir, id+".json"))
}

// newNetns makes a named network namespace with its loopback up.
func newNetns(name string) error {
	return inside.DoInNew(name, func() error {
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
	})
}
