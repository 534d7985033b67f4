// Command incumbent is Incumbent's command line.
package main

import (
	"os"

	"github.com/incumbent-ha/incumbent/cli"
	"github.com/incumbent-ha/incumbent/internal/release"
)

func main() {
	release.In(release.DefaultStateDir).LaunchCommand()
	os.Exit(cli.Main())
}
