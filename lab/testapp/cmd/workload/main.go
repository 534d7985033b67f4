// Command workload is the program in the lab's test image.
package main

import (
	"os"

	"github.com/incumbent-ha/incumbent/lab/testapp"
)

func main() { os.Exit(testapp.Main(os.Args[1:])) }
