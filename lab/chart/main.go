// Chart draws the failover comparison from the output of `make bench`. It measures nothing.
//
//	go run ./lab/chart bench.txt docs/internals/performance.svg
package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "chart:", err)
		os.Exit(1)
	}
}

func run(args []string) error {
	if len(args) != 2 {
		return errors.New("give the benchmarks' output and the SVG file to write")
	}
	output, err := os.Open(args[0])
	if err != nil {
		return err
	}
	defer output.Close()
	rows, err := read(output)
	if err != nil {
		return fmt.Errorf("%s: %w", args[0], err)
	}
	var svg bytes.Buffer
	if err := draw(&svg, rows); err != nil {
		return err
	}
	return os.WriteFile(args[1], svg.Bytes(), 0o644)
}
