package controller

import (
	"strings"

	"github.com/incumbent-ha/incumbent/api"
)

// checkNotStale refuses an amendment from a caller that has missed another's change. It compares
// settings and not revisions, since a revision also rises with every takeover.
func checkNotStale(p *api.Policy, req api.Amendment) error {
	for _, setting := range []struct{ name, seen, now string }{
		{"witness", req.IfWitness, p.Witness},
		{"partitionMode", req.IfPartitionMode, p.PartitionMode},
	} {
		if setting.seen != "" && !strings.EqualFold(setting.seen, setting.now) {
			return api.Errorf(api.CodeConflict, "%s was changed meanwhile, and its `%s` is now %s", p.Name, setting.name, setting.now).
				WithRemedy("nothing was saved; look at its settings again")
		}
	}
	return nil
}
