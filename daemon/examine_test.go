package daemon

import (
	"net"
	"testing"

	"github.com/incumbent-ha/incumbent/daemon/witness"
	"github.com/incumbent-ha/incumbent/internal/clock"
)

func TestTheHypervisorsClockIsReadBeforeAJoin(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	go func() { _ = witness.ServeClock(t.Context(), l, 1, clock.Boot) }()
	dial := func() (net.Conn, error) { return net.Dial("tcp", l.Addr().String()) }
	must(t, checkClock(t.Context(), dial))
	must(t, l.Close())
	if checkClock(t.Context(), dial) == nil {
		t.Error("a clock that nobody serves was read")
	}
}
