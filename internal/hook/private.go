package hook

import (
	"context"
	"errors"
	"io/fs"
	"os/exec"
	"slices"
	"strings"
	"unicode"
)

// shortestWord is the length below which a word of a command is too common to look for.
const shortestWord = 3

// RunPrivate runs a command from a policy, which may have a password in it. The
// error calls it by name, and quotes its output less the words that the command has.
func RunPrivate(ctx context.Context, name string, argv []string, env ...string) error {
	output, err := run(ctx, argv, env)
	if err == nil {
		return nil
	}
	return failure(name, withoutPath(err), without(output, argv))
}

// withoutPath leaves out the program that an error from starting one names.
func withoutPath(err error) error {
	if lookup, ok := errors.AsType[*exec.Error](err); ok {
		return lookup.Err
	}
	if start, ok := errors.AsType[*fs.PathError](err); ok {
		return start.Err
	}
	return err
}

func without(output string, argv []string) string {
	words := func(text string) []string {
		return strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
	}
	command := strings.Join(argv, " ")
	private := words(command)
	fields := strings.Fields(output)
	for i, field := range fields {
		repeats := slices.ContainsFunc(private, func(word string) bool { return len(word) >= shortestWord && strings.Contains(field, word) })
		// A password may have no long word, and the kept output may begin in the middle of one.
		if repeats || len(field) >= shortestWord && strings.Contains(command, strings.Trim(field, `"':,.`)) {
			fields[i] = "***"
		}
	}
	return strings.Join(fields, " ")
}
