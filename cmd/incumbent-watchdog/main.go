// Command incumbent-watchdog kills copies whose deadline has passed.
package main

import "github.com/incumbent-ha/incumbent/watchdog"

func main() { watchdog.Main() }
