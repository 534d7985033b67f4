package linkfilter_test

import (
	"errors"
	"net"
	"os"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/gate/linkfilter"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func TestTheKernelKeepsTheWindow(t *testing.T) {
	labtest.Require(t)
	filter, err := linkfilter.Load(4)
	labtest.Must(t, err)
	defer filter.Close()
	clock, err := deadline.NewClock()
	labtest.Must(t, err)

	filtered, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
	labtest.Must(t, err)
	defer filtered.Close()
	sender, err := net.Dial("udp", filtered.LocalAddr().String())
	labtest.Must(t, err)
	defer sender.Close()

	// passes sends a datagram, which must be either delivered or counted as dropped.
	passes := func() (passed bool) {
		before, err := filter.Drops()
		labtest.Must(t, err)
		_, err = sender.Write([]byte("x"))
		labtest.Must(t, err)
		labtest.Await(t, "the datagram's fate", func() error {
			_ = filtered.SetReadDeadline(time.Now().Add(5 * time.Millisecond))
			_, err := filtered.Read(make([]byte, 1))
			passed = err == nil
			if after, _ := filter.Drops(); errors.Is(err, os.ErrDeadlineExceeded) && after > before {
				return nil
			}
			return err
		})
		return passed
	}
	expect := func(want bool, when string) {
		t.Helper()
		if got := passes(); got != want {
			t.Fatalf("%s: passed = %v", when, got)
		}
	}
	inAnHour := clock.ToKernel(deadline.Now().Add(time.Hour))

	detach, err := filter.Attach(filtered, 1)
	labtest.Must(t, err)
	expect(false, "a link that the kernel has not heard of")
	labtest.Must(t, filter.Set(1, 0))
	labtest.Must(t, filter.Set(2, inAnHour))
	expect(false, "a standby, while another link is open")
	labtest.Must(t, filter.Set(1, inAnHour))
	expect(true, "an open window")

	until := deadline.Now().Add(100 * time.Millisecond)
	labtest.Must(t, filter.Set(1, clock.ToKernel(until)))
	for late := false; passes(); late = deadline.Now() >= until {
		if late {
			t.Fatal("a datagram that was sent after the window's end passed")
		}
	}
	if deadline.Now() < until {
		t.Fatal("the window ended early")
	}

	labtest.Must(t, filter.Grow(100))
	labtest.Must(t, filter.Set(1, inAnHour))
	expect(true, "a window that was opened after the filter grew")
	labtest.Must(t, filter.Set(1, 0))
	expect(false, "a window that was closed after the filter grew")
	for range 100 {
		more, err := net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)})
		labtest.Must(t, err)
		defer more.Close()
		_, err = filter.Attach(more, 2)
		labtest.Must(t, err)
	}

	detach()
	expect(true, "a socket that was detached")
}
