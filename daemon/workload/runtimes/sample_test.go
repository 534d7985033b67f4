package runtimes

import (
	"os"
	"path/filepath"
	"testing"

	cni "github.com/containerd/go-cni"
)

// A daemon of another release keeps a container on the bridge by this record.
func TestVersion1Membership(t *testing.T) {
	const sample = `{"version":1,"ports":[{"HostPort":80,"ContainerPort":8080,"Protocol":"tcp","HostIP":"192.0.2.1"}],
		"address":"192.0.2.2","fromALaterRelease":[1]}`
	b := bridge{dir: t.TempDir()}
	if err := os.WriteFile(filepath.Join(b.dir, "id.json"), []byte(sample), 0o600); err != nil {
		t.Fatal(err)
	}
	port := cni.PortMapping{HostPort: 80, ContainerPort: 8080, Protocol: "tcp", HostIP: "192.0.2.1"}
	if m, ok := b.read("id"); !ok || m.Address != "192.0.2.2" || len(m.Ports) != 1 || m.Ports[0] != port {
		t.Errorf("got %+v", m)
	}
}
