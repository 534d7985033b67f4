// Package meter measures a process from outside, through /proc.
package meter

import (
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/procfs"
)

// Cost is what one process used over a while.
type Cost struct {
	// CPU is user and system time in percent of one core. The kernel gives it in steps of 10 ms.
	CPU float64
	// MiB is the largest resident set that was seen, the program's own file included.
	MiB float64
	// Written is the bytes that the process sent toward a disk.
	Written uint64
}

const sampleEvery = 500 * time.Millisecond

// Watch measures processes for a while, and returns their costs in the same
// order. It fails if one of them ends.
func Watch(while time.Duration, pids ...int) ([]Cost, error) {
	began := time.Now()
	first, err := readAll(pids)
	costs := make([]Cost, len(pids))
	for err == nil && time.Since(began) < while {
		time.Sleep(sampleEvery)
		var now []reading
		now, err = readAll(pids)
		for i, r := range now {
			costs[i] = Cost{
				CPU: 100 * (r.cpu - first[i].cpu) / time.Since(began).Seconds(),
				MiB: max(costs[i].MiB, float64(r.Resident)/(1<<20)), Written: r.written - first[i].written,
			}
		}
	}
	return costs, err
}

// Written is the bytes that a process has sent toward a disk since it began.
func Written(pid int) (uint64, error) {
	r, err := read(pid)
	return r.written, err
}

// Memory is what a process has resident, in bytes.
type Memory struct {
	// Resident includes the files that it has mapped, and Own does not.
	Resident, Own int
}

// MemoryOf returns a process's memory now.
func MemoryOf(pid int) (Memory, error) {
	r, err := read(pid)
	return r.Memory, err
}

type reading struct {
	Memory
	cpu     float64
	written uint64
}

func readAll(pids []int) ([]reading, error) {
	all := make([]reading, len(pids))
	for i, pid := range pids {
		var err error
		if all[i], err = read(pid); err != nil {
			return nil, fmt.Errorf("measure process %d: %w", pid, err)
		}
	}
	return all, nil
}

func read(pid int) (reading, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return reading{}, err
	}
	stat, statErr := proc.Stat()
	status, statusErr := proc.NewStatus()
	io, ioErr := proc.IO()
	if stat.State == "Z" {
		return reading{}, errors.New("it has ended")
	}
	memory := Memory{Resident: int(status.VmRSS), Own: int(status.RssAnon)}
	return reading{Memory: memory, cpu: stat.CPUTime(), written: io.WriteBytes}, errors.Join(statErr, statusErr, ioErr)
}
