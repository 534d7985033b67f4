package plan_test

import (
	"testing"
	"time"

	"github.com/incumbent-ha/incumbent/internal/cluster"
)

func TestAdoptionThatFailsStartsNoCopyBesideTheOriginal(t *testing.T) {
	w := usual(t)
	s := spec()
	s.Policy.Image = "missing-on-n3"
	s.Adopted = &cluster.Adoption{Node: w.host("n3").self.Node, ContainerID: "abc"}
	w.applySpec(s)
	w.run(time.Minute)
	equal(t, "starts", len(w.starts), 0)
}
