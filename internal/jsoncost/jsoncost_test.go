package jsoncost

import (
	"encoding/json"
	"reflect"
	"testing"
)

type item struct {
	Pad   [100]int64       `json:"-"`
	Items []item           `json:"items"`
	ByKey map[string]*item `json:"byKey"`
	Any   any
	inner
}

type inner struct {
	Lists [][]item `json:"lists"`
}

// built is the least that a decoded value takes.
func built(v reflect.Value) (n int64) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() {
			n = int64(v.Type().Elem().Size()) + built(v.Elem())
		}
	case reflect.Interface:
		n = built(v.Elem())
	case reflect.Slice, reflect.Map:
		for _, e := range v.Seq2() {
			n += int64(e.Type().Size()) + built(e)
		}
	case reflect.Struct:
		for _, f := range v.Fields() {
			n += built(f)
		}
	}
	return n
}

func FuzzNothingIsBuiltUncounted(f *testing.F) {
	for _, seed := range []string{
		`{"items":[{},{}]}`, `{"items":[0,null,"",[],true]}`, `{"ITEMS":[{}]}`, `{"\u0069tems":[{}]}`, `{"itemſ":[{}]}`,
		`{"byKey":{"a\"]":{"items":[{}]},"b":null}}`, `{"lists":[[{}],[{},{}]]}`, `{"any":[{"a":[1,2]},"\\"]}`,
		` { "x" : [ 1 , { } ] , "items" : [ 1e3 ] } `, `1`, `null`, `[`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		var v item
		cost, err := Of(data, &v)
		if (err == nil) != json.Valid(data) {
			t.Fatalf("the error is %v", err)
		}
		_ = json.Unmarshal(data, &v) // It builds on after a value of the wrong type.
		if least := built(reflect.ValueOf(v)); cost < least {
			t.Errorf("counted %d bytes, and %d were built", cost, least)
		}
	})
}

func TestWhatIsSkippedCostsNothing(t *testing.T) {
	if cost, err := Of([]byte(`{"pad":[1,2],"other":[{},{"items":[{}]}]}`), new(item)); cost != 0 || err != nil {
		t.Errorf("cost %d, error %v", cost, err)
	}
}
