package api

import (
	"strings"
	"testing"
)

func TestEachPlaceHasAFolderOfItsOwnOrLiesInsideAnother(t *testing.T) {
	bind := func(source, name, target string) Mount {
		return Mount{Kind: MountBind, Source: source, Name: name, Target: target}
	}
	p := Policy{Name: "shop", Compose: "compose.yaml", Volume: &Volume{}, UnmanagedData: []string{"./tmp", "cache", "/scratch"}, Project: &Project{Services: []Service{
		{Name: "web", Image: "web", Mounts: []Mount{
			bind("/srv/shop/files/uploads", "./files/uploads", "/uploads"), bind("/srv/shop/files", "./files", "/files"),
			bind("/srv/shop/tmp/a", "./tmp/a", "/a"), bind("/srv/shop/tmpl", "./tmpl", "/b"), bind("/srv/a b", "", "/c"), bind("/srv/a+b", "", "/d"),
			{Kind: MountVolume, Source: "shop_cache", Name: "cache", Target: "/cache"}, {Kind: MountTmpfs, Target: "/run"},
		}},
		{Name: "db", Image: "db", Mounts: []Mount{{Kind: MountVolume, Source: "shop_pg", Name: "pg", Target: "/pg/"}, {Kind: MountVolume, Target: "/scratch"}}},
	}}}
	places := p.WithFolders(p.Places(map[string][]string{"db": {"/pg", "wal"}, "web": {"/run"}}), nil)
	var got []string
	for _, place := range places {
		got = append(got, place.Name+"="+place.Folder)
	}
	const want = "./files/uploads=binds/@+files/uploads ./files=binds/@+files ./tmp/a= ./tmpl=binds/@+tmpl /srv/a b=binds/+srv+a%20b /srv/a+b=binds/+srv+a%2Bb " +
		"cache= pg=volumes/pg /scratch= /wal=unnamed/db:+wal"
	if text := strings.Join(got, " "); text != want {
		t.Errorf("got  %s\nwant %s", text, want)
	}
	if folder, _ := FolderOf(places, p.PlaceOf("backup", bind("/srv/shop/files/old", "./files/old", "/old"))); folder != "binds/@+files/old" {
		t.Errorf("a view of a part of the data is in %q", folder)
	}
}
