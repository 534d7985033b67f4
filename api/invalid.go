package api

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// Problem is one wrong value, with its remedy.
type Problem struct {
	// Path leads to the value, as in "routes[0].port". It is empty for the whole.
	Path    string `json:"path"`
	Message string `json:"message"`
	// File and Line are set if the value came from a file.
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

func (p Problem) String() string {
	var s string
	switch {
	case p.Line > 0:
		s = fmt.Sprintf("%s, line %d: ", p.File, p.Line)
	case p.File != "":
		s = p.File + ": "
	}
	if p.Path != "" {
		s += p.Path + ": "
	}
	return s + p.Message
}

// Invalid is an error that lists every wrong value, so that one attempt finds them all.
type Invalid []Problem

// maxProblemsShown keeps the answer to a file that is not ours at all short.
const maxProblemsShown = 20

func (bad Invalid) Error() string {
	lines := mapped(bad[:min(len(bad), maxProblemsShown)], Problem.String)
	if more := len(bad) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(lines, "\n")
}

// Err returns nil if nothing is wrong.
func (bad Invalid) Err() error {
	if len(bad) == 0 {
		return nil
	}
	return bad
}

// Add records a problem.
func (bad *Invalid) Add(path, format string, args ...any) {
	*bad = append(*bad, Problem{Path: path, Message: fmt.Sprintf(format, args...)})
}

// Check records err, if there is one.
func (bad *Invalid) Check(path string, err error) {
	if err != nil {
		bad.Add(path, "%v", err)
	}
}

// OneOf records a value that is none of the choices.
func (bad *Invalid) OneOf(path, value string, choices ...string) {
	if !slices.Contains(choices, value) {
		bad.Add(path, "%s", notOneOf(value, choices...))
	}
}

// Within records a value that is out of range.
func Within[T cmp.Ordered](bad *Invalid, path string, value, least, most T) {
	if cmp.Less(value, least) || value > most { // NaN is less than any number
		bad.Add(path, "%v is out of range; write a value from %v to %v", value, least, most)
	}
}

func notOneOf(value string, choices ...string) string {
	all := choices[len(choices)-1]
	if len(choices) > 1 {
		all = strings.Join(choices[:len(choices)-1], ", ") + " or " + all
	}
	if near, ok := Nearest(value, choices); ok {
		return fmt.Sprintf("%q is not %s; did you mean %q?", value, all, near)
	}
	return fmt.Sprintf("%q is not known; write %s", value, all)
}

// Nearest returns the choice that word is most likely a misspelling of.
func Nearest(word string, choices []string) (string, bool) {
	const longestWord = 256 // the distance takes quadratic time
	if word == "" || len(word) > longestWord {
		return "", false
	}
	fold := strings.NewReplacer("_", "", "-", "", " ", "")
	word = strings.ToLower(fold.Replace(word))
	best, least := "", max(2, len(word)/3)+1
	for _, choice := range choices {
		c := strings.ToLower(fold.Replace(choice))
		d := levenshtein.ComputeDistance(word, c)
		if min(len(word), len(c)) >= 4 && (strings.HasPrefix(c, word) || strings.HasPrefix(word, c)) {
			d = min(d, 2)
		}
		// Two swapped letters are one slip of the fingers.
		if d == 2 && slices.Equal(slices.Sorted(slices.Values([]byte(word))), slices.Sorted(slices.Values([]byte(c)))) {
			d = 1
		}
		if d < least && d < len(c) {
			best, least = choice, d
		}
	}
	return best, best != ""
}
