package enroll

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/internal/config"
)

func TestAPortInUseIsNamedWithItsSetting(t *testing.T) {
	mesh, meshErr := net.ListenPacket("udp", "127.0.0.1:0")
	link, linkErr := net.Listen("tcp", "127.0.0.1:0")
	if err := errors.Join(meshErr, linkErr); err != nil {
		t.Fatal(err)
	}
	defer mesh.Close()
	defer link.Close()
	cfg := config.Config{
		Advertise: []string{"127.0.0.1"},
		Ports:     config.Ports{Mesh: mesh.LocalAddr().(*net.UDPAddr).Port, Link: link.Addr().(*net.TCPAddr).Port},
	}
	got := CheckNetwork(cfg)
	if len(got) != 2 || !strings.Contains(got[0].Message, "ports.mesh") || !strings.Contains(got[1].Message, "ports.link") {
		t.Errorf("got %+v", got)
	}
}
