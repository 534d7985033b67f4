package ingress

import (
	"bytes"
	"context"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/internal/config"
	"github.com/incumbent-ha/incumbent/traffic/link"
)

func TestASpellOfRefusalsIsLoggedOnceAndOutlastsTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log bytes.Buffer
		host, err := link.NewHost(cluster.NewIdentity(), ":0", config.Limits{Connections: 1}, slog.New(slog.NewTextHandler(&log, nil)))
		if err != nil {
			t.Fatal(err)
		}
		in, route := New(host, nil), &Route{Policy: "web", Route: api.Route{Listen: "80", Protocol: api.ProtocolTCP}}
		after := func(d time.Duration, problems, lines int) {
			t.Helper()
			time.Sleep(d)
			synctest.Wait()
			in.refusals.forget(map[socket]bool{route.socket(): true})
			if got := in.Problems("web"); len(got) != problems || strings.Count(log.String(), "\n") != lines || len(in.Problems("other")) > 0 {
				t.Fatalf("want %d problems and %d lines; got %v and:\n%s", problems, lines, got, &log)
			}
		}
		in.refusals.note(route, context.DeadlineExceeded)
		after(0, 0, 0)
		full := host.Connections.Take(link.Party{}, 2)
		for range 5 {
			in.refusals.note(route, full)
			after(spellLasts-time.Second, 1, 1)
		}
		after(time.Second, 0, 1)
		in.refusals.note(route, full)
		after(0, 1, 2)
	})
}
