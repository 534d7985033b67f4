package cli

import (
	"encoding/json"
	"os"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/incumbent-ha/incumbent/api"
)

func TestNoTextActsOnTheTerminal(t *testing.T) {
	pieces := rapid.SampledFrom([]string{"a", " ", "é", "%s", "\x1b[2J", "\x1b]0;x\a", "\r", "\n", "\b", "\x7f", "\x9b", "\u009b", "\u202e"})
	rapid.Check(t, func(t *rapid.T) {
		text := strings.Join(rapid.SliceOf(pieces).Draw(t, "text"), "")
		var out strings.Builder
		s := &screen{w: &out, width: rapid.IntRange(0, 40).Draw(t, "width")}
		if err := s.json(text, ""); err != nil {
			t.Fatal(err)
		}
		var back string
		if err := json.Unmarshal([]byte(out.String()), &back); err != nil || back != string([]rune(text)) {
			t.Fatalf("JSON changed %q to %q (%v)", text, back, err)
		}
		reason := api.Reason{Code: api.Code(text), Message: text}
		s.printf("%s %s", text, styled{text, red})
		s.showProgress(text)
		s.policy(api.PolicyStatus{Name: text, Workload: text, Warnings: []api.Reason{reason}, Placements: []api.Placement{{NodeID: text}}})
		logPrinter{}.print(s, nodeLine{NodeID: text, Service: text, Text: text, amongOthers: true}, true)
		if strings.ContainsAny(out.String(), "\x1b\a\r\b\x7f\u009b\u202e") || strings.Contains(strings.ToValidUTF8(out.String(), "\x00"), "\x00") {
			t.Fatalf("%q", out.String())
		}
	})
}

func TestColourNeedsATerminalAndNoObjection(t *testing.T) {
	terminal, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer terminal.Close()
	_, pipe, _ := os.Pipe()
	defer pipe.Close()
	for _, c := range []struct {
		to            *os.File
		term, noColor string
		coloured      bool
	}{{terminal, "xterm", "", true}, {terminal, "xterm", "1", false}, {terminal, "dumb", "", false}, {pipe, "xterm", "", false}} {
		t.Setenv("TERM", c.term)
		t.Setenv("NO_COLOR", c.noColor)
		if got := newScreen(c.to).paint(styled{"down", red}); (got != "down") != c.coloured {
			t.Errorf("%s with TERM=%s NO_COLOR=%s: %q", c.to.Name(), c.term, c.noColor, got)
		}
	}
}

func TestATableFoldsToFitAndBreaksNoName(t *testing.T) {
	var out strings.Builder
	table := newTable("POLICY", "HOLDERS", "MODE")
	table.add("a-long-policy-name", "node-one, node-two, node-three", styled{"lease", green})
	table.add("b", "", "legacy")
	(&screen{w: &out, width: 48, colour: true}).table(table)
	const want = "POLICY              HOLDERS               MODE\n" +
		"a-long-policy-name  node-one, node-two,   lease\n" +
		"                    node-three\n" +
		"b                   -                     legacy\n"
	if got := colouring.ReplaceAllString(out.String(), ""); got != want || got == out.String() {
		t.Errorf("got:\n%s\nwant, in colour:\n%s", out.String(), want)
	}
}
