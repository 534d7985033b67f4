package deadline

import (
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lease"
)

func TestOnlyASilentWatchdogIsUnhealthy(t *testing.T) {
	paths, clock := Paths{Run: t.TempDir()}, Clock{ahead: time.Minute}
	if w := ReadHeartbeat(paths, clock, 1); w.Healthy || !strings.Contains(w.Why, "has not run") {
		t.Fatalf("with no heartbeat: %+v", w)
	}
	at := lease.Time(time.Hour)
	if err := WriteHeartbeat(paths, clock, at, "1.2.3", nil, ResetState{}); err != nil {
		t.Fatal(err)
	}
	// A stall may begin just before a beat is due.
	for age, healthy := range map[time.Duration]bool{0: true, 8*time.Second + Beat: true, 10 * time.Second: false} {
		w := ReadHeartbeat(paths, clock, at.Add(age))
		if w.Healthy != healthy || (w.Why == "") != healthy || w.Age != age || w.Version != "1.2.3" {
			t.Errorf("at %v: %+v", age, w)
		}
	}
	if err := os.WriteFile(paths.heartbeatFile(), []byte(`{"version":2,"at":[]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if w := ReadHeartbeat(paths, clock, at); w.Healthy || !strings.Contains(w.Why, "format version 2") {
		t.Fatalf("with a newer format: %+v", w)
	}
}

func TestClockKeepsClosedAndForever(t *testing.T) {
	for _, clock := range []Clock{{}, {time.Hour}, {-time.Hour}} {
		for _, at := range []lease.Time{0, lease.Time(2 * time.Hour), lease.Forever} {
			if got := clock.FromKernel(clock.ToKernel(at)); got != at {
				t.Errorf("%+v turns %d into %d", clock, at, got)
			}
		}
	}
	// The kernel compares without sign, so a time before its boot must not wrap.
	if got := (Clock{time.Hour}).ToKernel(5); got != 1 {
		t.Errorf("a time before boot became %d", got)
	}
}

// This is what every version 1 daemon writes, and every later watchdog must read.
const recordV1 = `{"version":1,"cgroup":"/sys/fs/cgroup/docker/a","cgroupId":"42","adopted":true,` +
	`"containers":{"address":"/run/c.sock","namespace":"moby","ids":["a"]}}`

func TestRecordFormatIsKept(t *testing.T) {
	want := Record{1, "/sys/fs/cgroup/docker/a", 42, true, Containers{"/run/c.sock", "moby", []string{"a"}}, 0}
	if got, err := parseRecord([]byte(recordV1)); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v: %v", got, err)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add([]byte(recordV1))
	f.Add([]byte(`{"version":1}`))
	paths := Paths{Run: f.TempDir()}
	f.Fuzz(func(t *testing.T, text []byte) {
		r, err := parseRecord(text)
		if err != nil {
			return
		}
		if err := WriteRecord(paths, "p", r); err != nil {
			t.Fatal(err)
		}
		if again, err := ReadRecord(paths, "p"); err != nil || !reflect.DeepEqual(again, r) || !strings.HasPrefix(string(r.Cgroup), "/") {
			t.Fatalf("%+v came back as %+v: %v", r, again, err)
		}
	})
}
