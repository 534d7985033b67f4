package yamlfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/incumbent-ha/incumbent/api"
)

// These are valid YAML 1.2 that the parser refuses. None can be part of a block of text, which is indented with spaces.
var (
	laterMark   = regexp.MustCompile(`(?m)^\x{feff}`)
	emptyOfTabs = regexp.MustCompile(`(?m)^\t[ \t]*(\r?)$`)
	yamlVersion = regexp.MustCompile(`(?m)^%YAML 1\.2\b`)
)

var control = regexp.MustCompile(`[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]`)

// Text returns a file as UTF-8 that the YAML parser takes, with each value on
// the line that it was on. An error about the file's content is an api.Invalid.
func Text(name string, r io.Reader) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, MaxSize+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxSize {
		return nil, api.Invalid{{File: name, Message: "the file is larger than 1 MiB; split it"}}
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	line := 0
	for each := range bytes.Lines(text) {
		if line++; !utf8.Valid(each) || bytes.ContainsRune(each, 0) {
			err = errors.New("not text")
			break
		}
	}
	if err != nil {
		return nil, api.Invalid{{File: name, Line: line, Message: "the file is not UTF-8 text; save it as UTF-8"}}
	}
	text = laterMark.ReplaceAll(text, nil)
	documents, rest, err := fromJSON(text)
	if errors.Is(err, io.EOF) {
		return documents, nil
	}
	// YAML takes no two values in a row, and would blame the second for being there.
	if next := bytes.TrimSpace(rest); len(documents) > 0 && (bytes.HasPrefix(next, []byte("{")) || bytes.HasPrefix(next, []byte("["))) {
		at, message := explainJSON(rest)
		return nil, api.Invalid{{File: name, Line: lineAt(text, len(text)-len(rest)+at), Message: message}}
	}
	if at := control.FindIndex(text); at != nil {
		found, _ := utf8.DecodeRune(text[at[0]:])
		return nil, api.Invalid{{File: name, Line: lineAt(text, at[0]),
			Message: fmt.Sprintf("the line has the control character %U; remove it", found)}}
	}
	return yamlVersion.ReplaceAll(emptyOfTabs.ReplaceAll(text, []byte("$1")), []byte("%YAML 1.1")), nil
}

func lineAt(text []byte, offset int) int { return 1 + bytes.Count(text[:offset], []byte("\n")) }

// fromJSON makes a document of each of the JSON values in a row, as jq prints them.
// The error is io.EOF if that is the whole text.
func fromJSON(text []byte) (documents, rest []byte, err error) {
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		from := decoder.InputOffset()
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return documents, text[from:], err
		}
		breaks := bytes.Count(text[from:int(decoder.InputOffset())-len(value)], []byte("\n"))
		if from == 0 {
			documents = bytes.Repeat([]byte("\n"), breaks)
		} else {
			documents = fmt.Appendf(documents, "%s--- ", bytes.Repeat([]byte("\n"), max(1, breaks)))
		}
		documents = append(documents, jsonString.ReplaceAllFunc(value, respell)...)
	}
}

// explainJSON finds the offset of the mistake in a value that is not valid.
func explainJSON(text []byte) (at int, message string) {
	err := json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage))
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return max(0, int(syntax.Offset)-1), fmt.Sprintf("not valid JSON: %v; check the commas and quotes up to here", err)
	}
	return bytes.IndexAny(text, "{["), unclosedBracket
}

var jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)

// respell quotes a JSON string so that YAML reads the same text. The two
// differ on surrogate pairs, and on which characters are line breaks.
func respell(quoted []byte) []byte {
	var s string
	if json.Unmarshal(quoted, &s) != nil {
		return quoted
	}
	return strconv.AppendQuoteToASCII(nil, s)
}
