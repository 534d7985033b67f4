package controller

import (
	"crypto/ed25519"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/daemon/state"
	"github.com/incumbent-ha/incumbent/internal/cluster"
	"github.com/incumbent-ha/incumbent/lease"
)

// loseDocuments stops a host, and leaves it with no spare and a file that ends before the manifests.
func (h *host) loseDocuments(votes ...lease.Grant) {
	h.stop()
	socket := must(net.ListenUDP("udp", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1)}))
	text := string(must(os.ReadFile(h.ConfigPath)))
	if !strings.Contains(text, "mesh:") {
		text = strings.Replace(text, "ports: {", fmt.Sprintf("ports: {mesh: %d, ", socket.LocalAddr().(*net.UDPAddr).Port), 1)
	}
	must(0, socket.Close())
	path := filepath.Join(h.StateDir, state.DocumentsFile)
	start, _, _ := strings.Cut(string(must(os.ReadFile(path))), `"manifests"`)
	for path, contents := range map[string]string{
		h.ConfigPath: text, path: start, path + ".new": "",
		filepath.Join(h.StateDir, state.GrantsFile): `{"version":1,"grants":` + string(must(json.Marshal(votes))) + `}`,
	} {
		must(0, os.WriteFile(path, []byte(contents), 0o600))
	}
}

func TestLostDocumentsComeOnlyFromAControllerThatIsNotBehind(t *testing.T) {
	w, hosts := newWorld(t, "n1", "n2")
	n1 := hosts[0]
	w.apply(api.Policy{Name: "web", Image: "web:1"})
	w.await("the manifest is everywhere", func() bool {
		return n1.node.Docs.Snapshot().Manifests["web"] != nil && w.ctl.node.Docs.Snapshot().Manifests["web"] != nil
	})
	had := n1.node.Docs.Snapshot().Manifests["web"]
	refused := func(why string) {
		t.Helper()
		err := n1.Refetch(t.Context(), Recall)
		if _, loadErr := n1.Load(); api.CodeOf(err) != api.CodeStateDamaged || !strings.Contains(err.Error(), why) || loadErr == nil {
			t.Fatalf("got %v and then %v, want %q", err, loadErr, why)
		}
	}
	healed := func(h *host) {
		t.Helper()
		must(0, h.Refetch(t.Context(), Recall))
		if m := must(h.Load()).Docs.Snapshot().Manifests["web"]; m == nil || m.Revision < had.Revision {
			t.Fatalf("%s has the manifest %+v", h.Hostname, m)
		}
	}

	n1.loseDocuments(lease.Grant{Slot: lease.Slot{Policy: "web"}, Ballot: lease.FirstBallot(had.Lease.Generation + 100)})
	refused("older than this node's last vote")
	n1.loseDocuments()
	healed(n1)

	n1.loseDocuments()
	w.ctl.loseDocuments()
	must(0, w.ctl.port.Close())
	refused("no controller has answered")

	// A member has signed documents too, which may be old ones.
	tlsConfig := cluster.KeyTLS(hosts[1].node.Identity.TLSPrivate, func(ed25519.PublicKey) error { return nil })
	documents := hosts[1].node.Docs.Snapshot().Export()
	documents.Manifests = nil
	answer := cluster.Handle(func(*http.Request) (any, error) { return documents, nil })
	listener := must(net.Listen("tcp", w.ctl.port.Addr().String()))
	go func() { _ = cluster.Serve(t.Context(), listener, tlsConfig, answer, slog.New(slog.DiscardHandler)) }()
	refused("no controller has answered")
	healed(w.ctl)
}
