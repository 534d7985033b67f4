// Package jsoncost says how much memory a JSON text would take once decoded,
// before any is spent. The text's length does not tell: in a list of structs,
// the three bytes of "{}," or the two of "0," become a whole struct.
// It decodes nothing, and sets no limit.
package jsoncost

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
)

// Of returns about how many bytes of lists, maps and pointers encoding/json would
// make for data in the value that into points to. Strings are left out, since the
// text's length bounds them. The error is for data that is not one JSON value.
func Of(data []byte, into any) (int64, error) {
	if !json.Valid(data) {
		return 0, json.Unmarshal(data, new(struct{})) // It checks the syntax first, and words the mistake.
	}
	w := walker{rest: data, fields: map[reflect.Type][]field{}}
	w.value(reflect.TypeOf(into).Elem())
	return w.cost, nil
}

// walker reads valid JSON beside the type that it is meant for.
type walker struct {
	rest   []byte
	cost   int64
	fields map[reflect.Type][]field
}

type field struct {
	name []byte
	t    reflect.Type
}

// A map has a header, and room for 8 entries from the first. A large one may be half empty.
const (
	mapHeader  = 48
	mapEntries = 8
	mapSlack   = 2
)

var (
	// ignored is the type of a value that the decoder skips.
	ignored   = reflect.TypeFor[struct{}]()
	anyList   = reflect.TypeFor[[]any]()
	anyObject = reflect.TypeFor[map[string]any]()
)

// next skips to the next value, key or closing bracket, and returns its first byte.
func (w *walker) next() byte {
	w.rest = bytes.TrimLeft(w.rest, " \t\r\n,:")
	return w.rest[0]
}

func (w *walker) value(t reflect.Type) {
	first := w.next()
	for t.Kind() == reflect.Pointer && first != 'n' {
		t = t.Elem()
		w.cost += int64(t.Size())
	}
	if t.Kind() == reflect.Interface {
		w.cost += int64(anyList.Size())
		if t = anyList; first == '{' {
			t = anyObject
		}
	}
	switch first {
	case '[':
		w.list(t)
	case '{':
		w.object(t)
	case '"':
		w.text()
	default:
		if end := bytes.IndexAny(w.rest, ",]}"); end >= 0 {
			w.rest = w.rest[end:]
		}
	}
}

// list counts an element whatever is written there: the decoder makes one even for null, or for a value of the wrong type.
func (w *walker) list(t reflect.Type) {
	element := ignored
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Array {
		element = t.Elem()
	}
	for w.rest = w.rest[1:]; w.next() != ']'; {
		w.cost += int64(element.Size())
		w.value(element)
	}
	w.rest = w.rest[1:]
}

func (w *walker) object(t reflect.Type) {
	var entries int64
	for w.rest = w.rest[1:]; w.next() != '}'; entries++ {
		switch key := w.text(); t.Kind() {
		case reflect.Map:
			w.value(t.Elem())
		case reflect.Struct:
			w.value(w.fieldType(t, key))
		default:
			w.value(ignored)
		}
	}
	w.rest = w.rest[1:]
	if t.Kind() == reflect.Map {
		w.cost += mapHeader + max(mapEntries, mapSlack*entries)*int64(t.Key().Size()+t.Elem().Size())
	}
}

// text takes a string, with its quotes.
func (w *walker) text() (quoted []byte) {
	end := 1
	for ; w.rest[end] != '"'; end++ {
		if w.rest[end] == '\\' {
			end++
		}
	}
	quoted, w.rest = w.rest[:end+1], w.rest[end+1:]
	return quoted
}

// fieldType matches a key as the decoder does: through escapes, and in any case if no name is exact.
func (w *walker) fieldType(t reflect.Type, quoted []byte) reflect.Type {
	key := quoted[1 : len(quoted)-1]
	if bytes.IndexByte(key, '\\') >= 0 {
		var plain string
		_ = json.Unmarshal(quoted, &plain) // It is a valid string.
		key = []byte(plain)
	}
	if _, listed := w.fields[t]; !listed {
		w.fields[t] = fieldsOf(t)
	}
	found := ignored
	for _, f := range w.fields[t] {
		if bytes.Equal(f.name, key) {
			return f.t
		}
		if found == ignored && bytes.EqualFold(f.name, key) {
			found = f.t
		}
	}
	return found
}

func fieldsOf(t reflect.Type) (fields []field) {
	for _, f := range reflect.VisibleFields(t) {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if name == "" {
			name = f.Name
		}
		if f.IsExported() && f.Tag.Get("json") != "-" {
			fields = append(fields, field{[]byte(name), f.Type})
		}
	}
	return fields
}
