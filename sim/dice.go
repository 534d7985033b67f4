package sim

import (
	"math/bits"
	"math/rand/v2"
	"time"
)

// dice is the only source of chance.
type dice struct{ source rand.PCG }

func newDice(seed uint64) dice { return dice{*rand.NewPCG(seed, 0x696e63756d62656e)} }

func (d *dice) below(n int) int {
	high, _ := bits.Mul64(d.source.Uint64(), uint64(n))
	return int(high)
}

func (d *dice) percent(p int) bool { return p > 0 && d.below(100) < p }

func (d *dice) between(low, high time.Duration) time.Duration {
	return low + time.Duration(d.below(int(high-low)+1))
}

// scale is as likely to be near low as near high, by ratio.
func (d *dice) scale(low, high time.Duration) time.Duration {
	top := max(low, high>>d.below(bits.Len64(uint64(high/low))))
	return d.between(max(low, top/2), top)
}

func pick[T any](d *dice, choices ...T) T { return choices[d.below(len(choices))] }

// some returns n of the choices, in a random order.
func some[T any](d *dice, n int, choices []T) []T {
	all := append([]T(nil), choices...)
	for i := range n {
		j := i + d.below(len(all)-i)
		all[i], all[j] = all[j], all[i]
	}
	return all[:n]
}
