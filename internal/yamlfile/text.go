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

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

var (
	// skipped is valid YAML 1.2 that the parser refuses, and that means nothing: the byte order
	// mark of a file that was appended to another, and a line of tabs. Neither can be
	// part of a block of text, which is indented with spaces.
	skipped = regexp.MustCompile(`(?m)^\x{feff}?\t[ \t]*(\r?)$|^\x{feff}`)
	// version is refused too, though the parser reads the two versions alike.
	version = regexp.MustCompile(`(?m)^%YAML 1\.2\b`)
	// control is refused by the parser without a line.
	control    = regexp.MustCompile(`[\x01-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f]`)
	jsonString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"`)
)

// Text returns a file as UTF-8 that the YAML parser takes, with each value on
// the line that it was on. An error about the file's content is an api.Invalid.
func Text(name string, r io.Reader) ([]byte, error) { return TextUpTo(name, r, MaxSize) }

// TextUpTo is Text with a limit of whole MiB other than MaxSize.
func TextUpTo(name string, r io.Reader, limit int) ([]byte, error) {
	raw, err := io.ReadAll(io.LimitReader(r, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > limit {
		return nil, refusal(name, 0, fmt.Sprintf("the file is larger than %d MiB; split it", limit>>20))
	}
	// The text ends where the error is. A zero byte is UTF-16 without its mark, or no text at all.
	text, _, err := transform.Bytes(transform.Chain(unicode.BOMOverride(transform.Nop), encoding.UTF8Validator), raw)
	if before, _, hasZero := bytes.Cut(text, []byte{0}); hasZero || err != nil {
		return nil, refusal(name, lineAt(text, len(before)), "the file is not UTF-8 text; save it as UTF-8")
	}
	text = skipped.ReplaceAll(text, []byte("$1"))
	documents, rest, err := fromJSON(text)
	if errors.Is(err, io.EOF) {
		return documents, nil
	}
	// YAML takes no two values in a row, and would blame the second for being there.
	if next := bytes.TrimSpace(rest); len(documents) > 0 && bytes.IndexAny(next, "{[") == 0 {
		at, message := explainJSON(rest)
		return nil, refusal(name, lineAt(text, len(text)-len(rest)+at), message)
	}
	if at := control.FindIndex(text); at != nil {
		found, _ := utf8.DecodeRune(text[at[0]:])
		return nil, refusal(name, lineAt(text, at[0]), fmt.Sprintf("the line has the control character %U; remove it", found))
	}
	return version.ReplaceAll(text, []byte("%YAML 1.1")), nil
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

// respell quotes a JSON string so that YAML reads the same text. The two
// differ on surrogate pairs, and on which characters are line breaks.
func respell(quoted []byte) []byte {
	var s string
	if json.Unmarshal(quoted, &s) != nil {
		return quoted
	}
	return strconv.AppendQuoteToASCII(nil, s)
}
