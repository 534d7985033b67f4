package cli

import (
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/incumbent-ha/incumbent/api"
)

// checkPlaces says as much of a policy's writable places as can be known with no
// cluster. That leaves out the images' VOLUMEs, and how many runners there are.
func (a *app) checkPlaces(policies []api.Policy) error {
	var stranded *api.Error
	for _, p := range policies {
		local := slices.DeleteFunc(p.WithFolders(p.Places(nil), nil), func(place api.Place) bool { return !place.Local() || isSpecial(place) })
		switch count := max(len(p.Candidates), p.Slots()); {
		case len(local) == 0, len(p.Candidates) == 1:
		case len(p.Candidates) > 1:
			stranded = stranded.And(p.Stranded(local, fmt.Sprintf("has %d candidates", count), p.Candidates[0]))
		case count > 1:
			stranded = stranded.And(p.Stranded(local, fmt.Sprintf("has %d replicas", count), "NODE"))
		default:
			w := p.Stranded(local, "is refused if the cluster has more than one runner: each is a candidate", "NODE")
			a.err.warning("", api.Reason{Code: w.Code, Message: w.Message + "\n" + w.Remedy})
		}
	}
	if stranded == nil {
		return nil
	}
	return stranded
}

// isSpecial takes a path to be on the candidates what it is here.
func isSpecial(place api.Place) bool {
	info, err := os.Stat(place.Source)
	if place.Kind != api.MountBind || err != nil {
		return place.LooksLikeASocket()
	}
	return info.Mode().Type()&^fs.ModeDir != 0
}

func whereIs(place api.Place, data api.DataStatus) string {
	switch {
	case place.Unmanaged:
		return "unmanaged"
	case place.Local():
		return "only on " + commas(data.NodeIDs)
	case slices.Contains(data.Pending, place.Folder):
		return "not on the volume yet"
	case place.Folder == ".":
		return "the volume"
	}
	return "on the volume, in " + place.Folder
}
