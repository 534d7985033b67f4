package gate

import (
	"slices"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/incumbent-ha/incumbent/bpf"
	"github.com/incumbent-ha/incumbent/gate/deadline"
	"github.com/incumbent-ha/incumbent/lab/labtest"
)

// BenchmarkGatePacket has the kernel run the gate's programs, attached to nothing, on
// a packet that a live lease lets pass. The kernel's test loop has a cost of its own,
// which is measured with an empty program and taken off.
func BenchmarkGatePacket(b *testing.B) {
	labtest.Require(b)
	var gate bpf.GateObjects
	must(b, bpf.LoadGateObjects(&gate, nil))
	defer gate.Close()
	clock, err := deadline.NewClock()
	must(b, err)
	// The deadline is the second word of struct lease.
	must(b, gate.Lease.Put(uint32(0), [4]uint64{1: clock.ToKernel(deadline.Now().Add(time.Hour))}))

	empty, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.CGroupSKB, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 1), asm.Return()},
	})
	must(b, err)
	defer empty.Close()

	// Short runs by turns, so that the machine's drift is in both sides of each difference.
	var loop, in, out []time.Duration
	for range 45 {
		base := timePacket(b, empty)
		loop = append(loop, base)
		in = append(in, timePacket(b, gate.GateIngress)-base)
		out = append(out, timePacket(b, gate.GateEgress)-base)
	}
	b.ReportMetric(0, "ns/op")
	for name, runs := range map[string][]time.Duration{"empty": loop, "in": in, "out": out} {
		slices.Sort(runs)
		b.ReportMetric(float64(runs[len(runs)/2]), name+"-ns/packet")
	}
}

// timePacket returns the mean of one run.
func timePacket(b *testing.B, program *ebpf.Program) time.Duration {
	packet := make([]byte, 64)
	packet[12], packet[14] = 0x08, 0x45 // IPv4 behind an Ethernet header
	verdict, each, err := program.Benchmark(packet, 200_000, nil)
	if err != nil || verdict != 1 {
		b.Fatalf("the packet did not pass: verdict %d, error %v", verdict, err)
	}
	return each
}
