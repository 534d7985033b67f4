package volume

import (
	"context"
	"time"

	"github.com/prometheus/procfs/blockdevice"
	"golang.org/x/sys/unix"

	"github.com/incumbent-ha/incumbent/internal/loops"
)

// This file tells a disk that is slow from one that hangs. Memory can hold
// minutes of writes for a mirror's link, and any other write waits behind them.

// reading is how long, in all, a device's finished writes had been under way.
type reading struct {
	at      time.Time
	writing time.Duration
}

// read gives no time for a device that keeps no count.
func (d *device) read() reading {
	now := reading{at: time.Now()}
	system, err := blockdevice.NewDefaultFS()
	if err != nil {
		return now
	}
	all, _ := system.ProcDiskstats()
	for _, stats := range all {
		if unix.Mkdev(stats.MajorNumber, stats.MinorNumber) == d.Number {
			now.writing = time.Duration(stats.WriteTicks) * time.Millisecond
		}
	}
	return now
}

// workedSince reports whether the device has been kept busy by writes that it then finished.
// A write that hangs counts for nothing, and a mirror's stamps for too little.
func (r reading) workedSince(before reading) bool {
	return r.writing-before.writing > r.at.Sub(before.at)/2
}

// FollowBacklog calls worked after each interval in which the mounted disk got on with its writes, until ctx ends.
func (m *Manager) FollowBacklog(ctx context.Context, policy string, interval time.Duration, worked func()) {
	r := m.volume(policy).record.Load()
	if r == nil || r.Device == nil {
		return
	}
	for before := r.Device.read(); loops.Sleep(ctx, interval); {
		now := r.Device.read()
		if now.workedSince(before) {
			worked()
		}
		before = now
	}
}
