package host

import (
	"encoding/binary"
	"io"
	"net"
	"testing"
)

func FuzzHypervisorsAnswer(f *testing.F) {
	f.Add(append([]byte{clockVersion}, "boot0001clock001"...))
	f.Add([]byte("SSH-2.0-something else\r\n"))
	f.Add([]byte{clockVersion})
	f.Fuzz(func(t *testing.T, answer []byte) {
		guest, hypervisor := net.Pipe()
		go func() {
			defer hypervisor.Close()
			_, _ = io.ReadFull(hypervisor, make([]byte, 1))
			_, _ = hypervisor.Write(answer)
		}()
		c := clockClient{dial: func() (net.Conn, error) { return guest, nil }}
		defer c.hangUp()
		clock, boot, err := c.read()
		switch whole := len(answer) >= answerSize && answer[0] == clockVersion; {
		case whole != (err == nil):
			t.Fatalf("%q: %v", answer, err)
		case whole && (uint64(boot) != binary.BigEndian.Uint64(answer[1:]) || uint64(clock) != binary.BigEndian.Uint64(answer[9:])):
			t.Fatalf("%q gave boot %d and clock %d", answer, boot, clock)
		case !whole && c.conn != nil:
			t.Fatal("the connection is kept after a bad answer")
		}
	})
}
