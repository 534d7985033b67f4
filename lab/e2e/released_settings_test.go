//go:build released

package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/lab/labtest"
)

func TestWhatAReleasedClusterLeftOnOtherNodesIsCleaned(t *testing.T) {
	c := startReleased(t, mixed())
	c.setSecret("db", "planted-secret")
	plain := "name: plain\nimage: " + labtest.Image + "\ncommand: [/workload, --port, '0', --dir, /dev/shm]\nenv: {A: planted-env}\ncandidates: [n2, n1]\n"
	project := strings.Replace(c.plantProject("1"), "unmanagedData: [/lab]\n", "", 1)
	c.apply(project + "---\n" + plain + "---\nname: gone\nimage: " + labtest.Image + "\nenv: {A: planted-gone}\n")
	c.incumbent("delete", "gone")
	c.awaitSettled("shop")
	token, shop := c.awaitSettled("plain").Lease.Holders[0].Token, c.awaitCopy("shop", 0)
	standbys := c.containers(shop.Node)
	if c.plantedOn([]string{"edge"}) == nil {
		t.Fatal("the release left nothing to clean")
	}

	c.upgradeToThisCheckout()
	c.awaitNonePlanted([]string{"edge", "n3"})
	c.awaitNonePlanted([]string{"ctl"}, "controller.db")
	c.saysAll(c.apply(plain), "plain: unchanged")
	c.Keeps(shop, time.Second)
	if got := c.awaitSettled("plain").Lease.Holders[0].Token; got != token || !slices.Equal(c.containers(shop.Node), standbys) {
		t.Errorf("the token went from %d to %d, and the containers from %v to %v", token, got, standbys, c.containers(shop.Node))
	}
	c.hasVariable(shop.Node, 8002, "DB_PASSWORD", "planted-secret")

	c.incumbent("delete", "shop")
	c.incumbent("delete", "plain")
	c.incumbent("secret", "rm", "db")
	c.awaitNonePlanted([]string{"ctl", "edge", "n1", "n2", "n3"})
	c.tellsNonePlanted()
}
