package containers

import (
	"errors"
	"slices"
	"testing"
)

func TestWhichRefusalsRemakeAContainer(t *testing.T) {
	for text, want := range map[string][]int{
		"Error response from daemon: id already in use":           {1, 2, 4, 8, 16},
		`exec: "/missing": no such file or directory`:             {2, 4, 8, 16},
		"Bind for 0.0.0.0:80 failed: port is already allocated":   nil,
		"mkdir /var/lib/docker/overlay2: no space left on device": nil,
	} {
		var r refusals
		var got []int
		// A start that works begins the count again.
		r.note(service{}, errors.New("by chance"))
		r.note(service{}, nil)
		for n := 1; n <= 20; n++ {
			if r.note(service{}, errors.New(text)); len(r.due()) > 0 {
				got = append(got, n)
				r.remade()
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: remade after the refusals %v, want %v", text, got, want)
		}
	}
}
