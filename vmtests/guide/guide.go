// Package guide follows a page of docs/guides as its reader does. It owns what such a
// page looks like, and knows nothing of Incumbent or of what a host is.
//
// Each sh block begins with a line that says where it runs, such as "# on n1" or
// "# on n1 and n2". A block with no language shows what the sh block before it prints:
// each of its lines must be in the output, in order. Spacing does not count, and
// "..." stands for any text.
package guide

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// Shell runs a script on one host. It returns all that the script printed, and an error if any of its commands failed.
type Shell func(script string) (string, error)

// Reader is what a page leaves to its reader.
type Reader struct {
	// Places has the hosts that each name after "# on" stands for.
	Places map[string][]Shell
	// Own has pairs of a text in the page's blocks and what this reader has in its place.
	Own []string
}

// Guide is a page that is being followed. Its methods end the test on any error.
type Guide struct {
	t      testing.TB
	reader Reader
	left   []block
	// token is that of the last join line that was printed. It takes the place of TOKEN.
	token string
}

type block struct{ section, places, script, shown string }

var (
	parts    = regexp.MustCompile("(?ms)^#+ ([^\n]*)$|^ *```(\\w*)\n(.*?)^ *```$")
	joinLine = regexp.MustCompile(`incumbent join (\S+)`)
)

// Open begins a page. The test fails if it ends before every sh block has run.
func Open(t testing.TB, page string, reader Reader) *Guide {
	t.Helper()
	blocks, err := parse(page)
	if err != nil {
		t.Fatal(err)
	}
	g := &Guide{t: t, reader: reader, left: blocks}
	t.Cleanup(func() {
		if len(g.left) > 0 && !t.Failed() {
			t.Errorf("this block under %q was never run:\n%s", g.left[0].section, g.left[0].script)
		}
	})
	return g
}

func parse(page string) (blocks []block, err error) {
	var section string
	for _, part := range parts.FindAllStringSubmatch(strings.ReplaceAll(page, "\r\n", "\n"), -1) {
		switch heading, language, text := part[1], part[2], part[3]; {
		case heading != "":
			section = heading
		case language == "sh":
			first, script, _ := strings.Cut(text, "\n")
			places, found := strings.CutPrefix(first, "# on ")
			if !found {
				return nil, fmt.Errorf("this block does not say where it runs:\n%s", text)
			}
			blocks = append(blocks, block{section: section, places: places, script: script})
		case language == "" && len(blocks) > 0:
			blocks[len(blocks)-1].shown += text
		case language == "":
			return nil, fmt.Errorf("no command prints this:\n%s", text)
		}
	}
	if len(blocks) == 0 {
		return nil, errors.New("the page has no commands")
	}
	return blocks, nil
}

// Follow runs all that is left of the sections, which must come next.
func (g *Guide) Follow(sections ...string) {
	g.t.Helper()
	for _, section := range sections {
		g.Next(section)
		for len(g.left) > 0 && g.left[0].section == section {
			g.Next(section)
		}
	}
}

// Next runs only the next block, which must be in the section. It is for where the page has the reader wait or act.
func (g *Guide) Next(section string) {
	g.t.Helper()
	if len(g.left) == 0 || g.left[0].section != section {
		g.t.Fatalf("the next block is not under %q: %+v are left", section, g.left)
	}
	b := g.left[0]
	g.left = g.left[1:]
	own := strings.NewReplacer(slices.Concat(g.reader.Own, []string{"TOKEN", g.token})...)
	script := own.Replace(b.script)

	var shells []Shell
	for place := range strings.SplitSeq(b.places, " and ") {
		if len(g.reader.Places[place]) == 0 {
			g.t.Fatalf("the reader has no %q", place)
		}
		shells = append(shells, g.reader.Places[place]...)
	}
	printed, failures := make([]string, len(shells)), make([]error, len(shells))
	var all sync.WaitGroup
	for i, shell := range shells {
		all.Go(func() { printed[i], failures[i] = shell(script) })
	}
	all.Wait()

	g.t.Logf("on %s:\n%s---\n%s", b.places, script, strings.Join(printed, "---\n"))
	for _, out := range printed {
		failures = append(failures, shows(out, own.Replace(b.shown)))
		if line := joinLine.FindStringSubmatch(out); line != nil {
			g.token = line[1]
		}
	}
	// A shell may have failed the test itself.
	if err := errors.Join(failures...); err != nil || g.t.Failed() {
		g.t.Fatalf("under %q: %v", section, err)
	}
}

func shows(printed, shown string) error {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	rest := squeeze(printed)
	for line := range strings.Lines(shown) {
		for piece := range strings.SplitSeq(line, "...") {
			var found bool
			if _, rest, found = strings.Cut(rest, squeeze(piece)); !found {
				return fmt.Errorf("the page shows %q, and that was not printed", squeeze(line))
			}
		}
	}
	return nil
}
