package yamlfile

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/incumbent-ha/incumbent/api"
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
			value := n.Content[at+1]
			if values := api.List(value.Value).Values(); len(values) > 1 && fields[name].Type == reflect.TypeFor[api.List]() {
				spread(value, values)
			} else if paths, isList := api.Paths(value.Value); isList && fields[name].Tag.Get("file") == "paths" {
				spread(value, paths)
			}
			at += 2
		} else if word, ok := strings.CutPrefix(fields[name].Tag.Get("file"), "zero="); ok {
			n.Content = slices.Insert(n.Content, at, &yaml.Node{Kind: yaml.ScalarNode, Value: name}, &yaml.Node{Kind: yaml.ScalarNode, Value: word})
			at += 2
		}
	}
	spellFiles(n, reflect.TypeOf(v))
	return dump(n)
}

// spread turns a text that stands for several values into a list.
func spread(n *yaml.Node, values []string) {
	*n = yaml.Node{Kind: yaml.SequenceNode, Style: yaml.FlowStyle}
	for _, value := range values {
		item := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value, Style: yaml.DoubleQuotedStyle}
		restyle(item)
		n.Content = append(n.Content, item)
	}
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

// toNode reads v's JSON as YAML, which keeps the json tags and the order of the keys.
func toNode(v any) (*yaml.Node, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	var root yaml.Node
	if err := yaml.Unmarshal(jsonString.ReplaceAllFunc(data, respell), &root); err != nil {
		return nil, err
	}
	restyle(root.Content[0])
	return root.Content[0], nil
}

// restyle leaves brackets only on a list of plain values, and quotes where a reader might need them.
func restyle(n *yaml.Node) {
	bracketed := n.Kind == yaml.SequenceNode && !slices.ContainsFunc(n.Content, func(c *yaml.Node) bool { return c.Kind != yaml.ScalarNode })
	quoted := n.Value == "<<" || strings.ContainsAny(n.Value, "\n:")
	if !bracketed && !quoted {
		n.Style = 0
	}
	for _, child := range n.Content {
		restyle(child)
	}
}

func dump(n *yaml.Node) ([]byte, error) {
	return yaml.Dump(n, yaml.WithIndent(2), yaml.WithLineWidth(-1), yaml.WithCompactSeqIndent(false))
}
