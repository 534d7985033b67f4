package cli

import (
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

func TestWhatVolumeRmChooses(t *testing.T) {
	kept := []api.KeptData{
		{NodeID: "n1", Policy: "shop", Name: "db", Source: "shop_db"},
		{NodeID: "n1", Policy: "shop", Name: "cache", Source: "shop_cache"},
		{NodeID: "n1", Policy: "shop", Name: "./up", Source: "/srv/up", Kind: api.MountBind},
		{NodeID: "n1", Policy: "shop", Name: "nfs", Source: "nfs", External: true},
		{NodeID: "n1", Policy: "blog", Name: "db", Source: "blog_db", UsedBy: []string{"blog"}},
		{NodeID: "n1", Policy: "blog", Name: "old", Source: "shop_cache"},
		{NodeID: "n2", Policy: "shop", Name: "db", Source: "shop_db"},
		{NodeID: "n3", State: api.KeptUnknown},
	}
	for call, want := range map[string]string{
		"shop @ n1 n2":            "n1/shop_db n1/shop_cache n2/shop_db",
		"shop db @ n2":            "n2/shop_db",
		"shop_db shop_cache @ n1": "n1/shop_db n1/shop_cache",
		"blog old @ n1":           "n1/shop_cache",
		"shop @":                  "what n3 keeps is unknown",
		"blog @ n1":               "db on n1 is in use by blog",
		"shop ./up @ n1":          "/srv/up is a host's path",
		"shop db nfs @ n1":        "nfs is an external volume",
		"shop db bd @ n1":         `no volume is kept for "bd"`,
		"shop @ n1 n9":            `no node "n9"`,
		"db @ n1":                 `no node "n1" keeps a volume of db`,
	} {
		args, nodes, _ := strings.Cut(call, "@")
		doomed, _, err := choose(kept, strings.Fields(args), strings.Fields(nodes))
		var got []string
		for _, k := range doomed {
			got = append(got, k.NodeID+"/"+k.Source)
		}
		if err == nil && strings.Join(got, " ") != want || err != nil && (got != nil || !strings.HasPrefix(err.Error(), want)) {
			t.Errorf("%s chose %q (%v), want %s", call, got, err, want)
		}
	}
}
