package export

import (
	"cmp"
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/formula"
)

// This file writes the constants that change with the sizes.

// shortTable is the most elements of a constant that are explained one by one.
const shortTable = 64

// constant writes a scalar or a short table.
func (e *emitter) constant(s site) string {
	arrays := collect(s, func(n *ir.Node) ir.Array {
		if op, ok := n.Op.(ir.Scalar); ok {
			return op.Array()
		}
		return ir.LiteralOf(n).Array()
	})
	t, user := arrays[0].Type, e.userOf(s[0])
	elements := collect(ir.Axes(t.Shape.Size()), func(i int) string {
		if t.DType.IsFloat() {
			return e.float(user, collect(arrays, func(a ir.Array) float64 { return a.Float(i) }), t.DType)
		}
		return e.cast(e.size(user, collect(arrays, func(a ir.Array) int { return int(a.Int(i)) })), t.DType)
	})
	if t.Rank() == 0 {
		return e.node("Squeeze", nil, elements[0])
	}
	return e.node("Reshape", nil, e.node("Concat", attributes{"axis": 0}, elements...), e.ints(t.Shape...))
}

// curve is a function that models apply to counts, as ONNX's operators in order.
type curve struct {
	operators   []string
	of, inverse func(float64) float64
}

func itself(x float64) float64     { return x }
func reciprocal(x float64) float64 { return 1 / x }

var curves = []curve{
	{nil, itself, itself},
	{[]string{"Reciprocal"}, reciprocal, reciprocal},
	{[]string{"Sqrt"}, math.Sqrt, func(y float64) float64 { return y * y }},
	{[]string{"Sqrt", "Reciprocal"}, func(x float64) float64 { return 1 / math.Sqrt(x) }, func(y float64) float64 { return 1 / (y * y) }},
	{[]string{"Log"}, math.Log, math.Exp},
}

// realFormula is curve(scale·count + offset), perhaps times or over an extent.
type realFormula struct {
	curve
	count         *formula.Fitted
	scale, offset float64
	extent        *formula.Formula
	divides       bool
}

func (r realFormula) factor(row int) float64 {
	switch {
	case r.extent == nil:
		return 1
	case r.divides:
		return 1 / float64(r.extent.At(row))
	default:
		return float64(r.extent.At(row))
	}
}

// float returns the name of a vector of one number, which has the given value in
// each trace.
func (e *emitter) float(user *ir.Node, values []float64, d ir.DType) string {
	const fewValues = 8
	distinct := slices.Compact(slices.Sorted(slices.Values(values)))
	if len(distinct) <= fewValues && !math.IsNaN(distinct[0]) {
		choice := collect(values, func(v float64) int { return slices.Index(distinct, v) })
		table := ir.Constant(ir.ArrayOf(ir.TypeOf(d, len(distinct)), distinct...))
		return e.node("Gather", nil, e.initializer(table), e.size(user, choice))
	}
	forms := []realFormula{{}}
	for _, extent := range e.sizes.known {
		forms = append(forms, realFormula{extent: extent}, realFormula{extent: extent, divides: true})
	}
	for _, r := range forms {
		for _, r.curve = range curves {
			if r.fit(values, d, e.sizes.known) {
				return e.real(r, d)
			}
		}
	}
	failVaries(user, "a constant", "make the size a tensor with ops.Full and go on from there with ops")
	return ""
}

// roundoff returns the distance from 1 to the next number of a type.
func roundoff(d ir.DType) float64 {
	switch d {
	case ir.BFloat16:
		return 0x1p-7
	case ir.Float16:
		return 0x1p-10
	case ir.Float32:
		return 0x1p-23
	default:
		return 0x1p-52
	}
}

// fit finds the count, the scale and the offset. Rounding hides large counts, so
// it fits the small ones and checks them all.
func (r *realFormula) fit(values []float64, d ir.DType, known []*formula.Formula) bool {
	arguments := make([]float64, len(values))
	for row, v := range values {
		arguments[row] = r.inverse(v / r.factor(row))
	}
	for _, grid := range []func([]float64, float64) (float64, float64){wholeNumbers, evenSteps} {
		r.scale, r.offset = grid(arguments, roundoff(d))
		cells := r.counts(arguments, roundoff(d))
		if len(cells) == 0 {
			continue
		}
		r.count = formula.Fit(cells, known)
		if r.count != nil && r.gives(values, d) {
			return true
		}
	}
	return false
}

// blur is how many roundings an argument may be off after a curve is undone.
const blur = 16

func wholeNumbers([]float64, float64) (scale, offset float64) { return 1, 0 }

// evenSteps returns the spacing of the arguments, and the one that is nearest 0.
func evenSteps(arguments []float64, roundoff float64) (scale, offset float64) {
	sorted := slices.SortedFunc(slices.Values(arguments), func(a, b float64) int { return cmp.Compare(math.Abs(a), math.Abs(b)) })
	offset = sorted[0]
	for _, a := range sorted {
		noise := blur * roundoff * math.Abs(a)
		switch distance := a - offset; {
		case math.Abs(distance) <= noise:
		case scale == 0:
			scale = distance
		case noise < math.Abs(scale)/2: // each step further makes the scale more exact
			scale = distance / math.Round(distance/scale)
		}
	}
	return scale, offset
}

// counts returns the arguments that are exact enough to tell a count, or nil if
// one of them is none.
func (r *realFormula) counts(arguments []float64, roundoff float64) []formula.Cell {
	var cells []formula.Cell
	for row, a := range arguments {
		count := (a - r.offset) / r.scale
		noise := blur * roundoff * (math.Abs(a) + math.Abs(r.offset)) / math.Abs(r.scale)
		if !(noise < 0.5) {
			continue
		}
		if math.Abs(count-math.Round(count)) > noise {
			return nil
		}
		cells = append(cells, formula.Cell{Row: row, Value: int(math.Round(count))})
	}
	return cells
}

func (r *realFormula) gives(values []float64, d ir.DType) bool {
	const roundings = 4
	rounded := ir.NewArray(ir.TypeOf(d))
	for row, want := range values {
		rounded.SetFloat(0, r.of(r.scale*float64(r.count.At(row))+r.offset)*r.factor(row))
		got := rounded.Float(0)
		near := math.Abs(got-want) <= roundings*roundoff(d)*math.Abs(got) && !math.IsInf(got, 0)
		if !near && cmp.Compare(got, want) != 0 {
			return false
		}
	}
	return true
}

func (e *emitter) real(r realFormula, d ir.DType) string {
	e.doubt(r.count)
	wide := d.Compute()
	x := e.cast(e.formula(r.count.Formula), wide)
	if r.scale != 1 {
		x = e.node("Mul", nil, x, e.initializer(ir.Float(wide, r.scale)))
	}
	if r.offset != 0 {
		x = e.node("Add", nil, x, e.initializer(ir.Float(wide, r.offset)))
	}
	for _, operator := range r.operators {
		x = e.node(operator, nil, x)
	}
	if r.extent != nil {
		operator := "Mul"
		if r.divides {
			operator = "Div"
		}
		x = e.node(operator, nil, x, e.cast(e.formula(r.extent), wide))
	}
	if d != wide {
		x = e.cast(x, d)
	}
	return x
}
