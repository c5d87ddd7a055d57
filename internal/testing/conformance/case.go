package conformance

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
)

// Case is a task with a way to check it.
type Case struct {
	Name string
	Task driver.Task
	// Edit, if not nil, changes the valid random operands of each run. They are
	// placed as those of the task's last call.
	Edit func(rng *rand.Rand, in []ir.Array)
	// InPlace maps results to the operands whose memory they take over.
	InPlace  map[int]int
	Accuracy Accuracy
	// Slack, if not 0, multiplies the tolerance.
	Slack float64
	// Coarsest, if not 0, is a type that values are rounded to on their way to the results.
	Coarsest ir.DType
}

// Accuracy is how closely floats must agree with the reference.
type Accuracy int

// The accuracies.
const (
	Summed      Accuracy = iota // within a few roundings of the tensor's usual size
	Pointwise                   // within a few roundings of each element's own size
	NearZero                    // as Pointwise, but an element counts as 0.1 at least
	Exact                       // equal
	Unspecified                 // anything, but within its memory
)

// Of returns the case of one op on operands of the given types. Absent operands
// at the end may be left out. It panics if the op refuses them.
func Of(op ir.Kernel, in ...ir.Type) Case {
	const most = 4 // of any op that takes a fixed number of operands
	out, err := ir.Infer(op, in)
	for padded := slices.Clone(in); err != nil && len(padded) < most; {
		padded = append(padded, ir.Type{})
		if results, paddedErr := ir.Infer(op, padded); paddedErr == nil {
			in, out, err = padded, results, nil
		}
	}
	if err != nil {
		panic(err)
	}
	return Case{Name: strings.ReplaceAll(ir.Describe(op, in), " ", ""), Task: driver.Task{{Op: op, In: in, Out: out}}}
}

// Named returns c under another name.
func (c Case) Named(format string, args ...any) Case {
	c.Name = fmt.Sprintf(format, args...)
	return c
}

// Stable returns c with some operands marked as seldom changing.
func (c Case) Stable(operands ...int) Case {
	c.Task = slices.Clone(c.Task)
	for i, call := range c.Task {
		c.Task[i].Stable = make([]bool, len(call.In))
		for _, operand := range operands {
			c.Task[i].Stable[operand] = call.In[operand].Present()
		}
	}
	return c
}

// With returns c with one more edit of its operands.
func (c Case) With(edit func(rng *rand.Rand, in []ir.Array)) Case {
	earlier := c.Edit
	c.Edit = func(rng *rand.Rand, in []ir.Array) {
		if earlier != nil {
			earlier(rng, in)
		}
		edit(rng, in)
	}
	return c
}

func (c Case) within(a Accuracy) Case {
	c.Accuracy = a
	return c
}

// drawing returns c with an operand drawn from low to high.
func (c Case) drawing(operand int, low, high float64) Case {
	return c.With(func(rng *rand.Rand, in []ir.Array) { kernelbench.Span{Low: low, High: high}.Fill(rng, in[operand]) })
}

// sprinkling returns c with about one in every few elements of an operand
// replaced by one of values.
func (c Case) sprinkling(operand, few int, values ...float64) Case {
	return c.With(func(rng *rand.Rand, in []ir.Array) {
		for i := range in[operand].Shape.Size() {
			if rng.IntN(few) == 0 {
				in[operand].SetFloat(i, pick(random{rng}, values...))
			}
		}
	})
}

// straying returns c with some of an operand's indices outside 0 to n-1.
func (c Case) straying(operand, n int) Case {
	values := []float64{-1, float64(n), float64(n + 1), ir.IgnoredLabel, math.MaxInt32, math.MinInt32}
	if c.Task[0].In[operand].DType == ir.Int64 {
		values = append(values, 1<<32, -1<<62) // valid in their low halves
	}
	return c.sprinkling(operand, 4, values...)
}

func (c Case) uses(d ir.DType) bool {
	types := slices.Concat(kernelbench.Operands(c.Task), kernelbench.Results(c.Task))
	if op, ok := c.Task[0].Op.(ir.Fused); ok {
		for _, l := range op.Loops {
			for _, instr := range l.Body {
				types = append(types, ir.TypeOf(instr.DType))
			}
		}
	}
	return slices.ContainsFunc(types, func(t ir.Type) bool { return t.DType == d })
}

// tolerance returns how far a result of type d may be from the reference.
func (c Case) tolerance(d ir.DType, notes driver.Notes) kernelbench.Tolerance {
	t := kernelbench.ToleranceOf(cmp.Or(c.Coarsest, d), notes)
	switch c.Accuracy {
	case Exact:
		return kernelbench.Tolerance{}
	case Pointwise, NearZero:
		t = kernelbench.Tolerance{Relative: t.Relative / 3, Floor: 1e-30}
		if d == ir.Float16 {
			t.Floor = 1e-4 // below this its steps no longer shrink
		}
		if c.Accuracy == NearZero {
			t.Floor = 0.1
		}
	}
	if c.Slack != 0 {
		t.Relative *= c.Slack
	}
	// At ten bits or fewer some gate is sure to round across its corner.
	if t.Coarse() && kernelbench.Kinked(c.Task) {
		t.Relative, t.Overall = max(t.Relative, 0.1), true
	}
	return t
}

func (c Case) String() string {
	call := c.Task[len(c.Task)-1]
	return fmt.Sprintf("%s with %+v, stable %v", ir.Describe(call.Op, call.In), call.Op, call.Stable)
}
