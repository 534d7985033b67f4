package sim

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// mutation breaks one rule of the product.
type mutation struct {
	rule string
	// In file, which is relative to the module, old gives way to broken. There
	// the word BROKEN is true while this rule is the one under test.
	file, old, broken string
	// seeds is the checker that the random seeds must trip, and scene a test that
	// must fail. Either may be empty.
	seeds, scene string
}

// ruleVariable names the rule that a mutant is to break.
const ruleVariable = "INCUMBENT_BROKEN_RULE"

// The mutations exist only in an overlay, so no binary but this test's has
// them. They share one build, and the environment picks one for each run.
func TestEachBrokenRuleIsCaught(t *testing.T) {
	mutant := buildMutant(t)
	run := func(t *testing.T, rule, test string, flags ...string) (string, error) {
		cmd := exec.CommandContext(t.Context(), mutant, append(flags, "-test.run=^"+test+"$")...)
		cmd.Env = append(os.Environ(), ruleVariable+"="+rule)
		out, err := cmd.CombinedOutput()
		return string(out), err
	}
	caught := func(t *testing.T, rule, test, checker string) {
		out, err := run(t, rule, test)
		byChecker := regexp.MustCompile(`seed \d+: (` + checker + `) at .*`)
		if err != nil && !byChecker.MatchString(out) {
			// A broken rule may do other harm in an earlier seed, as by keeping a mirror from healing.
			out, err = run(t, rule, test, "-failing-seeds=10")
		}
		finding := byChecker.FindString(out)
		if err == nil || finding == "" {
			t.Fatalf("%s should fail by the checker %q:\n%s", test, checker, out)
		}
		t.Logf("%s, %s", test, finding)
	}
	passes := map[string]bool{}
	for _, m := range mutations {
		t.Run(m.rule, func(t *testing.T) {
			if m.seeds != "" {
				caught(t, m.rule, "TestSeeds", m.seeds)
			}
			if m.scene == "" {
				return
			}
			if !passes[m.scene] {
				if out, err := run(t, "", m.scene); err != nil {
					t.Fatalf("%s fails with no rule broken:\n%s", m.scene, out)
				}
				passes[m.scene] = true
			}
			caught(t, m.rule, m.scene, `\w+`)
		})
	}
}

func buildMutant(t *testing.T) string {
	root, err := filepath.Abs("..")
	if err != nil {
		t.Fatal(err)
	}
	sources := map[string]string{}
	for _, m := range mutations {
		path := filepath.Join(root, m.file)
		if sources[path] == "" {
			text, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			sources[path] = string(text)
		}
		if n := strings.Count(sources[path], m.old); n != 1 || m.seeds+m.scene == "" {
			t.Fatalf("%s: %s has %q %d times; make the mutation fit the code, and name what catches it", m.rule, m.file, m.old, n)
		}
		sources[path] = strings.Replace(sources[path], m.old, strings.ReplaceAll(m.broken, "BROKEN", fmt.Sprintf("(brokenRule == %q)", m.rule)), 1)
		dir := filepath.Dir(path)
		sources[filepath.Join(dir, "broken_rule.go")] = fmt.Sprintf("package %s\nimport \"os\"\nvar brokenRule = os.Getenv(%q)\n", filepath.Base(dir), ruleVariable)
	}

	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		if err := os.WriteFile(path, content, 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	replace := map[string]string{}
	for path, text := range sources {
		replace[path] = write(fmt.Sprintf("%d.go", len(replace)), []byte(text))
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	if err != nil {
		t.Fatal(err)
	}
	mutant := filepath.Join(dir, "mutant")
	build := exec.CommandContext(t.Context(), "go", "test", "-c", "-vet=off", "-overlay", write("overlay.json", overlay), "-o", mutant, ".")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return mutant
}
