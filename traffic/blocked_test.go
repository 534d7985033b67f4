package traffic

import (
	"testing"

	"github.com/incumbent-ha/incumbent/lease"
)

func TestAMoveIsAskedOnlyWhereItHelps(t *testing.T) {
	type ids = []lease.NodeID
	config := &lease.Config{Candidates: ids{1, 2, 3, 4}, Barred: ids{2}}
	for name, c := range map[string]struct {
		answers []reach
		want    lease.NodeID
	}{
		"no ingress answers":            {},
		"the holder is reached":         {answers: []reach{{Reached: ids{1, 3}}}},
		"nobody is reached":             {answers: []reach{{}}},
		"the first that may hold":       {answers: []reach{{Reached: ids{4, 3, 2}}}, want: 3},
		"not another replica's node":    {answers: []reach{{Reached: ids{3, 4}, Holders: ids{3}}}, want: 4},
		"one that both ingresses reach": {answers: []reach{{Reached: ids{1, 4}}, {Reached: ids{3, 4}}}, want: 4},
		"a move would only swap sides":  {answers: []reach{{Reached: ids{1}}, {Reached: ids{3}}}},
		"a broken ingress has no say":   {answers: []reach{{}, {Reached: ids{3}}}, want: 3},
	} {
		if got, ok := betterPlaced(1, config, c.answers); got != c.want || ok != (c.want != 0) {
			t.Errorf("%s: got %d, %v", name, got, ok)
		}
	}
}
