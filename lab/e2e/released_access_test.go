//go:build released

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func TestAReleasedClustersCredentialsKeepWorking(t *testing.T) {
	hosts := standard()
	for i := range hosts {
		hosts[i].Config = "api: {listen: 7443}\n"
	}
	c := startReleased(t, hosts)
	released := filepath.Join(os.Getenv("INCUMBENT_BIN"), "released", "incumbent")
	for name, path := range map[string]string{"old": released, "new": labtest.Program(t, "incumbent")} {
		program, err := os.ReadFile(path)
		c.must(err)
		c.must(os.WriteFile(c.host("client").Path("/srv/"+name), program, 0o755))
	}
	c.run("ctl", "sh", "-c", "incumbent api-token create admin --admin >/lab/admin.json")
	var reader api.Credentials
	c.must(json.Unmarshal([]byte(c.run("ctl", "sh", "-c", "incumbent api-token create reader | tee /lab/reader.json")), &reader))
	call := func(program, token, node string, args ...string) []string {
		return append([]string{"/srv/" + program, "--credentials", "/lab/" + token + ".json", "--server", "https://" + node + ":7443"}, args...)
	}
	works := func(argv []string) {
		labtest.Await(t, fmt.Sprint(argv), func() error {
			_, err := c.host("client").Run(c.ctx(), argv...)
			return err
		})
	}
	c.awaitScrape("n2", reader, http.StatusOK, "node_info")
	c.refused("client", "", call("new", "admin", "n2", "nodes"), "daemon_outdated", "upgrade the cluster first")

	c.upgradeToThisCheckout()
	c.awaitScrape("n2", reader, http.StatusOK, "node_info")
	works(call("new", "reader", "n2", "nodes"))
	c.run("client", call("new", "admin", "n2", "drain", "n3")...)
	c.run("client", call("old", "admin", "ctl", "undrain", "n3")...)
	c.run("client", call("old", "reader", "n2", "nodes")...)
	c.refused("client", "", call("old", "admin", "n2", "drain", "n3"), "only for the controller")
	c.must(c.host("ctl").Kill())
	c.run("client", call("new", "admin", "n2", "nodes")...)
	c.run("client", call("new", "reader", "n2", "nodes")...)
}
