package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/incumbent-ha/incumbent/api"
)

// screen is one output stream. All text from users, workloads and other nodes
// goes through it, and none of that text can act on a terminal.
type screen struct {
	w        io.Writer
	terminal bool
	colour   bool
	// width is 0 where lines are not to be folded.
	width int
	// progress is the latest progress line. On a terminal it is redrawn in place.
	progress string
	turns    int
	failure  error
}

func newScreen(f *os.File) *screen {
	s := &screen{w: f, terminal: term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb"}
	s.colour = s.terminal && os.Getenv("NO_COLOR") == ""
	if s.width, _ = strconv.Atoi(os.Getenv("COLUMNS")); s.width <= 0 {
		s.width, _, _ = term.GetSize(int(f.Fd()))
	}
	return s
}

// A style is a terminal's graphic rendition.
type style string

const (
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

type styled struct {
	text  string
	style style
}

func plain(text string) styled { return styled{text: text} }

func (s *screen) paint(t styled) string {
	if !s.colour || t.style == "" || t.text == "" {
		return inert(t.text)
	}
	return "\x1b[" + string(t.style) + "m" + inert(t.text) + "\x1b[0m"
}

// spellOut replaces every character that a terminal would act on, but for one.
func spellOut(text string, keep rune, spell func(rune) string) string {
	var b strings.Builder
	for _, r := range text {
		if (unicode.IsControl(r) || unicode.Is(unicode.Bidi_Control, r)) && r != keep {
			b.WriteString(spell(r))
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

func inert(text string) string {
	return spellOut(text, '\t', func(r rune) string { return strings.Trim(strconv.QuoteRuneToASCII(r), "'") })
}

// Write passes on text that is already safe, and remembers a failure.
func (s *screen) Write(p []byte) (int, error) {
	n, err := s.w.Write(p)
	if err != nil {
		s.failure = fileError("write", "the output", err)
	}
	return n, err
}

func (s *screen) write(text string) { _, _ = s.Write([]byte(text)) }

// printf trusts its format, and none of its arguments.
func (s *screen) printf(format string, args ...any) {
	for i, arg := range args {
		switch arg := arg.(type) {
		case styled:
			args[i] = s.paint(arg)
		case int, uint64:
		default:
			args[i] = inert(fmt.Sprint(arg))
		}
	}
	s.write(fmt.Sprintf(format, args...))
}

// paragraph prints text after a label, and folds it to line up beneath itself.
func (s *screen) paragraph(label styled, text string) {
	indent := strings.Repeat(" ", columns(label.text))
	lead := s.paint(label)
	for line := range strings.SplitSeq(text, "\n") {
		for _, part := range fold(inert(line), s.width-len(indent)) {
			s.write(lead + part + "\n")
			lead = indent
		}
	}
}

func columns(text string) int { return utf8.RuneCountInString(text) }

// fold breaks text at spaces, so that a name or a join token can still be copied whole.
func fold(text string, width int) []string {
	// An indented line is one to paste.
	if width <= 0 || columns(text) <= width || strings.HasPrefix(text, "  ") {
		return []string{text}
	}
	lines := []string{""}
	for _, word := range strings.Fields(text) {
		switch last := &lines[len(lines)-1]; {
		case *last == "":
			*last = word
		case columns(*last)+1+columns(word) <= width:
			*last += " " + word
		default:
			lines = append(lines, word)
		}
	}
	return lines
}

func (s *screen) json(v any, indent string) error {
	var data bytes.Buffer
	encoder := json.NewEncoder(&data)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(v); err != nil {
		return err
	}
	// JSON escapes only the controls of ASCII; a terminal acts on others too.
	s.write(spellOut(data.String(), '\n', func(r rune) string { return fmt.Sprintf(`\u%04x`, r) }))
	return nil
}

// showProgress turns a spinner on a terminal. Elsewhere it prints each new line once.
func (s *screen) showProgress(line string) {
	if s.terminal {
		spinner := []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
		s.turns++
		text := []rune(string(spinner[s.turns%len(spinner)]) + " " + inert(line))
		if s.width > 2 && len(text) >= s.width {
			text = append(text[:s.width-2], '…')
		}
		s.write("\r" + string(text) + "\x1b[K")
	} else if line != s.progress {
		s.printf("%s\n", line)
	}
	s.progress = line
}

func (s *screen) clearProgress() {
	if s.terminal && s.progress != "" {
		s.write("\r\x1b[K")
		s.progress = ""
	}
}

func (s *screen) warning(about string, reasons ...api.Reason) {
	for _, r := range reasons {
		s.reason(styled{"warning: ", yellow}, about, r)
	}
}

func (s *screen) reason(label styled, about string, r api.Reason) {
	text := coded(r.Message, r.Code)
	if about != "" {
		text = about + ": " + text
	}
	s.paragraph(label, text)
}
