//go:build guest

package bpf

import (
	"bytes"
	"embed"
	"testing"

	"github.com/cilium/ebpf"
)

//go:embed *.o
var objects embed.FS

// The VM tests run this in a guest whose kernel has all that the programs use.
func TestEveryProgramPassesTheVerifier(t *testing.T) {
	files, err := objects.ReadDir(".")
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		if file.Name() == "kill618_bpfel.o" {
			continue // Later kernels have another name for its call. Package gate runs it where it loads.
		}
		t.Run(file.Name(), func(t *testing.T) {
			object, err := objects.ReadFile(file.Name())
			if err != nil {
				t.Fatal(err)
			}
			spec, err := ebpf.LoadCollectionSpecFromReader(bytes.NewReader(object))
			if err != nil {
				t.Fatal(err)
			}
			loaded, err := ebpf.NewCollection(spec)
			if err != nil {
				t.Fatalf("%+v", err)
			}
			defer loaded.Close()
			for name := range loaded.Programs {
				t.Log(name)
			}
		})
	}
}
