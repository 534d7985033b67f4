package compose

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
)

// carrying runs a script in a new project's folder, and fills a policy whose one service has the settings.
func carrying(t *testing.T, script, settings string, unmanaged ...string) (api.Policy, []api.Reason, error) {
	t.Helper()
	dir := t.TempDir() + "/project"
	text := "services: {a: {image: x, " + settings + "}}\nsecrets: {key: {file: ../key}}\n"
	setUp := exec.Command("sh", "-ec", `umask 022; mkdir "$0"; cd "$0"; cat > compose.yaml; `+script, dir)
	setUp.Stdin = strings.NewReader(text)
	if out, err := setUp.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	policy := api.Policy{Name: "app", Compose: "compose.yaml", UnmanagedData: unmanaged}.WithDefaults()
	notices, err := Fill(t.Context(), &policy, dir)
	if err == nil {
		if err := policy.Project.Carried.Check(&policy); err != nil {
			t.Errorf("the controller would refuse the files: %v", err)
		}
	}
	return policy, notices, err
}

// described lists the mounts, with the carried file that each is, and then the files.
func described(p api.Policy) (lines []string) {
	for _, m := range p.Project.Services[0].Mounts {
		name, carried := m.Carried()
		if !carried {
			name = "host"
		}
		lines = append(lines, fmt.Sprintf("%s:%s is %s", m.Name, m.Target, name))
	}
	for _, f := range p.Project.Carried {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %o %s", f.Path, f.Kind, f.Mode, f.Content)))
	}
	return lines
}

func TestWhatIsCarried(t *testing.T) {
	for name, c := range map[string]struct {
		script, settings string
		unmanaged, want  []string
	}{
		"a file, once": {"printf a > f; chmod 4750 f", "volumes: ['./f:/f:ro', './f:/g:ro']", nil,
			[]string{"./f:/f is 0", "./f:/g is 0", "0 file 750 a"}},
		"a folder with links": {"mkdir -p d/empty; ln -s /etc/passwd d/out; ln -s d link", "volumes: ['./link:/d:ro']", nil,
			[]string{"./link:/d is 0", "0 folder 755", "0/empty folder 755", "0/out link 777 /etc/passwd"}},
		"a secret anywhere": {"printf s > ../key", "secrets: [key], volumes: ['..:/up']", nil,
			[]string{":/up is host", ":/run/secrets/key is 0", "0 file 644 s"}},
		"nothing outside": {"printf a > ../f", "volumes: ['../f:/f:ro']", nil, []string{":/f is host"}},
		"no pipe":         {"mkfifo p", "volumes: ['./p:/p:ro']", nil, []string{"./p:/p is host"}},
		"no view of data": {"mkdir -p d/e; ln -s d/e link", "volumes: ['./d:/d', './d:/all:ro', './d/new:/new:ro', './link:/e:ro']", nil,
			[]string{"./d:/d is host", "./d:/all is host", "./d/new:/new is host", "./d/e:/e is host"}},
		"a folder less its data": {"mkdir -p d/up d/own; touch d/up/x", "volumes: ['./d:/d:ro', './d/up:/up', './d/own:/d/own', './d/up/x:/x']", nil,
			[]string{"./d:/d is 0", "./d/up:/up is host", "./d/own:/d/own is host", "./d/up/x:/x is host", "./d/up:/d/up is host", "0 folder 755"}},
		"a place for a file of data": {"mkdir d; printf rows > d/db", "volumes: ['./d:/d:ro', './d/db:/d/db']", nil,
			[]string{"./d:/d is 0", "./d/db:/d/db is host", "0 folder 755", "0/db file 0"}},
		"nothing unmanaged": {"mkdir -p d/big", "volumes: ['./d:/d:ro', './absent:/a:ro']", []string{"./d/big", "./absent"},
			[]string{"./d:/d is 0", "./absent:/a is host", "./d/big:/d/big is host", "0 folder 755"}},
	} {
		policy, _, err := carrying(t, c.script, c.settings, c.unmanaged...)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		} else if got := described(policy); !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWhatCannotBeCarriedIsRefusedWithAWayOut(t *testing.T) {
	for script, want := range map[string]string{
		"true":                                   "create it",
		"ln -s nowhere f":                        "create it",
		"ln -s f f":                              "too many levels",
		"truncate -s 1T f":                       "over the limit of 1MiB",
		"mkdir f; truncate -s 600K f/a f/b":      "over the limit",
		"mkdir f; cd f; seq 1000 | xargs touch":  "over the limit",
		"mkdir f; mkfifo f/p":                    "a pipe",
		`mkdir f; touch "f/$(printf 'caf\351')"`: "not UTF-8",
	} {
		_, _, err := carrying(t, script, "volumes: ['./f:/f:ro']")
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `unmanagedData: ["./f"]`) || !strings.Contains(err.Error(), "line 1") {
			t.Errorf("%s gave %v, want %q", script, err, want)
		}
		if _, notices, err := carrying(t, script, "volumes: ['./f:/f:ro']", "./f"); err != nil || len(notices) > 0 {
			t.Errorf("%s: the way out gave %v, %v", script, notices, err)
		}
	}
	if _, _, err := carrying(t, "truncate -s 1M f", "volumes: ['./f:/f:ro']"); err != nil {
		t.Errorf("a file at the limit gave %v", err)
	}
	if remedy := remedyFor(&os.PathError{Err: syscall.EACCES}); !strings.Contains(remedy, "who can read it") {
		t.Errorf("an unreadable file's remedy is %q", remedy)
	}
}

func TestAPolicyHasNeitherItsFilesNorTheirFolderOrTimes(t *testing.T) {
	const settings = "secrets: [key], volumes: ['./f:/f:ro']"
	var texts []string
	var files []api.Carried
	for _, script := range []string{"printf a > f; printf a > ../key", "printf a > f; printf a > ../key; touch -d 2001-01-01 f", "printf b > f; printf b > ../key"} {
		policy, _, err := carrying(t, script, settings)
		if err != nil {
			t.Fatal(err)
		}
		text, _ := json.Marshal(policy)
		texts, files = append(texts, string(text)), append(files, policy.Project.Carried)
	}
	if len(slices.Compact(texts)) != 1 || !files[0].Equal(files[1]) || files[0].Equal(files[2]) {
		t.Errorf("the policies are %q, with %v", texts, files)
	}
}

func TestASecretsFileIsMarkedWhereverItIsCarried(t *testing.T) {
	p, _, err := carrying(t, "mkdir conf; echo pw > conf/pw; echo x > conf/plain; ln -s project/conf/pw ../key",
		"secrets: [{source: key, target: /etc/key}], volumes: ['./conf:/conf:ro']")
	if err != nil {
		t.Fatal(err)
	}
	var marks []string
	for _, f := range p.Project.Carried {
		marks = append(marks, f.Path+"="+f.Secret)
	}
	if got := strings.Join(marks, " "); got != "0= 0/plain= 0/pw=key 1=key" {
		t.Errorf("the secrets are %s", got)
	}
}
