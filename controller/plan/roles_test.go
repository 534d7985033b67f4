package plan_test

import (
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func TestTheRunnersRoleStaysWithACopyOrItsData(t *testing.T) {
	relay := []api.Role{api.RoleRelay}
	w := usual(t)
	w.deploySpec(spec())
	w.do(w.move("n2"))
	equal(t, "the holder", api.CodeOf(w.p.CheckRoles(w.now(), "n2", relay)), api.CodeConflict)
	equal(t, "a standby", api.CodeOf(w.p.CheckRoles(w.now(), "n3", relay)), "")

	w = newWorld(t, "ctl:controller+relay", "edge:relay", "n2")
	w.deploy(db)
	w.join("n1")
	w.do(w.p.Stop(w.now(), "web"))
	equal(t, "the data's host", api.CodeOf(w.p.CheckRoles(w.now(), "n2", relay)), api.CodeLocalData)
}
