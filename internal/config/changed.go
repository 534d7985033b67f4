package config

import (
	"reflect"
	"slices"
)

// Changed lists the keys whose values differ, as paths such as "limits.handshakes".
func Changed(was, is Config) []string { return changed(reflect.ValueOf(was), reflect.ValueOf(is), "") }

func changed(was, is reflect.Value, prefix string) (keys []string) {
	for field, value := range is.Fields() {
		key, old := prefix+field.Tag.Get("json"), was.FieldByIndex(field.Index)
		switch {
		case value.Kind() == reflect.Struct:
			keys = append(keys, changed(old, value, key+".")...)
		case value.Kind() == reflect.Slice && value.Len()+old.Len() == 0:
		case !reflect.DeepEqual(old.Interface(), value.Interface()):
			keys = append(keys, key)
		}
	}
	return keys
}

// IsKey reports whether this release reads a key with that path.
func IsKey(path string) bool { return slices.Contains(keysOf(reflect.TypeFor[Config](), ""), path) }
