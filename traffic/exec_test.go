package traffic_test

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func TestOnlyAControllerReachesARunnersExecutor(t *testing.T) {
	w := newWorld(t, api.Route{}, specs("ctl controller", "edge ingress relay", "peer runner relay", "open runner", "hidden runner nat"))
	asked := make(chan string, 10)
	for _, name := range []string{"open", "hidden"} {
		w.nodes[name].options.Executor = func(_ context.Context, request []byte, conn net.Conn) {
			asked <- string(request)
			_, _ = io.Copy(conn, conn)
		}
		w.restart(name)
	}
	for _, name := range []string{"open", "hidden"} {
		to := w.nodes[name].id
		var conn net.Conn
		labtest.Await(t, "a path to "+name, func() (err error) {
			conn, err = w.nodes["ctl"].Exec(t.Context(), to, []byte("from ctl"))
			return err
		})
		echo := make([]byte, 4)
		_, _ = io.WriteString(conn, "ping")
		if _, err := io.ReadFull(conn, echo); err != nil || string(echo) != "ping" || <-asked != "from ctl" {
			t.Errorf("%s answered %q, %v", name, echo, err)
		}
		must(t, conn.Close())
		for _, member := range []string{"edge", "peer"} {
			labtest.Await(t, name+" to refuse "+member, func() error {
				_, err := w.nodes[member].Exec(t.Context(), to, []byte("from "+member))
				if err == nil {
					t.Fatalf("%s took %q", name, <-asked)
				} else if !strings.Contains(err.Error(), "only from a controller") {
					return err
				}
				return nil
			})
		}
	}
}
