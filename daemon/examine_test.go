package daemon

import (
	"net"
	"testing"

	"github.com/incumbent-ha/incumbent/daemon/host"
	"github.com/incumbent-ha/incumbent/internal/kernel"
)

func TestTheHypervisorsClockIsReadBeforeAJoin(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = host.ServeClock(t.Context(), l, 1, kernel.Boot) }()
	dial := func() (net.Conn, error) { return net.Dial("tcp", l.Addr().String()) }
	must(t, checkClock(t.Context(), dial))
	must(t, l.Close())
	if checkClock(t.Context(), dial) == nil {
		t.Error("a clock that nobody serves was read")
	}
}
