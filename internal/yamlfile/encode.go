package yamlfile

import (
	"bytes"
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// Marshal writes a struct as YAML, by its json tags and in their order. A
// top-level zero that has a word is written as that word.
func Marshal(v any) ([]byte, error) {
	n, err := toNode(v)
	if err != nil {
		return nil, err
	}
	names, fields := keysOf(reflect.TypeOf(v))
	at := 0
	for _, name := range names {
		if at < len(n.Content) && n.Content[at].Value == name {
			at += 2
		} else if word, ok := strings.CutPrefix(fields[name].Tag.Get("file"), "zero="); ok {
			n.Content = slices.Insert(n.Content, at, &yaml.Node{Kind: yaml.ScalarNode, Value: name}, &yaml.Node{Kind: yaml.ScalarNode, Value: word})
			at += 2
		}
	}
	return dump(n)
}

// Update returns the document's text with the top-level keys of v set in it.
// Other keys and comments stay.
func (d *Document) Update(v any) ([]byte, error) {
	changes, err := toNode(v)
	if err != nil {
		return nil, err
	}
next:
	for change := range slices.Chunk(changes.Content, 2) {
		for kv := range slices.Chunk(d.node.Content, 2) {
			if kv[0].Value == change[0].Value {
				change[1].LineComment, change[1].Anchor = kv[1].LineComment, kv[1].Anchor
				kv[1] = change[1]
				continue next
			}
		}
		d.node.Content = append(d.node.Content, change...)
	}
	return dump(d.root)
}

func toNode(v any) (*yaml.Node, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return nextNode(decoder)
}

// nextNode goes by tokens because a Go map would lose the order of the keys.
func nextNode(decoder *json.Decoder) (*yaml.Node, error) {
	token, err := decoder.Token()
	if err != nil {
		return nil, err
	}
	n := &yaml.Node{Kind: yaml.ScalarNode}
	switch token := token.(type) {
	case json.Delim:
		n.Kind = yaml.MappingNode
		if token == '[' {
			n.Kind, n.Style = yaml.SequenceNode, yaml.FlowStyle
		}
		for decoder.More() {
			child, err := nextNode(decoder)
			if err != nil {
				return nil, err
			}
			if child.Kind != yaml.ScalarNode {
				n.Style = 0
			}
			n.Content = append(n.Content, child)
		}
		_, err = decoder.Token()
	case json.Number:
		n.Value = token.String()
	case string:
		n.Tag, n.Value = "!!str", token
		if token == "<<" || bytes.ContainsAny([]byte(token), "\n:") {
			n.Style = yaml.DoubleQuotedStyle
		}
	default:
		err = n.Encode(token)
	}
	return n, err
}

func dump(n *yaml.Node) ([]byte, error) {
	return yaml.Dump(n, yaml.WithIndent(2), yaml.WithLineWidth(-1), yaml.WithCompactSeqIndent(false))
}
