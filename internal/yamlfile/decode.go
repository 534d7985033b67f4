package yamlfile

import (
	"cmp"
	"encoding"
	"encoding/base64"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/incumbent-ha/incumbent/api"
)

// maxProblems bounds the work spent on a file that is all mistakes.
const maxProblems = 100

// Decode sets the fields of the struct that into points to, and leaves alone
// those that the document omits. It returns every problem that it meets.
// Hints has the message for paths that are not keys but that people will try, and under
// "PATH again" the remedy for a key that is given twice.
// Keys that begin with "x-" are free for anchors, as in Compose.
func (d *Document) Decode(into any, hints map[string]string) api.Invalid {
	r := reader{Document: d, hints: hints}
	r.value(d.node, reflect.ValueOf(into).Elem(), "")
	return r.bad
}

// Index is for a document that another reader decodes. It notes the line of
// every path, follows no alias, and finds the keys that are given twice.
func (d *Document) Index() api.Invalid {
	r := reader{Document: d}
	r.index(d.node, "")
	return r.bad
}

func (r *reader) index(n *yaml.Node, path string) {
	seen := map[string]int{}
	for i, child := range n.Content {
		if n.Kind == yaml.SequenceNode {
			at := fmt.Sprintf("%s[%d]", path, i)
			r.lines[at] = child.Line
			r.index(child, at)
		} else if at := join(path, child.Value); i%2 == 0 {
			if first, twice := seen[at]; twice {
				r.refuse(child, at, "already set on line %d; remove one", first)
				return
			}
			seen[at], r.lines[at] = child.Line, child.Line
			r.index(n.Content[i+1], at)
		}
	}
}

type reader struct {
	*Document
	hints map[string]string
	bad   api.Invalid
}

func (r *reader) refuse(n *yaml.Node, path, format string, args ...any) {
	if len(r.bad) < maxProblems {
		r.bad = append(r.bad, api.Problem{File: r.file, Line: n.Line, Path: path, Message: fmt.Sprintf(format, args...)})
	}
}

func (r *reader) value(n *yaml.Node, v reflect.Value, path string) {
	n = resolve(n)
	text, hasText := v.Addr().Interface().(encoding.TextUnmarshaler)
	switch kind := v.Kind(); {
	case len(r.bad) >= maxProblems:
	case strings.HasPrefix(n.Tag, "!") && !strings.HasPrefix(n.Tag, "!!"):
		r.refuse(n, path, "YAML takes %q for a tag; put the value in quotes", n.Tag)
	case isNull(n):
		r.refuse(n, path, `the value is missing; write "" for an empty one, and "null" or "~" in quotes`)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		r.value(n, v.Elem(), path)
	case hasText && n.Kind == yaml.ScalarNode:
		if err := text.UnmarshalText([]byte(n.Value)); err != nil {
			r.refuse(n, path, "%v", err)
		}
	case v.Type() == reflect.TypeFor[api.List]() && n.Kind == yaml.SequenceNode:
		var values []string
		r.value(n, reflect.ValueOf(&values).Elem(), path)
		v.SetString(string(api.ListOf(values...)))
	case v.Type() == reflect.TypeFor[[]byte]():
		data, err := base64.StdEncoding.DecodeString(n.Value)
		if v.SetBytes(data); err != nil || n.Kind != yaml.ScalarNode {
			r.refuse(n, path, "expected base64; a file's own text goes in `text`")
		}
	case kind == reflect.Struct && n.Kind == yaml.MappingNode:
		r.fields(n, v, path)
	case kind == reflect.Map && n.Kind == yaml.MappingNode:
		r.entries(n, v, path)
	case kind == reflect.Slice && n.Kind == yaml.SequenceNode:
		v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
		for i, child := range n.Content {
			at := fmt.Sprintf("%s[%d]", path, i)
			r.lines[at] = child.Line
			r.value(child, v.Index(i), at)
		}
	case n.Kind != yaml.ScalarNode || !setScalar(v, n.Value):
		r.refuse(n, path, "%s", mismatch(n, v.Type()))
	}
}

// setScalar goes by the field's type and the text as written, not by YAML's
// guess, so 1.10, 010 and no stay what they are in a text field.
func setScalar(v reflect.Value, text string) bool {
	switch v.Kind() {
	case reflect.String:
		v.SetString(text)
		return true
	case reflect.Bool:
		yes := slices.Contains([]string{"true", "yes", "on"}, strings.ToLower(text))
		v.SetBool(yes)
		return yes || slices.Contains([]string{"false", "no", "off"}, strings.ToLower(text))
	case reflect.Uint32:
		n, err := strconv.ParseUint(text, 10, 32)
		v.SetUint(n)
		return err == nil
	case reflect.Int, reflect.Int64:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			v.SetInt(n)
			return true
		}
		f, err := strconv.ParseFloat(text, 64) // JSON writers print 8080.0
		whole := err == nil && f == math.Trunc(f) && math.Abs(f) < 1<<53
		if whole {
			v.SetInt(int64(f))
		}
		return whole
	case reflect.Float64:
		f, err := strconv.ParseFloat(text, 64)
		v.SetFloat(f)
		return err == nil
	default:
		return false
	}
}

// keysOf lists a struct's keys in order, and the field for each.
func keysOf(t reflect.Type) ([]string, map[string]reflect.StructField) {
	var names []string
	fields := map[string]reflect.StructField{}
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name != "" && name != "-" && f.Tag.Get("file") != "-" {
			names, fields[name] = append(names, name), f
		}
	}
	return names, fields
}

func (r *reader) fields(n *yaml.Node, v reflect.Value, path string) {
	names, fields := keysOf(v.Type())
	pairs := r.pairs(n, path)
	for _, p := range pairs {
		at, value := join(path, p.name), resolve(p.value)
		f, known := fields[p.name]
		word, hasWord := strings.CutPrefix(f.Tag.Get("file"), "zero=")
		switch {
		case path == "" && (strings.HasPrefix(p.name, "x-") || p.name == "$schema"):
		case p.name == textKey && hasContent(v.Type()):
			r.text(p, v.FieldByIndex(fields[contentKey].Index), at, slices.ContainsFunc(pairs, func(p pair) bool { return p.name == contentKey }))
		case !known:
			r.unknown(p.key, at, p.name, names)
		case isNull(value), hasWord && strings.EqualFold(value.Value, word):
		case f.Tag.Get("file") == "octal":
			r.mode(value, v.FieldByIndex(f.Index), at)
		case f.Tag.Get("file") == "paths" && value.Kind == yaml.SequenceNode:
			var paths []string
			r.lines[at] = p.key.Line
			r.value(value, reflect.ValueOf(&paths).Elem(), at)
			v.FieldByIndex(f.Index).SetString(api.PathList(paths...))
		default:
			before := len(r.bad)
			r.lines[at] = p.key.Line
			r.value(value, v.FieldByIndex(f.Index), at)
			if hasWord && len(r.bad) > before && value.Kind == yaml.ScalarNode {
				r.bad[before].Message += ", or " + word
			}
			if len(r.bad) > before || !v.FieldByIndex(f.Index).IsZero() {
				continue
			}
			if hasWord {
				r.refuse(value, at, "zero could mean at once or %s; write %[1]s, or a value above zero", word)
			} else if f.Tag.Get("file") == "nonzero" {
				r.refuse(value, at, "it cannot be zero; write a larger value, or leave it out")
			}
		}
	}
}

func (r *reader) entries(n *yaml.Node, v reflect.Value, path string) {
	for _, p := range r.pairs(n, path) {
		if v.IsNil() {
			v.Set(reflect.MakeMap(v.Type()))
		}
		at, entry := join(path, p.name), reflect.New(v.Type().Elem()).Elem()
		r.lines[at] = p.key.Line
		r.value(p.value, entry, at)
		v.SetMapIndex(reflect.ValueOf(p.name), entry)
	}
}

// pair is one entry of a mapping. Its name is its key's text, through any alias.
type pair struct {
	name       string
	key, value *yaml.Node
}

// pairs lists a mapping's own entries, then those that "<<" merges in and that it does not override.
func (r *reader) pairs(n *yaml.Node, path string) []pair {
	var all, merged []pair
	seen := map[string]int{}
	for kv := range slices.Chunk(n.Content, 2) {
		key := resolve(kv[0])
		switch first, twice := seen[key.Value]; {
		case key.Kind != yaml.ScalarNode:
			r.refuse(key, path, "a key must be a plain word; put a value that contains { } or [ ] in quotes")
		case key.ShortTag() == "!!merge":
			merged = append(merged, r.merge(kv[1], path)...)
		case twice:
			r.refuse(kv[0], join(path, key.Value), "already set on line %d; %s", first, cmp.Or(r.hints[join(path, key.Value)+" again"], "remove one"))
		default:
			seen[key.Value] = kv[0].Line
			all = append(all, pair{key.Value, kv[0], kv[1]})
		}
	}
	for _, p := range merged {
		if _, overridden := seen[p.name]; !overridden {
			seen[p.name] = p.key.Line
			all = append(all, p)
		}
	}
	return all
}

func (r *reader) merge(n *yaml.Node, path string) []pair {
	source := resolve(n)
	if source.Kind == yaml.MappingNode {
		return r.pairs(source, path)
	}
	if source.Kind != yaml.SequenceNode {
		r.refuse(n, path, "`<<` takes an alias of a mapping, like `<<: *common`")
	}
	var all []pair
	for _, child := range source.Content {
		all = append(all, r.merge(child, path)...)
	}
	return all
}

func join(path, key string) string {
	if path == "" {
		return key
	}
	return path + "." + key
}
