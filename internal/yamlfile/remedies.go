package yamlfile

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/incumbent-ha/incumbent/api"
)

const (
	noSlashComments = "`//` begins no comment in JSON or YAML; remove it, or begin the comment with #"
	unclosedBracket = "the bracket opened here is not closed, or a comma is missing inside it"
	unclosedQuote   = "the quote opened here is not closed"
	misaligned      = "the line does not fit in; line it up with its neighbours, and check its quotes"
)

// These are the remedies for libyaml's problems, as all its ports word them. Any other is shown as it is.
var (
	// unfinished are noticed long after the line to mend, which is where the value began.
	unfinished = map[string]string{
		"did not find expected ',' or ']'":    unclosedBracket,
		"did not find expected ',' or '}'":    unclosedBracket,
		"found unexpected end of stream":      unclosedQuote,
		"found unexpected document indicator": unclosedQuote,
		"could not find expected ':'":         "a key needs a colon and a space after it; write `key: value`",
	}
	misplaced = map[string]string{
		"did not find expected key":                   misaligned,
		"did not find expected '-' indicator":         misaligned,
		"found character that cannot start any token": "YAML reserves a character here; put a value that begins with @, % or ` in quotes",
		"mapping values are not allowed in this context": "a colon is out of place; line the key up with its neighbours, " +
			"put a space after the colon on the line above, or quote a value that contains \": \"",
	}
)

// These match the user's lines.
var (
	noBreakSpace = regexp.MustCompile(`^[ \w-]*:?\x{a0}`)
	slashComment = regexp.MustCompile(`(^|,)\s*//`)
)

// explainSyntax turns the parser's error into a line and a message, with the
// remedy for the mistakes that people make most.
func explainSyntax(err error, text string) (int, string) {
	// The error's fields are exported and its type is not, so they are copied by name.
	var e struct {
		Message           string
		Mark, ContextMark struct{ Index, Line int }
	}
	if fields, _ := json.Marshal(err); json.Unmarshal(fields, &e) != nil || e.Message == "" {
		return 0, "not valid YAML: " + strings.TrimPrefix(err.Error(), "yaml: ")
	}
	if _, anchor, ok := strings.Cut(e.Message, "unknown anchor '"); ok {
		return e.Mark.Line, fmt.Sprintf("no anchor is called %q; put a value that begins with * in quotes, or set the anchor above with &",
			strings.TrimSuffix(anchor, "' referenced"))
	}
	text = strings.NewReplacer("\r\n", "\r\n", "\r", "\n").Replace(text) // A CR by itself ends a line too.
	// Line counts from 0 in some of the other errors. Index always counts characters.
	runes := []rune(text)
	lineOf := func(index int) int { return 1 + strings.Count(string(runes[:min(index, len(runes))]), "\n") }
	line, lines := lineOf(e.Mark.Index), strings.Split(text, "\n")
	// Text that was copied from a web page has these. The parser notices up to two lines later.
	for at := line; at > max(0, line-3); at-- {
		if noBreakSpace.MatchString(lines[at-1]) {
			return at, "the line has a no-break space; type a plain one in its place"
		}
		if slashComment.MatchString(lines[at-1]) {
			return at, noSlashComments
		}
	}
	switch {
	case strings.HasPrefix(strings.TrimLeft(lines[line-1], " "), "\t") && unfinished[e.Message] != unclosedBracket:
		return line, "the line is indented with a tab; YAML takes only spaces"
	case strings.HasPrefix(lines[line-1], "```"):
		return line, "this is Markdown; remove the lines of backticks"
	case unfinished[e.Message] != "":
		return lineOf(e.ContextMark.Index), unfinished[e.Message]
	default:
		return line, cmp.Or(misplaced[e.Message], "not valid YAML: "+e.Message)
	}
}

// unknown answers a key that is none of the names.
func (r *reader) unknown(key *yaml.Node, path, name string, names []string) {
	if hint, ok := r.hints[path]; ok {
		r.refuse(key, path, "%s", hint)
	} else if strings.HasPrefix(name, "//") {
		r.refuse(key, "", noSlashComments)
	} else if before, after, ok := strings.Cut(name, ":"); ok && slices.Contains(names, before) {
		r.refuse(key, path, "a space is missing after the colon; write `%s: %s`", before, after)
	} else if near, ok := api.Nearest(name, names); ok {
		r.refuse(key, path, "unknown key; did you mean %q?", near)
	} else {
		r.refuse(key, path, "unknown key; the keys here are %s", strings.Join(names, ", "))
	}
}

// mismatch answers a value that a field of type t cannot take.
func mismatch(n *yaml.Node, t reflect.Type) string {
	found := map[yaml.Kind]string{yaml.MappingNode: "keys", yaml.SequenceNode: "a list"}[n.Kind]
	if found == "" {
		found = strconv.Quote(fmt.Sprintf("%.40s", n.Value))
	}
	switch kind := t.Kind(); {
	case kind == reflect.Struct:
		names, _ := keysOf(t)
		return fmt.Sprintf("expected keys such as `%s: ...`, found %s", names[0], found)
	case kind == reflect.Map:
		return fmt.Sprintf("expected `NAME: value` pairs, found %s", found)
	case kind == reflect.Slice && n.Kind == yaml.ScalarNode && t.Elem().Kind() == reflect.String:
		return fmt.Sprintf("expected a list, found %s; write it like %s", found, asList(n.Value))
	case kind == reflect.Slice:
		return fmt.Sprintf("expected a list, found %s; put it in [ ], or begin each entry with \"- \"", found)
	case n.Kind == yaml.MappingNode:
		return `expected one value, found keys; put a value that contains ": " or { } in quotes`
	case n.Kind == yaml.SequenceNode:
		return "expected one value, found a list; remove the brackets, or put the value in quotes"
	case kind == reflect.Bool:
		return "expected true or false, found " + found
	case kind == reflect.Float64:
		return "expected a number such as 1.5, found " + found
	default:
		return "expected a whole number, found " + found
	}
}

// asList respells words as a list only where that is sure to mean the same, since people paste it.
func asList(text string) string {
	const longest = 60
	// Commas are separators only if every word has one.
	if strings.Count(text, ", ") == len(strings.Fields(text))-1 {
		text = strings.ReplaceAll(text, ", ", " ")
	}
	if len(text) > longest || strings.ContainsAny(text, ",\"'`\\$|&;<>*?!#%@{}[]()") {
		return `[first, "second entry"]`
	}
	return "[" + strings.Join(strings.Fields(text), ", ") + "]"
}
