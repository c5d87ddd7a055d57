package export

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/decompose"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// stack is the operands of an [ir.RNN].
type stack struct {
	ir.Recurrence
	in []*ir.Value
}

func (s stack) weight(w ir.Weight, pass int) *ir.Value { return s.in[w.Operand(pass)] }

// recurrent writes a stack layer by layer, or in its composed form if it has an
// option that ONNX's recurrent operators lack.
func recurrent(r ir.Recurrence, in []*ir.Value) []*ir.Value {
	masked := cmp.Or(in[ir.RNNRecurrentMask], in[ir.RNNKeepHidden], in[ir.RNNKeepCell]) != nil
	if masked || r.Projection > 0 || r.CellClip > 0 {
		return decompose.Form(ir.RNN{Recurrence: r}, in)
	}
	s := stack{r, in}
	x, finals := in[ir.RNNInput], make([][]*ir.Value, s.states())
	for first := 0; first < r.Passes(); first += r.Direction.Count() {
		out := s.nativeLayer(x, first)
		x = out[0]
		for i := range finals {
			finals[i] = append(finals[i], out[1+i])
		}
	}
	return append(one(x), collect(finals, func(parts []*ir.Value) *ir.Value { return ir.Join(0, parts...) })...)
}

func (s stack) states() int { return 1 + flag(s.Cell == ir.LSTM) }

// inputWeights stands identities in for weights that a first layer lacks.
func (s stack) inputWeights(pass int) *ir.Value {
	if w := s.weight(ir.InputWeights, pass); w != nil {
		return w
	}
	identity := compose.OneHot(compose.Positions(ir.Int32, ir.Shape{s.Hidden}, 0), s.Hidden).Cast(s.in[ir.RNNInput].DType)
	return ir.Join(0, slices.Repeat(one(identity), s.Cell.Gates())...)
}

func (s stack) bias(w ir.Weight, pass int) *ir.Value {
	return cmp.Or(s.weight(w, pass), ir.Zeros(ir.TypeOf(s.in[ir.RNNInput].DType, s.Cell.Gates()*s.Hidden)))
}

// nativeLayer returns y and the last states of the layer whose first pass is given.
func (s stack) nativeLayer(x *ir.Value, first int) []*ir.Value {
	passes, steps, batch := s.Direction.Count(), x.Shape[0], x.Shape[1]
	packed := func(order []int, get func(pass int) *ir.Value) *ir.Value {
		if get(first) == nil {
			return nil
		}
		reordered := func(i int) *ir.Value { return operator.ReorderGates(get(first+i), ir.Inverse(order)) }
		return compose.Stack(0, collect(ir.Axes(passes), reordered)...)
	}
	gates := operator.GateOrder(s.Cell)
	of := func(get func(ir.Weight, int) *ir.Value, w ir.Weight) func(int) *ir.Value {
		return func(pass int) *ir.Value { return get(w, pass) }
	}
	in := []*ir.Value{
		x, packed(gates, s.inputWeights), packed(gates, of(s.weight, ir.RecurrentWeights)),
		ir.Join(1, packed(gates, of(s.bias, ir.InputBias)), packed(gates, of(s.bias, ir.RecurrentBias))), s.in[ir.RNNLengths],
	}
	types := []ir.Type{ir.TypeOf(x.DType, steps, passes, batch, s.Hidden)}
	for _, initial := range s.in[ir.RNNHidden:][:s.states()] {
		if initial != nil {
			initial = initial.Slice(0, first, passes)
		}
		in, types = append(in, initial), append(types, ir.TypeOf(x.DType, passes, batch, s.Hidden))
	}
	initials := in[len(in)-s.states():]
	if peepholes := packed(operator.PeepholeOrder, of(s.weight, ir.Peepholes)); peepholes != nil {
		in = append(in, peepholes)
	}
	name := map[ir.Cell]string{ir.LSTM: "LSTM", ir.GRU: "GRU", ir.GRUResetBefore: "GRU", ir.Elman: "RNN"}[s.Cell]
	out := slices.Clone(ir.Apply(native{name, s.attributes(), types}, in...))
	out[0] = out[0].Transpose(0, 2, 1, 3).Reshape(steps, batch, passes*s.Hidden)
	for i, initial := range initials {
		if lengths := s.in[ir.RNNLengths]; initial != nil && lengths != nil { // runtimes zero the state of an empty row
			out[1+i] = ir.Select.Of(compose.Unsqueeze(lengths, 1).Cast(ir.Bool), out[1+i], initial)
		}
	}
	return out
}

func (s stack) attributes() attributes {
	as := attributes{"hidden_size": s.Hidden}
	for name, direction := range operator.Directions {
		if direction == s.Direction {
			as["direction"] = name
		}
	}
	if s.Clip > 0 {
		as["clip"] = s.Clip
	}
	if s.CoupledGates {
		as["input_forget"] = 1
	}
	if s.Cell == ir.GRU {
		as["linear_before_reset"] = 1
	}
	for _, activations := range s.Activations[:s.Direction.Count()] {
		if activations != s.Cell.Activations() {
			s.nameActivations(as)
		}
	}
	return as
}

func (s stack) nameActivations(as attributes) {
	var names []string
	var constants [2][]float32
	for _, activations := range s.Activations[:s.Direction.Count()] {
		for _, a := range activations {
			for _, f := range operator.GateFunctions {
				if f.Default.Kind != a.Kind {
					continue
				}
				names = append(names, f.Name)
				for i, c := range []float64{a.Alpha, a.Beta}[:f.Constants] {
					constants[i] = append(constants[i], float32(c))
				}
			}
		}
	}
	as["activations"] = names
	for i, name := range []string{"activation_alpha", "activation_beta"} {
		if constants[i] != nil {
			as[name] = constants[i]
		}
	}
}
