package cli

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func manual(t *testing.T) string {
	t.Helper()
	text, err := os.ReadFile("../docs/reference/commands.md")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// eachCommand leaves out the commands that cobra brings.
func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	if cmd.Name() != "completion" && cmd.Name() != "help" {
		visit(cmd)
		for _, sub := range cmd.Commands() {
			eachCommand(sub, visit)
		}
	}
}

func TestTheManualHasEveryCommandAndFlag(t *testing.T) {
	text := manual(t)
	eachCommand(new(app).root(), func(cmd *cobra.Command) {
		cmd.DisableFlagsInUseLine = true
		if use := strings.TrimPrefix(cmd.UseLine(), "incumbent "); !cmd.HasSubCommands() && !strings.Contains(text, "| `"+use+"` |") {
			t.Errorf("docs/reference/commands.md has no row for `%s`", use)
		}
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) {
			if !regexp.MustCompile("--" + f.Name + "[ `]").MatchString(text) {
				t.Errorf("docs/reference/commands.md lacks --%s of %s", f.Name, cmd.Name())
			}
		})
	})
}

// examples are the command lines in the manual's shell blocks, wherever on a line they begin.
func examples(t *testing.T) map[string]string {
	t.Helper()
	pages, _ := filepath.Glob("../docs/*.md")
	inFolders, _ := filepath.Glob("../docs/*/*.md")
	found := map[string]string{}
	for _, page := range slices.Concat(pages, inFolders, []string{"../README.md"}) {
		text, err := os.ReadFile(page)
		if err != nil {
			t.Fatal(err)
		}
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllString(string(text), -1) {
			block = regexp.MustCompile(`(?m)(^| )#.*`).ReplaceAllString(strings.ReplaceAll(block, "\\\n", " "), "")
			for _, m := range regexp.MustCompile(`(?m)(?:^|sudo |\w[#$] |[;|&] |-- |\()incumbent ([^<>|;&)\n]+)`).FindAllStringSubmatch(block, -1) {
				found[m[1]] = page
			}
		}
	}
	if len(found) < 25 {
		t.Fatalf("found only %d examples", len(found))
	}
	return found
}

func TestTheManualsExamplesAreWellFormed(t *testing.T) {
	for line, page := range examples(t) {
		cmd, args, err := new(app).root().Find(strings.Fields(line))
		if err == nil {
			err = cmd.ParseFlags(args)
		}
		if err == nil {
			err = cmd.ValidateArgs(cmd.Flags().Args())
		}
		if err != nil || strings.HasSuffix(cmd.Use, " COMMAND") {
			t.Errorf("%s: incumbent %s: %v", page, line, err)
		}
	}
}

func TestHelpFitsEightyColumns(t *testing.T) {
	eachCommand(new(app).root(), func(cmd *cobra.Command) {
		for line := range strings.SplitSeq(cmd.Long+"\n"+cmd.UsageString(), "\n") {
			if columns(line) > 80 {
				t.Errorf("%s: %s", cmd.Name(), line)
			}
		}
	})
}
