package yamlfile

import (
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
)

// This file reads and writes the files that a document has in it, so that a person can edit them.

const (
	contentKey = "content"
	textKey    = "text"
	// maxIndent is above the depth at which any text is written.
	maxIndent = 12
)

func hasContent(t reflect.Type) bool {
	_, fields := keysOf(t)
	return fields[contentKey].Type == reflect.TypeFor[[]byte]()
}

func (r *reader) text(p pair, content reflect.Value, path string, twice bool) {
	if twice {
		r.refuse(p.key, path, "`content` has the same in base64; remove one")
	}
	var text string
	r.value(p.value, reflect.ValueOf(&text).Elem(), path)
	content.SetBytes([]byte(text))
}

// mode takes a number with no leading zero as JSON does.
func (r *reader) mode(n *yaml.Node, v reflect.Value, path string) {
	mode, err := strconv.ParseUint(n.Value, 0, 32)
	if v.SetUint(mode); err != nil {
		r.refuse(n, path, "expected a mode such as 0644")
	}
}

// spellFiles rewrites the modes and contents in the node of a value of type t.
func spellFiles(n *yaml.Node, t reflect.Type) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		spellFiles(n, t.Elem())
	case kind == reflect.Slice && n.Kind == yaml.SequenceNode:
		for _, item := range n.Content {
			spellFiles(item, t.Elem())
		}
	case kind == reflect.Struct && n.Kind == yaml.MappingNode:
		_, fields := keysOf(t)
		for kv := range slices.Chunk(n.Content, 2) {
			key, value := kv[0], kv[1]
			switch f, known := fields[key.Value]; {
			case !known || isNull(value):
			case f.Tag.Get("file") == "octal":
				mode, _ := strconv.ParseUint(value.Value, 10, 32) // JSON has written it.
				value.Value = fmt.Sprintf("%#o", mode)
			case key.Value == contentKey && hasContent(t):
				spellText(key, value)
			default:
				spellFiles(value, f.Type)
			}
		}
	}
}

// spellText leaves in base64 what is not text, or would grow much by being indented.
func spellText(key, value *yaml.Node) {
	data, _ := base64.StdEncoding.DecodeString(value.Value) // JSON has written it.
	text := string(data)
	binary := !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) && !strings.ContainsRune("\t\r\n", r) })
	if binary || strings.Count(text, "\n")*maxIndent > 2*len(text)+1024 {
		return
	}
	key.Value = textKey
	*value = yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text, Style: yaml.DoubleQuotedStyle}
	// A block has no escapes, and takes its indentation from its first line.
	if first, _ := utf8.DecodeRuneInString(text); strings.Contains(text, "\n") && !strings.Contains(text, "\r") && !unicode.IsSpace(first) {
		value.Style = yaml.LiteralStyle
	}
}
