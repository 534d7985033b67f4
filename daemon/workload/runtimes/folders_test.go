package runtimes

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

// shell runs with $old and $new as the two places of the volumes.
func shell(t *testing.T, o Options, script string) string {
	t.Helper()
	cmd := exec.Command("sh", "-ec", script)
	cmd.Env = append(os.Environ(), "old="+filepath.Join(o.StateDir, volumesFolder), "new="+filepath.Join(o.DataDir, volumesFolder))
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", script, err, out)
	}
	return strings.Join(strings.Fields(string(out)), " ")
}

const releasedLayout = `mkdir -p $old/db; echo rows >$old/db/f; `

func TestDataLeavesTheStateFolderFromWhereverACrashLeftIt(t *testing.T) {
	for name, c := range map[string]struct{ layout, want string }{
		"as released":              {"", "rows"},
		"with the new folder made": {`mkdir -p $new`, "rows"},
		"with the link made":       {`mkdir -p ${new%/*}; ln -s $new $new`, "rows"},
		"exchanged":                {`mkdir -p ${new%/*}; mv $old $new; ln -s $new $old`, "rows"},
		"with the state wiped":     {`mkdir -p ${new%/*}; mv $old $new`, "rows"},
		"with data in both":        {`mkdir -p $new/db $new/other; echo earlier >$new/db/f; echo more >$new/other/f`, "earlier more rows"},
		"behind the user's link":   {`mv $old ${new%/*}-big; ln -s ${new%/*}-big $old`, "rows"},
	} {
		t.Run(name, func(t *testing.T) {
			state := filepath.Join(t.TempDir(), "state")
			o := In("", state, "")
			shell(t, o, releasedLayout+c.layout)
			for range 2 {
				if err := MoveData(o); err != nil {
					t.Fatal(err)
				}
			}
			if got := shell(t, o, `cat $old/db/f`); got != "rows" {
				t.Errorf("an earlier release finds %q", got)
			}
			if inside, err := dataInState(state); inside != nil || err != nil {
				t.Errorf("the state folder has %q (%v)", inside, err)
			}
			if got := shell(t, o, `rm -rf `+state+`; cat $new/*/f | sort`); got != c.want {
				t.Errorf("with the state folder wiped there is %q, want %q", got, c.want)
			}
		})
	}
}

func TestDataOnAnotherFileSystemStaysInUse(t *testing.T) {
	other, err := os.MkdirTemp("/dev/shm", "data")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(other) })
	state := filepath.Join(t.TempDir(), "state")
	r := &containerdRuntime{Options: In("", state, "")}
	shell(t, r.Options, releasedLayout+`ln -s `+other+` ${new%/*}; mkdir $old/../logs`)
	if err := MoveData(r.Options); err == nil || !strings.Contains(err.Error(), "stays where it is") {
		t.Fatalf("the move gave %v", err)
	}
	if inside, err := dataInState(state); len(inside) != 1 || err != nil {
		t.Errorf("the state folder has %q (%v)", inside, err)
	}
	// The empty folders have moved, so this one cannot be renamed in among the others.
	own := tied{name: "lasting", dir: filepath.Join(r.folder(tiedFolder), "id", "0")}
	shell(t, r.Options, `mkdir -p `+own.dir+`; echo unnamed >`+own.dir+`/f`)
	if err := r.untie(own); err != nil {
		t.Fatal(err)
	}
	if got := shell(t, r.Options, `cat $old/db/f `+r.volumeDir("db")+`/f `+r.volumeDir("lasting")+`/f`); got != "rows rows unnamed" {
		t.Errorf("the volumes have %q", got)
	}
	// This is the remedy that the error gives.
	shell(t, r.Options, `mkdir -p $new; mv $old/* $new`)
	if err := MoveData(r.Options); err != nil || shell(t, r.Options, `cat $old/db/f $new/db/f`) != "rows rows" {
		t.Errorf("after a move by hand: %v", err)
	}
}

func TestAPurgeSparesData(t *testing.T) {
	for _, script := range []string{"../../../installer/install.sh", "../../../installer/package/postremove.sh"} {
		for _, c := range []struct {
			layout string
			moved  bool
			want   string
		}{
			{releasedLayout, true, "./state-data ./state-data/volumes ./state-data/volumes/db ./state-data/volumes/db/f"},
			{releasedLayout, false, "./state ./state/containers ./state/containers/volumes ./state/containers/volumes/db ./state/containers/volumes/db/f"},
			{`mkdir -p $old; `, true, ""},
		} {
			dir := t.TempDir()
			o := In("", dir+"/state", "")
			shell(t, o, c.layout+`cd `+dir+`/state; mkdir placements; touch identity.json placements/web.json`)
			if c.moved {
				if err := MoveData(o); err != nil {
					t.Fatal(err)
				}
			}
			purge := `eval "$(sed -n '/^purge_state()/,/^}/p' ` + script + `)"; purge_state ` + dir + `/state >/dev/null; `
			if left := shell(t, o, purge+`cd `+dir+`; find . -mindepth 1 | LC_ALL=C sort`); left != c.want {
				t.Errorf("%s left %q, want %q", script, left, c.want)
			}
		}
	}
}

// dataInState lists the folders inside a node's state folder that still have
// users' data. They are there until MoveData has run, and after it if they
// are on another file system than [DataDir].
func dataInState(stateDir string) ([]string, error) {
	state, err := filepath.EvalSymlinks(stateDir)
	if os.IsNotExist(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var inside []string
	for _, name := range []string{volumesFolder, tiedFolder} {
		dir := realPath(filepath.Join(In("", state, "").StateDir, name))
		if _, within := api.Beneath(state, dir); !within {
			continue
		}
		if has, err := HasEntries(dir); err != nil {
			return nil, err
		} else if has {
			inside = append(inside, dir)
		}
	}
	return inside, nil
}
