// Command soak plays a range of the simulator's seeds, or replays one as a trace.
package main

import (
	"bufio"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/incumbent-ha/incumbent/sim"
)

// batch is the number of seeds between lines of progress.
const batch = 50_000

func main() {
	from := flag.Uint64("from", 0, "the first seed; to resume, the number that the last run reached")
	to := flag.Uint64("to", 1_000_000, "the seed to stop before")
	planned := flag.Bool("planned", false, "play only the seeds that run the real planner")
	volumes := flag.Bool("volumes", false, "play only the seeds that the script gives a volume")
	data := flag.Bool("data", false, "play only the seeds that run the real planner on a policy with data")
	mirrors := flag.Bool("mirrors", false, "play only the seeds that have a mirror")
	limit := flag.Int("failures", 1, "how many failures to gather before stopping")
	trace := flag.Int64("trace", -1, "replay this seed and print all that happens")
	flag.Parse()
	if flag.NArg() > 0 || (*trace < 0 && *from >= *to) {
		fmt.Fprintln(os.Stderr, "soak takes only flags, and -from must be below -to")
		os.Exit(2)
	}
	// Runs keep almost nothing, so by default the collector would never rest.
	debug.SetGCPercent(1000)
	step := uint64(1)
	switch {
	case *planned:
		step = sim.PlannedEvery
	case *data:
		step = sim.DataEvery
	case *mirrors:
		step = sim.MirrorEvery
	case *volumes:
		step = sim.VolumeEvery
	}
	if (*trace >= 0 && !replay(uint64(*trace))) || (*trace < 0 && !soak(*from/step*step, *to, step, *limit)) {
		os.Exit(1)
	}
}

func replay(seed uint64) bool {
	out := bufio.NewWriter(os.Stdout)
	defer func() { _ = out.Flush() }()
	return sim.Run(seed, out).Violation == nil
}

func soak(from, to, step uint64, limit int) bool {
	var total sim.Stats
	began := time.Now()
	for first := from; first < to; first += batch / step * step {
		end := min(first+batch/step*step, to)
		stats, failures := sim.RunRange(first, end, step, limit)
		for _, f := range failures {
			fmt.Printf("seed %d: %v\n", f.Seed, f.Violation)
		}
		if len(failures) > 0 {
			fmt.Printf("replay it with: go run ./sim/soak -trace %d\n", failures[0].Seed)
			return false
		}
		total.Add(stats)
		fmt.Printf("passed from %d up to %d in %v\n", from, end, time.Since(began).Round(time.Second))
	}
	fmt.Print(total)
	return true
}
