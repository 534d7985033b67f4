package runtimes

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/api"
)

func TestBothCgroupDriversPutAContainerUnderItsParent(t *testing.T) {
	const parent = `/incumbent.slice/incumbent-web\x2dapp.slice`
	for driver, want := range map[string][2]string{
		"cgroupfs": {parent, parent + "/abc"},
		"systemd":  {`incumbent-web\x2dapp.slice`, parent + "/docker-abc.scope"},
	} {
		if written, child := cgroupNames(driver, parent, "abc"); [2]string{written, child} != want {
			t.Errorf("%s: got %s and %s, want %v", driver, written, child, want)
		}
	}
}

func TestBridgedContainerGetsResolversThatItCanReach(t *testing.T) {
	host, upstream := []byte("nameserver 127.0.0.53 # stub\r\nsearch example.com\n"), []byte("nameserver 192.0.2.53\n")
	for want, s := range map[string]api.Service{
		"127.0.0.53": {Network: api.NetworkHost},
		"192.0.2.53": {Network: api.NetworkBridge},
		"192.0.2.1":  {Network: api.NetworkBridge, DNS: []string{"192.0.2.1"}},
	} {
		if got := string(resolvConf(s, host, upstream)); got != "nameserver "+want+"\nsearch example.com\n" {
			t.Errorf("got %q, want the server %s", got, want)
		}
	}
}

func TestLongLogIsTrimmedAndKeepsItsEnd(t *testing.T) {
	logs := &logFiles{dir: t.TempDir()}
	text := strings.Repeat(fmt.Sprintf("%1023s\n", "noise"), maxLogSize>>10) + "one\ntwo\n"
	if err := os.WriteFile(logs.path("id"), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	logs.trim()
	var stat unix.Stat_t
	if err := unix.Stat(logs.path("id"), &stat); err != nil || stat.Blocks*512 > maxLogSize*3/4 {
		t.Errorf("the log takes %d bytes (%v)", stat.Blocks*512, err)
	}
	if end := lastOf(t, logs.stream(t), 2); end != "one\ntwo\n" {
		t.Errorf("its end is %q", end)
	}
}
