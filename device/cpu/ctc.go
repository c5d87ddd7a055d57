package cpu

import (
	"math"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// alignment is one row of a CTC loss. Its states are the target's labels with a
// blank around each, and its sums are logarithms in float64.
type alignment[T float32 | float64] struct {
	logProbs, gradient []T // from the row's first step on
	stride             int // between steps
	steps              int
	target             []int32
	blank, classes     int
}

func ctc[T float32 | float64](d *device, op ir.CTC, call driver.Call) *kernel {
	const nanosecondsPerCell = 60
	shape, longest := call.In[ir.CTCLogProbs].Shape, call.In[ir.CTCTargets].Shape[1]
	steps, batch, classes, states := shape[0], shape[1], shape[2], 2*longest+1
	kept := 2 // rows of forward sums
	if op.Gradient {
		kept = steps + 1
	}
	return d.ranged(rangeLoop{
		n: batch, nanoseconds: nanosecondsPerCell * batch * steps * states, scratch: (kept + 1) * states * ir.Float64.Size(),
		bind: func(m *memory) func([]byte, int, int) {
			length := func(operand, b, limit int) int { return min(max(int(ir.As[int32](m.in[operand])[b]), 0), limit) }
			return func(scratch []byte, lo, hi int) {
				forward, backward := ir.As[float64](scratch)[:kept*states], ir.As[float64](scratch)[kept*states:]
				for b := lo; b < hi; b++ {
					a := alignment[T]{
						logProbs: ir.As[T](m.in[ir.CTCLogProbs])[b*classes:], stride: batch * classes,
						steps:  length(ir.CTCInputLengths, b, steps),
						target: ir.As[int32](m.in[ir.CTCTargets])[b*longest:][:length(ir.CTCTargetLengths, b, longest)],
						blank:  op.Blank, classes: classes,
					}
					total := a.sumForward(forward)
					ir.As[T](m.out[0])[b] = T(-total)
					if op.Gradient {
						a.gradient = ir.As[T](m.out[1])[b*classes:]
						for t := range steps {
							clear(a.gradient[t*a.stride:][:classes])
						}
						a.sumBackward(forward, backward, total)
					}
				}
			}
		},
	})
}

func (a *alignment[T]) states() int { return 2*len(a.target) + 1 }

func (a *alignment[T]) class(state int) int {
	if state%2 == 0 {
		return a.blank
	}
	return min(max(int(a.target[state/2]), 0), a.classes-1)
}

// skips reports whether a path may enter a state from two before it.
func (a *alignment[T]) skips(state int) bool {
	return state >= 2 && state < a.states() && a.class(state) != a.class(state-2)
}

// row returns the forward sums after t steps, in a table that wraps round.
func (a *alignment[T]) row(table []float64, t int) []float64 {
	n := a.states()
	return table[t%(len(table)/n)*n:][:n]
}

var impossible = math.Inf(-1)

func logAdd(x, y float64) float64 {
	high, low := max(x, y), min(x, y)
	if low == impossible {
		return high
	}
	return high + math.Log1p(math.Exp(low-high))
}

// sumForward fills the table and returns the target's log-probability.
func (a *alignment[T]) sumForward(table []float64) float64 {
	current := a.row(table, 0)
	for s := range current {
		current[s] = impossible
	}
	current[0] = 0
	for t := range a.steps {
		next := a.row(table, t+1)
		for s := range next {
			sum := current[s]
			if s > 0 {
				sum = logAdd(sum, current[s-1])
			}
			if a.skips(s) {
				sum = logAdd(sum, current[s-2])
			}
			next[s] = sum + float64(a.logProbs[t*a.stride+a.class(s)])
		}
		current = next
	}
	if n := len(current); n > 1 {
		return logAdd(current[n-1], current[n-2])
	}
	return current[0]
}

// sumBackward subtracts each state's share of the paths from the gradient.
func (a *alignment[T]) sumBackward(table, rest []float64, total float64) {
	if total == impossible {
		return
	}
	// rest[s] is the log-probability of ending well from state s after this step.
	rest = rest[:a.states()]
	for s := range rest {
		rest[s] = impossible
	}
	clear(rest[max(len(rest)-2, 0):])
	for t := a.steps - 1; t >= 0; t-- {
		for s, sum := range a.row(table, t+1) {
			at := t*a.stride + a.class(s)
			a.gradient[at] -= T(math.Exp(sum + rest[s] - total))
			rest[s] += float64(a.logProbs[at])
		}
		for s := range len(rest) - 1 {
			rest[s] = logAdd(rest[s], rest[s+1])
			if a.skips(s + 2) {
				rest[s] = logAdd(rest[s], rest[s+2])
			}
		}
	}
}
