// Package export writes IR as an ONNX graph.
//
// IR has static shapes, so a model with dynamic axes is traced at many sizes.
// The traces must have the same nodes. Each number that differs between them is
// then explained by the sizes of tensors that the graph already has, and
// written as arithmetic on those; one that cannot be explained is an error.
package export

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// The versions that files are written in.
const (
	Opset     = 19
	irVersion = 9
)

// Job is a model to write.
type Job struct {
	Inputs []Input
	// Trace applies the model to inputs of some types.
	Trace func(types []ir.Type) (*ir.Body, error)
	// Outputs names the outputs. If it is empty they are output_0 and so on.
	Outputs []string
	// Names names the variables that have a name.
	Names map[ir.Storage]string
	// Compute evaluates values that depend on no input.
	Compute func(values ...*ir.Value) ([]ir.Array, error)
}

// Model returns the job's file. It fails through [ir.Failf].
func (j Job) Model() *pb.Model {
	traces := j.traces()
	if len(j.Outputs) == 0 {
		j.Outputs = collect(ir.Axes(len(traces[0].Out)), func(i int) string { return fmt.Sprint("output_", i) })
	}
	if len(j.Outputs) != len(traces[0].Out) || len(j.Outputs) == 0 {
		ir.Failf("the model has %d outputs for %d names", len(traces[0].Out), len(j.Outputs))
	}
	f := &file{names: j.Names, taken: map[string]bool{}}
	for _, name := range j.Outputs {
		f.claim(name)
	}
	in := make([]stored, len(j.Inputs))
	for i, input := range j.Inputs {
		in[i] = stored{name: f.claim(input.Name)}
	}
	e := f.newEmitter(nil)
	inputs, outputs := e.emit(traces, in)

	axes := map[string]string{} // the names of the dynamic axes, by their sizes
	for i, input := range j.Inputs {
		for axis, name := range input.Axes {
			axes[inputs[i].extent(axis).key()] = name
		}
		e.graph.Inputs = append(e.graph.Inputs, describe(input.Name, inputs[i], axes))
	}
	for i, name := range j.Outputs {
		e.graph.Nodes = append(e.graph.Nodes, &pb.Node{Op: "Identity", Inputs: []string{e.plain(outputs[i])}, Outputs: []string{name}})
		e.graph.Outputs = append(e.graph.Outputs, describe(name, outputs[i], axes))
	}
	arrays, err := j.Compute(f.constants...)
	if err != nil {
		panic(err)
	}
	for i, a := range arrays {
		e.graph.Initializers = append(e.graph.Initializers, format.Tensor(f.constantNames[i], a))
	}
	return &pb.Model{IrVersion: irVersion, Producer: "volute", Graph: e.graph, Opsets: []*pb.Opset{{Version: Opset}}}
}

func describe(name string, v traced, axes map[string]string) *pb.ValueInfo {
	shape := new(pb.Shape)
	for axis := range v[0].Shape {
		dim := new(pb.Dim)
		if s := v.extent(axis); s.fixed() {
			dim.Extent = new(int64(s[0]))
		} else {
			dim.Name = axes[s.key()]
		}
		shape.Dims = append(shape.Dims, dim)
	}
	return &pb.ValueInfo{Name: name, Type: &pb.Type{Tensor: &pb.TensorType{Element: format.Element(v[0].DType), Shape: shape}}}
}

// file is what a graph shares with its subgraphs.
type file struct {
	names         map[ir.Storage]string
	taken         map[string]bool
	serial        int
	constants     []*ir.Value // the initializers, yet to be computed
	constantNames []string
}

func (f *file) claim(name string) string {
	if name == "" || f.taken[name] {
		ir.Failf("the name %q is empty or given twice", name)
	}
	f.taken[name] = true
	return name
}

// fresh returns an unused name that starts with stem.
func (f *file) fresh(stem string) string {
	name := stem
	for f.taken[name] {
		f.serial++
		name = fmt.Sprint(stem, "_", f.serial)
	}
	return f.claim(name)
}

// initializer returns the name of a value that depends on no input. It takes
// that of the first named variable that it is made of.
func (f *file) initializer(v *ir.Value) string {
	stem := "constant"
	for _, n := range slices.Backward(ir.Sorted(v)) {
		if op, ok := n.Op.(ir.Variable); ok {
			stem = cmp.Or(f.names[op.Storage], stem)
		}
	}
	name := f.fresh(stem)
	f.constants, f.constantNames = append(f.constants, v), append(f.constantNames, name)
	return name
}

func (f *file) ints(values ...int) string {
	a := ir.NewArray(ir.TypeOf(ir.Int64, len(values)))
	for i, v := range values {
		a.SetInt(i, int64(v))
	}
	return f.initializer(ir.Constant(a))
}

// attributes maps names to an int, float64 or string, a list of one of those, or
// a graph.
type attributes map[string]any

func (as attributes) encode() []*pb.Attribute {
	var out []*pb.Attribute
	for _, name := range slices.Sorted(maps.Keys(as)) {
		a := &pb.Attribute{Name: name}
		switch v := as[name].(type) {
		case int:
			a.Kind, a.Int = pb.Attribute_INT, new(int64(v))
		case float64:
			a.Kind, a.Float = pb.Attribute_FLOAT, new(float32(v))
		case string:
			a.Kind, a.Text = pb.Attribute_STRING, v
		case []string:
			a.Kind, a.Texts = pb.Attribute_STRINGS, v
		case []float32:
			a.Kind, a.Floats = pb.Attribute_FLOATS, v
		case *pb.Graph:
			a.Kind, a.Graph = pb.Attribute_GRAPH, v
		case []int:
			a.Kind = pb.Attribute_INTS
			for _, i := range v {
				a.Ints = append(a.Ints, int64(i))
			}
		}
		out = append(out, a)
	}
	return out
}

func flag(set bool) int {
	if set {
		return 1
	}
	return 0
}
