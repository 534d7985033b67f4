package cli

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// anyValue stands for what a message fills in. It is also a number, and a name.
const anyValue = "1"

var (
	quotedCommand = regexp.MustCompile("`incumbent ([^`]+)`|\n +incumbent ([^\n#]+)")
	placeholder   = regexp.MustCompile(`%(\[\d\])?[a-z]|\$\{[^}]*\}|\bN\b`)
)

// textOf is the string that an expression makes, with its variables filled in.
func textOf(e ast.Expr) string {
	switch e := e.(type) {
	case *ast.BinaryExpr:
		return textOf(e.X) + textOf(e.Y)
	case *ast.BasicLit:
		text, _ := strconv.Unquote(e.Value)
		return text
	}
	return anyValue
}

func stringsOf(t *testing.T, path string) (all []string) {
	t.Helper()
	file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
	if err != nil {
		t.Fatal(err)
	}
	ast.Inspect(file, func(n ast.Node) bool {
		switch n.(type) {
		case *ast.BinaryExpr, *ast.BasicLit:
			all = append(all, textOf(n.(ast.Expr)))
		}
		return true
	})
	return all
}

// advisedCommands are the command lines that the programs, the page and the list of codes tell people to run.
func advisedCommands(t *testing.T) map[string]string {
	t.Helper()
	found := map[string]string{}
	err := filepath.WalkDir("..", func(path string, entry fs.DirEntry, err error) error {
		var texts []string
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != ".." && (entry.Name()[0] == '.' || slices.Contains([]string{"lab", "vmtests", "testdata"}, entry.Name())):
			return fs.SkipDir
		case strings.HasSuffix(path, ".go") && !strings.HasSuffix(path, "_test.go"):
			texts = stringsOf(t, path)
		case strings.HasSuffix(path, ".js"), entry.Name() == "reasons.md":
			text, err := os.ReadFile(path)
			if texts = []string{strings.ReplaceAll(string(text), "\\`", "`")}; err != nil {
				return err
			}
		}
		for _, text := range texts {
			for _, m := range quotedCommand.FindAllStringSubmatch(text, -1) {
				line, _, _ := strings.Cut(m[1]+m[2], " > ")
				line, _, _ = strings.Cut(line, " < ")
				line = placeholder.ReplaceAllString(strings.ReplaceAll(line, "TIME", "1m"), anyValue)
				line, _, _ = strings.Cut(line, "${") // The page works the rest out.
				found[line] = path
			}
		}
		return nil
	})
	if err != nil || len(found) < 80 {
		t.Fatalf("found only %d commands: %v", len(found), err)
	}
	return found
}

// checkAdvice lets a message name a command alone. Once it gives an argument, it must give all that the usage line requires.
func checkAdvice(line string) error {
	cmd, args, err := new(app).root().Find(strings.Fields(line))
	switch {
	case err != nil:
		return err
	case slices.Equal(args, []string{anyValue}) && strings.HasSuffix(cmd.Use, " COMMAND"):
		return nil // The message fills in one of the group's commands.
	case strings.HasSuffix(cmd.Use, " COMMAND"):
		return errors.New("there is no such command")
	case len(args) == 0:
		return nil
	}
	if err := cmd.ParseFlags(args); err != nil {
		return err
	}
	required := regexp.MustCompile(`\[[^]]*\]`).ReplaceAllString(cmd.Use, "")
	for _, m := range regexp.MustCompile(` --(\w[\w-]*)`).FindAllStringSubmatch(required, -1) {
		if !cmd.Flags().Changed(m[1]) {
			return fmt.Errorf("it lacks --%s", m[1])
		}
	}
	return cmd.ValidateArgs(cmd.Flags().Args())
}

func TestEveryCommandThatARemedyNamesIsWellFormed(t *testing.T) {
	for _, wrong := range []string{"stats", "node drop n1", "status --nope", "confirm-down n1", "move web", "node set n1 --roles", "stop web db"} {
		if checkAdvice(wrong) == nil {
			t.Errorf("`incumbent %s` passes", wrong)
		}
	}
	for line, path := range advisedCommands(t) {
		if err := checkAdvice(line); err != nil {
			t.Errorf("%s: `incumbent %s`: %v", path, line, err)
		}
	}
}
