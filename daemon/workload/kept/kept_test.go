package kept

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/internal/cluster"
)

const sample = `{"version":1,"owners":[{"policy":"shop","name":"db","kind":"volume","source":"shop_db","external":true}]}`

func TestOwnersOfOtherReleasesOpen(t *testing.T) {
	s := Open(t.TempDir(), nil)
	blog := &cluster.Manifest{Policy: api.Policy{Name: "blog", Image: "blog", Mounts: []string{"/srv/blog:/data"}}}
	for text, want := range map[string]string{
		sample: "", strings.ReplaceAll(sample, `{"`, `{"later":[1],"`): "",
		strings.Replace(sample, "1", "2", 1): "upgrade the daemon", sample[:30]: "delete that one file",
	} {
		if err := os.WriteFile(s.ownersPath(), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		err := s.Note(blog)
		owners, _ := s.readOwners()
		now, _ := os.ReadFile(s.ownersPath())
		both := []owner{{"shop", "db", "volume", "shop_db", true, ""}, {"blog", "/srv/blog", "bind", "/srv/blog", false, ""}}
		if want == "" && !slices.Equal(owners, both) || want != "" && (err == nil || !strings.Contains(err.Error(), want) || string(now) != text) {
			t.Errorf("%s became %s (%v)", text, now, err)
		}
	}
}

func TestSizeIsWhatDuSays(t *testing.T) {
	dir := t.TempDir()
	file, sparse := filepath.Join(dir, "file"), filepath.Join(dir, "sparse")
	err := errors.Join(os.WriteFile(file, bytes.Repeat([]byte("x"), 1<<20), 0o600), os.Link(file, file+"2"),
		os.WriteFile(sparse, nil, 0o600), os.Truncate(sparse, 1<<30), os.Symlink("/usr", filepath.Join(dir, "link")))
	out, duErr := exec.Command("du", "-sxB1", dir).Output()
	if err := errors.Join(err, duErr); err != nil {
		t.Fatal(err)
	}
	kept := measure(t.Context(), []api.KeptData{
		{Kind: api.MountBind, Path: dir}, {Kind: api.MountBind, Path: dir + "/missing"}, {Kind: api.MountVolume, External: true},
	})
	if len(kept) != 2 || strconv.FormatInt(*kept[0].Size, 10) != strings.Fields(string(out))[0] || kept[1].Size != nil {
		t.Errorf("measured %+v, and du says %s", kept, out)
	}
}
