package intake

import (
	"fmt"
	"strings"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

// content is what a folder of the volume has, as an intake finds it.
type content uint8

const (
	// nothing is a folder that is missing or empty.
	nothing content = iota
	// done was filled by this very intake.
	done
	// stale was filled by another intake, and never served.
	stale
	// remains were left when the folder was half emptied or half filled.
	remains
	// inherited came with the copy of an outer folder, which was never served.
	inherited
	// data is anything else: served earlier, or put there by someone.
	data
)

func (l *ledger) content(folder string, hasData bool) content {
	f, known := l.Unserved[folder]
	switch {
	case known && !f.Whole:
		return remains
	case known && f.Intake == l.Intake:
		return done
	case known && f.Fingerprint != "":
		return stale
	case !hasData:
		return nothing
	case l.onlyCopies(folder):
		return inherited
	}
	return data
}

// stands reports whether a folder is left as it is, whatever its source has.
func stands(f cluster.Filling, has content) bool {
	return has == done || (has == data && !f.Replace)
}

// worthFilling reports whether a folder that does not stand is filled. Source is
// the host's path to copy, or empty.
func worthFilling(f cluster.Filling, has content, source string) bool {
	switch {
	case source != "":
		return true
	case has == inherited:
		// What the outer folder brought is worth more than what the image has.
		return false
	case f.Place.Kind == api.PlaceDisk:
		// It never takes the image's content, so it can only lose what earlier intakes left.
		return has == stale || has == remains
	}
	return true
}

// sourceOf returns the host's path that a filling is copied from, or "" if the host has nothing for it.
func sourceOf(f cluster.Filling, found cluster.Finding) (string, error) {
	s := f.Source
	switch {
	case found.Remote:
		return "", fmt.Errorf("%v is mounted from elsewhere by its runtime, and cannot be copied; list it in `unmanagedData`", s)
	case len(found.UsedBy) > 0:
		return "", fmt.Errorf("%v cannot be copied while other containers use it; stop %s", s, strings.Join(found.UsedBy, ", "))
	case found.Special:
		return "", fmt.Errorf("%v is a socket, a device or a pipe, which a volume cannot carry; list it in `unmanagedData`", s)
	case s.Kind == api.MountBind && !found.Exists && f.Replace:
		return "", fmt.Errorf("the policy has been serving from %s, and this host no longer has it; put it back", s.Source)
	case !found.Exists, s.Kind != api.MountBind && !found.HasData:
		return "", nil
	}
	return found.Path, nil
}
