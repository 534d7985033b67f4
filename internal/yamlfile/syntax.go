package yamlfile

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	syntaxPlace   = regexp.MustCompile(`(?:line (\d+)(?:, column \d+)?|<unknown position>): `)
	noBreakSpace  = regexp.MustCompile(`^[ \w-]*:?\x{a0}`)
	slashComment  = regexp.MustCompile(`(^|,)\s*//`)
	unknownAnchor = regexp.MustCompile(`^unknown anchor '(.*)' referenced`)
	// The library counts lines from 0 in these errors, and from 1 in the others.
	countsFromZero = regexp.MustCompile(`did not find expected (',|'-'|<|key|node content)`)
)

const (
	noSlashComments = "`//` begins no comment in JSON or YAML; remove it, or begin the comment with #"
	unclosedBracket = "the bracket opened here is not closed, or a comma is missing inside it"
)

// explainSyntax turns the parser's error into a line and a message, with the
// remedy for the mistakes that people make most.
func explainSyntax(err error, text string) (int, string) {
	message := strings.TrimPrefix(err.Error(), "yaml: ")
	places := syntaxPlace.FindAllStringSubmatchIndex(message, -1)
	if len(places) == 0 {
		return 0, "not valid YAML: " + message
	}
	lineOf := func(place []int) int {
		n, _ := strconv.Atoi(string(syntaxPlace.ExpandString(nil, "$1", message, place)))
		if countsFromZero.MatchString(message) {
			n++
		}
		return n
	}
	last := places[len(places)-1]
	began, line := lineOf(places[0]), lineOf(last)
	lines := strings.Split(text, "\n")
	line = max(1, min(line, len(lines)))
	indent := lines[line-1][:len(lines[line-1])-len(strings.TrimLeft(lines[line-1], " \t"))]
	// Text that was copied from a web page has them. The parser notices up to two lines later.
	for at := line; at > max(0, line-3); at-- {
		if noBreakSpace.MatchString(lines[at-1]) {
			return at, "the line has a no-break space; type a plain one in its place"
		}
		if slashComment.MatchString(lines[at-1]) {
			return at, noSlashComments
		}
	}
	switch cause := message[last[1]:]; {
	case strings.Contains(cause, "expected ',' or"):
		return began, unclosedBracket
	case strings.Contains(message, "quoted scalar") && strings.Contains(cause, "unexpected"):
		return began, "the quote opened here is not closed"
	case strings.Contains(cause, "tab character") || strings.Contains(indent, "\t"):
		return line, "the line is indented with a tab; YAML takes only spaces"
	case strings.HasPrefix(lines[line-1], "```"):
		return line, "this is Markdown; remove the lines of backticks"
	case strings.Contains(cause, "cannot start any token"):
		return line, "YAML reserves a character here; put a value that begins with @, % or ` in quotes"
	case unknownAnchor.MatchString(cause):
		return line, fmt.Sprintf("no anchor is called %q; put a value that begins with * in quotes, or set the anchor above with &",
			unknownAnchor.FindStringSubmatch(cause)[1])
	case strings.Contains(cause, "expected ':'"):
		return began, "a key needs a colon and a space after it; write `key: value`"
	case strings.Contains(cause, "mapping values are not allowed"):
		return line, "a colon is out of place; line the key up with its neighbours, " +
			"put a space after the colon on the line above, or quote a value that contains \": \""
	case strings.Contains(cause, "expected key"), strings.Contains(cause, "expected '-'"):
		return line, "the line does not fit in; line it up with its neighbours, and check its quotes"
	default:
		return line, "not valid YAML: " + cause
	}
}
