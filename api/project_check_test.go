package api

import (
	"fmt"
	"strings"
	"testing"
)

func TestListsThatAreComparedInPairsAreBounded(t *testing.T) {
	p := Policy{Name: "web", Image: "web"}.WithDefaults()
	for i := range maxPlaces + 1 {
		if i == maxPlaces && p.Validate() != nil {
			t.Fatal(p.Validate())
		}
		p.Mounts, p.UnmanagedData = append(p.Mounts, fmt.Sprintf("/%d:/%[1]d", i)), append(p.UnmanagedData, fmt.Sprint("/", i))
	}
	if err := p.Validate(); err == nil || strings.Count(err.Error(), "at most 1000") != 2 {
		t.Errorf("got %v", err)
	}
}
