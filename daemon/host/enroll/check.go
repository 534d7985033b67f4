package enroll

import (
	"fmt"
	"io"
	"net"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
)

// CheckNetwork says what would keep members from reaching a host that has not joined. It sends nothing.
func CheckNetwork(cfg config.Config) (problems []api.Reason) {
	if _, err := asController(cfg); err != nil {
		problems = append(problems, api.Reason{Code: api.CodeListenFailed, Message: err.Error()})
	}
	// The daemon already has the ports of its checks and its API.
	unopened := cluster.Member{MeshPort: cfg.Ports.Mesh, ControlPort: cfg.Ports.Controller, LinkPort: cfg.Ports.Link}
	for _, l := range unopened.Listeners() {
		if err := tryPort(l); err != nil {
			problems = append(problems, api.Reason{
				Code: api.CodePortInUse, Message: fmt.Sprintf("%v; free the port, or set `%s` in the config", err, l.Setting),
			})
		}
	}
	return problems
}

func tryPort(l cluster.Listener) (err error) {
	var socket io.Closer
	if l.Protocol == api.ProtocolUDP {
		socket, err = net.ListenPacket("udp", l.Listen.Address())
	} else {
		socket, err = net.Listen("tcp", l.Listen.Address())
	}
	if err != nil {
		return err
	}
	return socket.Close()
}
