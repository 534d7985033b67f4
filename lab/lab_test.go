package lab_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lab"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func up(t *testing.T, spec lab.Spec) (*lab.Lab, *lab.Host, *lab.Host) {
	if spec.Hosts == nil {
		spec.Hosts = []lab.HostSpec{{Name: "a"}, {Name: "b"}}
	}
	l := labtest.Up(t, spec)
	return l, l.Hosts()[0], l.Hosts()[1]
}

func sh(t *testing.T, h *lab.Host, script string) string {
	t.Helper()
	out, err := h.Run(t.Context(), "sh", "-ec", script)
	labtest.Must(t, err)
	return strings.TrimSpace(out)
}

func TestHostsAreTheirOwn(t *testing.T) {
	l, a, b := up(t, lab.Spec{})
	const bootID, machineID = "cat /proc/sys/kernel/random/boot_id", "cat /etc/machine-id"
	for _, script := range []string{bootID, machineID, "hostname"} {
		if sh(t, a, script) == sh(t, b, script) {
			t.Errorf("two hosts agree on %q", script)
		}
	}
	if got := sh(t, a, "getent hosts b"); !strings.HasPrefix(got, b.Addr().String()) {
		t.Errorf("a knows b as %q", got)
	}
	if routes := sh(t, a, "ip route show default; ip -6 route show default"); routes != "" {
		t.Errorf("a has a way out: %s", routes)
	}

	if pids := a.PIDs("incumbent-lab-init"); len(pids) != 1 || slices.Equal(pids, b.PIDs("incumbent-lab-init")) {
		t.Errorf("a's pid 1 is %v", pids)
	}

	sh(t, a, "for dir in /etc /etc/incumbent /var/lib /run /lab; do touch $dir/lab-test-mark; done")
	const marks = "find /etc /var/lib /run /lab -maxdepth 2 -name lab-test-mark | sort | xargs"
	if got := sh(t, b, marks); got != "/lab/lab-test-mark" {
		t.Errorf("b sees %s", got)
	}
	if _, err := os.Stat("/etc/lab-test-mark"); err == nil {
		t.Error("a wrote to the machine's /etc")
	}
	_, err := os.Stat(filepath.Join(l.Dir(), "lab-test-mark"))
	labtest.Must(t, err)

	boot, machine := sh(t, a, bootID), sh(t, a, machineID)
	labtest.Must(t, a.Kill())
	labtest.Must(t, a.Boot(t.Context()))
	if boot == sh(t, a, bootID) || machine != sh(t, a, machineID) {
		t.Error("a reboot must change the boot id and keep the machine id")
	}
	if got := sh(t, a, marks); got != "/etc/incumbent/lab-test-mark /etc/lab-test-mark /lab/lab-test-mark /var/lib/lab-test-mark" {
		t.Errorf("after a reboot a has %s", got)
	}
}

// sent is how many datagrams count sends. They all fit in a socket's buffer.
const sent = 100

// count returns how many datagrams arrive.
func count(t *testing.T, from, to *lab.Host, port, size int) (arrived int) {
	t.Helper()
	var listener *net.UDPConn
	labtest.Must(t, to.InNetwork(func() (err error) {
		listener, err = net.ListenUDP("udp", &net.UDPAddr{Port: port})
		return err
	}))
	defer listener.Close()
	labtest.Must(t, listener.SetReadBuffer(1<<20))
	conn, err := from.Dial(t.Context(), "udp", fmt.Sprint(to.Name, ":", port))
	labtest.Must(t, err)
	defer conn.Close()
	for range sent {
		_, err := conn.Write(make([]byte, size))
		labtest.Must(t, err)
	}
	for {
		// Only silence shows that nothing more is coming.
		labtest.Must(t, listener.SetReadDeadline(time.Now().Add(300*time.Millisecond)))
		_, err := listener.Read(make([]byte, size))
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return arrived
		}
		labtest.Must(t, err)
		arrived++
	}
}

func TestNetworkFaults(t *testing.T) {
	for name, spec := range map[string]lab.Spec{"IPv4": {}, "IPv6": {IPv6Only: true, MTU: 1280}} {
		t.Run(name, func(t *testing.T) {
			l, a, b := up(t, spec)
			expect := func(what string, from, to *lab.Host, port, size, least, most int) {
				t.Helper()
				if got := count(t, from, to, port, size); got < least || got > most {
					t.Errorf("%s: %d of %d arrived, want %d to %d", what, got, sent, least, most)
				}
			}
			labtest.Must(t, l.Cut("a", "b"))
			expect("against a cut", b, a, 1, 8, sent, sent)
			expect("along a cut", a, b, 1, 8, 0, 0)

			labtest.Must(t, l.SetFaults(lab.Fault{Protocol: "udp", Port: 2, Loss: 100}, lab.Fault{Fragments: true, Loss: 100}))
			expect("a cut port", a, b, 2, 8, 0, 0)
			expect("another port", a, b, 1, 8, sent, sent)
			expect("fragments", a, b, 1, 1600, 0, 0)

			labtest.Must(t, l.SetFaults(lab.Fault{To: "b", Loss: 50}))
			expect("loss", a, b, 1, 8, 15, 85)
			labtest.Must(t, l.SetFaults(lab.Fault{From: "a", Duplicate: 100}))
			expect("duplication", a, b, 1, 8, 2*sent, 2*sent)

			line, err := l.DelayLine(time.Minute, time.Minute)
			labtest.Must(t, err)
			labtest.Must(t, l.SetFaults(lab.Fault{From: "a", Delay: 100}))
			expect("a long delay", a, b, 1, 8, 0, 0)
			labtest.Must(t, errors.Join(l.SetFaults(), line.Close()))
			line, err = l.DelayLine(0, 20*time.Millisecond)
			labtest.Must(t, err)
			labtest.Must(t, l.SetFaults(lab.Fault{From: "a", Delay: 100}))
			expect("a short delay", a, b, 1, 8, sent, sent)
			labtest.Must(t, errors.Join(l.SetFaults(), line.Close()))

			labtest.Must(t, a.Isolate())
			labtest.Must(t, a.Kill())
			labtest.Must(t, a.Boot(t.Context()))
			expect("isolated, after a reboot", b, a, 1, 8, 0, 0)
			if carrier := sh(t, a, "cat /sys/class/net/eth0/carrier"); carrier != "1" {
				t.Errorf("an isolated host's carrier is %s", carrier)
			}
			labtest.Must(t, a.Heal())
			expect("healed", b, a, 1, 8, sent, sent)
		})
	}
}

func TestHostBehindNATOnlyDialsOut(t *testing.T) {
	_, a, b := up(t, lab.Spec{Hosts: []lab.HostSpec{{Name: "a", BehindNAT: true}, {Name: "b"}}})
	if in := count(t, b, a, 1, 8); in != 0 {
		t.Errorf("%d datagrams came in", in)
	}
	if out := count(t, a, b, 1, 8); out != sent {
		t.Errorf("%d datagrams went out", out)
	}
	labtest.Must(t, a.RebindNAT())
}

func TestPowerCutSendsNothing(t *testing.T) {
	_, a, b := up(t, lab.Spec{Programs: labtest.Programs(t, "workload")})
	server := a.Command(t.Context(), "workload")
	labtest.Must(t, server.Start())
	var conn net.Conn
	labtest.Await(t, "the server", func() (err error) {
		conn, err = b.Dial(t.Context(), "tcp", "a:8081")
		return err
	})
	defer conn.Close()
	labtest.Must(t, a.Freeze())
	labtest.Must(t, a.Kill())
	if err := server.Wait(); err == nil {
		t.Error("the server ended well")
	}
	labtest.Must(t, conn.SetReadDeadline(time.Now().Add(300*time.Millisecond)))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the peer learned of the power cut: %v", err)
	}
}

func TestStoppedServiceStaysDead(t *testing.T) {
	_, a, _ := up(t, lab.Spec{Hosts: []lab.HostSpec{{Name: "a", Runtime: lab.Containerd}, {Name: "b"}}})
	labtest.Must(t, a.StopService(t.Context(), lab.ServiceContainerd, syscall.SIGKILL))
	labtest.Must(t, a.Kill())
	labtest.Must(t, a.Boot(t.Context()))
	if _, err := a.Run(t.Context(), "ctr", "--connect-timeout", "500ms", "version"); err == nil {
		t.Fatal("containerd came back")
	}
	labtest.Must(t, a.StartService(t.Context(), lab.ServiceContainerd))
	if images := sh(t, a, "ctr -n incumbent images list -q"); !strings.Contains(images, labtest.Image) {
		t.Errorf("after a reboot the images are %q", images)
	}
}
