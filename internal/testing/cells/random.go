package cells

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Random returns a cell of up to three states that follows from a seed. Some have no
// product on a state, and some no reduction.
func Random(seed uint64) Cell {
	return Cell{fmt.Sprint("random-", seed), func(m *Model) (Step, []*ir.Value) {
		d := designer{Model: m, rand: rand.New(rand.NewPCG(seed, 1)), weighs: seed%4 != 0, reduces: seed%4 == 1}
		var first []*ir.Value
		for range 1 + d.rand.IntN(3) {
			first = append(first, m.State(m.Hidden))
		}
		const inputGates = 2
		project := m.linear(m.Input, inputGates*m.Hidden)
		d.values = len(first) + inputGates
		for range 2 + d.rand.IntN(7) {
			d.addLine()
		}
		for i := range first {
			keep, fresh := d.pick(), d.pick()
			d.add(1, func(v []*ir.Value) []*ir.Value { return values(blend(sigmoid(v[keep]), v[i], tanh(v[fresh]))) })
		}
		output := d.pick()
		return func(states []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
			v := slices.Concat(states, gates(project(x), inputGates))
			for _, line := range d.lines {
				v = append(v, line(v)...)
			}
			return v[len(v)-len(first):], v[output]
		}, first
	}}
}

// designer writes a step line by line. Each line makes some values as wide as a state
// from those before it.
type designer struct {
	*Model
	rand            *rand.Rand
	weighs, reduces bool
	values          int
	lines           []func(earlier []*ir.Value) []*ir.Value
}

func (d *designer) add(results int, line func(earlier []*ir.Value) []*ir.Value) {
	d.lines = append(d.lines, line)
	d.values += results
}

// pick prefers recent values.
func (d *designer) pick() int { return max(d.rand.IntN(d.values), d.rand.IntN(d.values)) }

func (d *designer) addLine() {
	a, b := d.pick(), d.rand.IntN(d.values)
	one := func(f func(a, b *ir.Value) *ir.Value) {
		d.add(1, func(v []*ir.Value) []*ir.Value { return values(f(v[a], v[b])) })
	}
	switch kind := d.rand.IntN(10); {
	case kind < 2 && d.weighs:
		count := 1 + d.rand.IntN(3)
		w := d.linear(d.Hidden, count*d.Hidden)
		d.add(count, func(v []*ir.Value) []*ir.Value { return gates(w(v[b]), count) })
	case kind == 2 && d.weighs:
		w := d.matrix(2*d.Hidden, d.Hidden)
		one(func(a, b *ir.Value) *ir.Value { return w(ir.Join(1, a, b)) })
	case kind == 3 && d.reduces:
		norm := d.norm(d.Hidden)
		one(func(a, b *ir.Value) *ir.Value { return norm(add(a, b)) })
	case kind == 4 && d.reduces:
		one(func(a, b *ir.Value) *ir.Value { return add(compose.Softmax(a, 1), b) })
	case kind == 5:
		scale := d.Noise(1, d.Hidden)
		one(func(a, b *ir.Value) *ir.Value { return add(mul(a, scale), b) })
	case kind == 6:
		one(func(a, b *ir.Value) *ir.Value { return div(a, compose.Shift(compose.Softplus(b), 1)) })
	case kind%2 == 1:
		one(func(a, b *ir.Value) *ir.Value { return mul(tanh(a), b) })
	default:
		one(func(a, b *ir.Value) *ir.Value { return sub(a, sigmoid(b)) })
	}
}
