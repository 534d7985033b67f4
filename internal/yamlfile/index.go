package yamlfile

import (
	"fmt"

	"go.yaml.in/yaml/v4"

	"github.com/incumbent-ha/incumbent/api"
)

// Index is for a document that another reader decodes. It notes the line of
// every path, as Decode does, and finds the keys that are given twice.
func (d *Document) Index() api.Invalid {
	var bad api.Invalid
	d.lines = map[string]int{}
	var walk func(n *yaml.Node, path string)
	walk = func(n *yaml.Node, path string) {
		for i, child := range n.Content {
			if n.Kind == yaml.SequenceNode {
				item := fmt.Sprintf("%s[%d]", path, i)
				d.lines[item] = child.Line
				walk(child, item)
			} else if i%2 == 0 {
				key := join(path, child.Value)
				for j := 0; j < i && d.lines[key] != 0; j += 2 {
					if first := n.Content[j]; first.Value == child.Value {
						bad = append(bad, api.Problem{
							File: d.file, Line: child.Line, Path: key, Message: fmt.Sprintf("already set on line %d; remove one", first.Line),
						})
						return
					}
				}
				d.lines[key] = child.Line
				walk(n.Content[i+1], key)
			}
		}
	}
	walk(d.node, "")
	return bad
}

// Has reports whether Index or Decode has met a path.
func (d *Document) Has(path string) bool { return d.lines[path] != 0 }
