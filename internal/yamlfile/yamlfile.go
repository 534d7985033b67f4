// Package yamlfile reads YAML and JSON files strictly into Go structs, by their
// json tags, and gives each mistake its line and its remedy. The policy file
// and the node's config share it. It knows the meaning of neither.
//
// A field's `file` tag says what a zero means. With "nonzero" a written 0 is
// refused, since it would be taken for an omitted value. With "zero=WORD" the
// word stands for zero. With "-" the key is not for files. With "paths" a string
// may be given as a list, and is kept as [api.PathList] writes it. With
// "octal" a number may be written as 0644. Bytes are in base64, as in JSON; those
// of a key `content` may be given as they are, under the key `text`.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/incumbent-ha/incumbent/api"
)

// The limits of one file.
const (
	MaxSize  = 1 << 20
	MaxDepth = 32
	// MaxValues counts an alias as all that it stands for.
	MaxValues = 200_000
)

// Document is one top-level value of a file.
type Document struct {
	file string
	// root holds node, and the comments around it.
	root, node *yaml.Node
	// lines has the line of each path that Decode or Index has met.
	lines map[string]int
}

// Read parses a file, which is called name in errors. It leaves out empty
// documents. An error about the file's content is an api.Invalid.
func Read(name string, r io.Reader) ([]*Document, error) {
	text, err := Text(name, r)
	if err != nil {
		return nil, err
	}
	return Parse(name, text)
}

// Parse is Read, for what Text has returned.
func Parse(name string, text []byte) ([]*Document, error) {
	var docs []*Document
	budget := MaxValues
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var root yaml.Node
		if err := decoder.Decode(&root); errors.Is(err, io.EOF) {
			return docs, nil
		} else if err != nil {
			line, message := explainSyntax(err, string(text))
			return nil, refusal(name, line, message)
		}
		if len(root.Content) == 0 || isNull(root.Content[0]) {
			continue
		}
		node := root.Content[0]
		if at, excess := measure(node, 0, &budget); at != nil {
			return nil, refusal(name, at.Line, excess)
		}
		docs = append(docs, &Document{file: name, root: &root, node: node, lines: map[string]int{}})
	}
}

// measure walks a value as decoding will, through its aliases, so that a
// cycle or an expansion bomb is refused before any work is spent on it.
func measure(n *yaml.Node, depth int, budget *int) (at *yaml.Node, excess string) {
	if *budget--; *budget < 0 {
		return n, fmt.Sprintf("the file has more than %d values once its aliases are expanded; split it", MaxValues)
	}
	if depth > MaxDepth {
		return n, fmt.Sprintf("values are nested more than %d deep, or an alias contains itself", MaxDepth)
	}
	// A long text costs as much as many short ones.
	*budget -= len(resolve(n).Value) / 64
	for _, child := range resolve(n).Content {
		if at, excess := measure(child, depth+1, budget); at != nil {
			return at, excess
		}
	}
	return nil, ""
}

func refusal(file string, line int, message string) error {
	return api.Invalid{{File: file, Line: line, Message: message}}
}

// Items returns the entries of a document that is a list, else the document itself.
func (d *Document) Items() []*Document {
	if d.node.Kind != yaml.SequenceNode {
		return []*Document{d}
	}
	var items []*Document
	for _, n := range d.node.Content {
		items = append(items, &Document{file: d.file, root: n, node: n, lines: map[string]int{}})
	}
	return items
}

// Node is the document's value, for a reader that walks it. It has no cycle.
func (d *Document) Node() *yaml.Node { return d.node }

// Has reports whether Decode or Index has met a path.
func (d *Document) Has(path string) bool { return d.lines[path] != 0 }

// Line is the line of a path that the document has, else of the nearest value around it.
func (d *Document) Line(path string) int {
	for ; path != ""; path = path[:max(0, strings.LastIndexAny(path, ".["))] {
		if line, ok := d.lines[path]; ok {
			return line
		}
	}
	return d.node.Line
}

// Check returns the problems that Decode found together with those in err, an
// api.Invalid from checking the decoded value, in the order of their lines.
// Problems that may only follow from a value that was not read are left out.
func (d *Document) Check(unread api.Invalid, err error) api.Invalid {
	var found api.Invalid
	if err != nil && !errors.As(err, &found) {
		found.Check("", err)
	}
	all := slices.Clone(unread)
	for _, p := range found {
		mayFollowFrom := func(u api.Problem) bool {
			return !d.Has(p.Path) || // What seems to be missing may be the key that was not read.
				strings.HasPrefix(u.Path, p.Path) || // A part of the value was not read.
				(u.Path != "" && strings.HasPrefix(p.Path, u.Path)) // What holds the value was not.
		}
		if !slices.ContainsFunc(unread, mayFollowFrom) {
			p.File, p.Line = d.file, d.Line(p.Path)
			all = append(all, p)
		}
	}
	slices.SortStableFunc(all, func(a, b api.Problem) int { return cmp.Compare(a.Line, b.Line) })
	return all
}

func resolve(n *yaml.Node) *yaml.Node {
	if n.Kind == yaml.AliasNode {
		return n.Alias
	}
	return n
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }
