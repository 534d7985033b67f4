// Package docs has no code. Its tests read the manual's examples and follow its
// links. Package cli checks the examples' command lines.
package docs

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/incumbent-ha/incumbent/api"
	"github.com/incumbent-ha/incumbent/api/policyfile"
	"github.com/incumbent-ha/incumbent/internal/compose"
	"github.com/incumbent-ha/incumbent/internal/config"
)

var (
	fenced  = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```$")
	heredoc = regexp.MustCompile(`(?ms)<<'?(?:END|EOF)'?\n(name: .*?)^(?:END|EOF)$`)
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func pages(t *testing.T) []string {
	paths, _ := filepath.Glob("*.md")
	inFolders, _ := filepath.Glob("*/*.md")
	if len(paths) == 0 || len(inFolders) == 0 {
		t.Fatalf("found only %v and %v", paths, inFolders)
	}
	return slices.Concat(paths, inFolders, []string{"../README.md"})
}

func has(text, keys string) bool {
	return regexp.MustCompile(`(?m)^(- )?(` + keys + `):`).MatchString(text)
}

// checkYAML takes a Prometheus config, a Compose file, a node's config, a policy file, or some keys of a policy.
func checkYAML(t *testing.T, text string) error {
	path := filepath.Join(t.TempDir(), "example.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		return err
	}
	switch {
	case has(text, "scrape_configs"):
		return run("", "promtool", "check", "config", "--syntax-only", path)
	case has(text, "services"):
		_, err := compose.Fill(t.Context(), new(api.Policy{Name: "example", Compose: path}.WithDefaults()), "")
		return err
	}
	_, asConfig := config.Load(path)
	if !strings.HasPrefix(text, "- ") {
		if !has(text, "name") {
			text += "name: example\n"
		}
		if !has(text, "image|compose|adopt|unit") && (!has(text, "address|addressCommand") || strings.HasSuffix(text, "name: example\n")) {
			text += "image: example\n"
		}
	}
	policies, asPolicy := policyfile.Read("example", strings.NewReader(text))
	if asPolicy != nil && asConfig != nil {
		return fmt.Errorf("as a policy: %w\nas a config: %w", asPolicy, asConfig)
	}
	for _, p := range policies {
		if len(p.Candidates) != 1 && slices.ContainsFunc(p.WithFolders(p.Places(imageVolumes), nil), api.Place.Local) {
			return fmt.Errorf("apply would refuse %s, which leaves data behind", p.Name)
		}
	}
	return nil
}

// imageVolumes has the VOLUMEs of the public images that the manual names.
var imageVolumes = map[string][]string{"postgres:17": {"/var/lib/postgresql/data"}}

func run(input string, argv ...string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(input)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", argv[0], err, out)
	}
	return nil
}

func TestEveryExampleIsWellFormed(t *testing.T) {
	for _, page := range pages(t) {
		for _, block := range fenced.FindAllStringSubmatch(read(t, page), -1) {
			var err error
			switch text := block[2]; block[1] {
			case "yaml":
				err = checkYAML(t, text)
			case "json":
				err = json.Unmarshal([]byte(text), new(any))
			case "sh":
				err = run(text, "bash", "-n")
				for _, file := range heredoc.FindAllStringSubmatch(text, -1) {
					err = errors.Join(err, checkYAML(t, file[1]))
				}
			}
			if err != nil {
				t.Errorf("%s:\n%s\n%v", page, block[0], err)
			}
		}
	}
	for _, wrong := range []string{"addrss: 192.0.2.1/24\n", "api: {listen: nowhere}\n", "services: {a: {}}\n", "scrape_configs: 1\n", "image: postgres:17\n"} {
		if checkYAML(t, wrong) == nil {
			t.Errorf("%q passes for an example", wrong)
		}
	}
}
