package guide

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
)

// needsACloud is the one guide that no test follows, as its first lines say.
const needsACloud = "compute-engine.md"

func read(t *testing.T, pattern string) map[string]string {
	t.Helper()
	paths, _ := filepath.Glob(pattern)
	if len(paths) == 0 {
		t.Fatalf("there is no %s", pattern)
	}
	texts := map[string]string{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[filepath.Base(path)] = string(text)
	}
	return texts
}

// The tests that follow the guides are slow, and CI does not run them. So this also sees that they name the sections that have commands.
func TestEveryGuideHasATest(t *testing.T) {
	opener := regexp.MustCompile(`\.open\("([^"]+)"`)
	tests := map[string]string{}
	for _, source := range read(t, "../guide_*_test.go") {
		for _, m := range opener.FindAllStringSubmatch(source, -1) {
			tests[m[1]] = source
		}
	}
	for name, page := range read(t, "../../docs/guides/*.md") {
		blocks, err := parse(page)
		if err != nil {
			t.Errorf("%s: %v", name, err)
		}
		if name == needsACloud {
			continue
		}
		if i := slices.IndexFunc(blocks, func(b block) bool { return !strings.Contains(tests[name], `"`+b.section+`"`) }); i >= 0 {
			t.Errorf("no test in vmtests follows %q of %s", blocks[i].section, name)
		}
	}
}

// verdict is a test whose failure is only noted.
type verdict struct {
	testing.TB
	failure string
	cleanup func()
}

func (v *verdict) Cleanup(f func())          { v.cleanup = f }
func (v *verdict) Failed() bool              { return v.failure != "" }
func (v *verdict) Errorf(f string, a ...any) { v.failure += fmt.Sprintf(f, a...) }
func (v *verdict) Fatalf(f string, a ...any) { v.Errorf(f, a...); runtime.Goexit() }
func (v *verdict) Fatal(a ...any)            { v.Fatalf("%v", a) }

// follow has hosts that print their scripts, and returns what they ran and how the test failed.
func follow(t *testing.T, page string, sections ...string) (ran []string, failure string) {
	var mu sync.Mutex
	host := func(name string) []Shell {
		return []Shell{func(script string) (string, error) {
			mu.Lock()
			defer mu.Unlock()
			if ran = append(ran, name+": "+strings.TrimSpace(script)); strings.Contains(script, "break "+name) {
				return "", errors.New("it broke")
			}
			return script, nil
		}}
	}
	v := &verdict{TB: t, cleanup: func() {}}
	var reader sync.WaitGroup
	reader.Go(func() {
		Open(v, strings.ReplaceAll(page, "~", "```"), Reader{Places: map[string][]Shell{"a": host("a"), "b": host("b")}, Own: []string{"theirs", "mine"}}).Follow(sections...)
	})
	reader.Wait()
	v.cleanup()
	return ran, v.failure
}

const (
	onePart  = "# One\n~sh\n# on a\nincumbent join secret   theirs\n~\n~\njoin ... theirs\n~\n~yaml\n# no heading\n~\n"
	twoParts = onePart + "\n## Two\n~sh\n# on a and b\nuse TOKEN\n~\n"
)

func TestEachBlockRunsWhereItSaysWithTheReadersOwnWords(t *testing.T) {
	for _, page := range []string{twoParts, strings.ReplaceAll(twoParts, "\n", "\r\n")} {
		ran, failure := follow(t, page, "One", "Two")
		slices.Sort(ran)
		if want := []string{"a: incumbent join secret   mine", "a: use secret", "b: use secret"}; !slices.Equal(ran, want) || failure != "" {
			t.Errorf("ran %q, and failed with %q", ran, failure)
		}
	}
}

func TestAPageThatIsNotFollowedFailsItsTest(t *testing.T) {
	for _, c := range []struct{ page, sections, want string }{
		{twoParts, "One", "never run"},
		{twoParts, "Two", "not under"},
		{onePart, "One One", "not under"},
		{"# One\n~sh\n# on a and b\nbreak b\n~\n", "One", "it broke"},
		{"# One\n~sh\n# on c\nls\n~\n", "One", `no "c"`},
		{"# One\n~sh\nls\n~\n", "One", "where it runs"},
		{"# One\n~sh\n# on a\nfirst second\n~\n~\nsecond\nfirst\n~\n", "One", `shows "first"`},
		{"# One\n~\nfirst\n~\n", "One", "no command prints"},
		{"# One\n", "One", "no commands"},
	} {
		if _, failure := follow(t, c.page, strings.Fields(c.sections)...); !strings.Contains(failure, c.want) {
			t.Errorf("following %s of\n%s\ngave %q, want %q", c.sections, c.page, failure, c.want)
		}
	}
}
