package api

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

func matches(t *testing.T, glob, pattern string) map[string]int {
	t.Helper()
	found := map[string]int{}
	paths, _ := filepath.Glob(glob)
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for _, m := range regexp.MustCompile(pattern).FindAllSubmatch(text, -1) {
			found[string(m[1])]++
		}
	}
	if len(found) == 0 {
		t.Fatalf("no codes in %s", glob)
	}
	return found
}

func TestTheManualHasEveryCodeWithARemedy(t *testing.T) {
	declared := matches(t, "*.go", `\bCode += "(\w+)"`)
	described := matches(t, "../docs/reference/reasons.md", "(?m)^\\| `(\\w+)` \\| [^|]+ \\| [^|]+ \\|$")
	for code, n := range declared {
		if n != 1 || described[code] != 1 {
			t.Errorf("%s is declared %d times, and has %d rows in docs/reference/reasons.md", code, n, described[code])
		}
	}
	for code := range described {
		if declared[code] == 0 {
			t.Errorf("docs/reference/reasons.md has %s, which is not a code", code)
		}
	}
}
