package tunnel

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
)

// The interface itself is tested in a guest: see vmtests/tunnel_test.go.

func TestOnlyTheRightKnockIsHeardAtAPortThatIsTaken(t *testing.T) {
	owner, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	port := owner.LocalAddr().(*net.UDPAddr).Port
	if err := CheckPort(port); err == nil || !strings.Contains(err.Error(), "ports.mirror") {
		t.Errorf("a port that is taken gave %v", err)
	}
	const nonce = 0x0102030405060708
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() { _ = Knock(ctx, []string{"not an address", "127.0.0.1"}, port, nonce) }()
	for _, c := range []struct {
		port  int
		nonce uint64
		want  bool
	}{{port, nonce, true}, {port, nonce + 1, false}, {port ^ 1, nonce, false}} {
		heard, err := Hear(c.port, c.nonce)
		if errors.Is(err, os.ErrPermission) && os.Getenv("CI") == "" {
			t.Skip("needs root")
		}
		if err != nil || heard != c.want {
			t.Errorf("%+v: heard %v, %v", c, heard, err)
		}
	}
	if err := errors.Join(owner.Close(), CheckPort(port)); err != nil {
		t.Error(err)
	}
}

// Nodes of two releases must give each other the same addresses.
func TestANodesAddressNeverChanges(t *testing.T) {
	if got := AddressOf(1).String(); got != "245.38.98.21" {
		t.Errorf("got %s", got)
	}
}

func TestAPeerWithNoKeyGetsNoSecret(t *testing.T) {
	if secret, err := sharedSecret([32]byte{1: 1}, [32]byte{}); err == nil {
		t.Errorf("anyone could work out the secret %s", secret)
	}
}
