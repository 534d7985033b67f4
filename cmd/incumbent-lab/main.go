// Command incumbent-lab runs real Incumbent clusters in namespaces on one machine.
package main

import (
	"os"
	"path/filepath"

	"github.com/incumbent-ha/incumbent/lab/command"
	"github.com/incumbent-ha/incumbent/lab/testapp"
)

func main() {
	// The program is its own test image, so that the demo needs no compiler.
	if filepath.Base(os.Args[0]) == "workload" {
		os.Exit(testapp.Main(os.Args[1:]))
	}
	os.Exit(command.Main(os.Args[1:]))
}
