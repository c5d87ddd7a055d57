// Package export writes IR as an ONNX graph.
//
// IR has static shapes, so a model with dynamic axes is traced at many sizes
// (probe.go). Traces with the same nodes make a variant, and several variants
// become branches (variant.go, merge.go). Each number that differs between the
// traces of a variant is explained by the sizes of tensors that the graph already
// has, and written as arithmetic on those (size.go, number.go); one that cannot be
// explained is an error. The model is then traced where those formulas are least
// sure, and written again, until nothing is left in doubt.
package export

import (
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
	// Literals returns the integers in the model's code, given the sites of its ops.
	Literals func(sites map[string]bool) []int
	// Outputs names the outputs. If it is empty they are output_0 and so on.
	Outputs []string
	// Names names the variables that have a name.
	Names map[ir.Storage]string
	// Compute evaluates values that depend on no input.
	Compute func(values ...*ir.Value) ([]ir.Array, error)
}

// mostRounds of doubts narrow a threshold down from anywhere below largestSize.
const mostRounds = 16

// Model returns the job's file. It fails through [ir.Failf].
func (j Job) Model() *pb.Model {
	p := probe(j)
	var f *file
	err := ir.Try(func() { f = j.settled(p) })
	if err != nil {
		p.sweepFurther()
		f = j.settled(p)
	}
	arrays, err := j.Compute(f.constants...)
	if err != nil {
		panic(err)
	}
	for i, a := range arrays {
		f.main.Initializers = append(f.main.Initializers, format.Tensor(f.constantNames[i], a))
	}
	return &pb.Model{IrVersion: irVersion, Producer: "volute", Graph: f.main, Opsets: []*pb.Opset{{Version: Opset}}}
}

// settled returns a file that has stood the test of its own doubts.
func (j Job) settled(p *prober) *file {
	f := j.write(p)
	for round := 1; p.settle(f.doubts); round++ {
		before := f
		f = j.write(p)
		if round < mostRounds {
			continue
		}
		if !maps.Equal(f.identities, before.identities) {
			failVaries(nil, "a size", sizeAdvice)
		}
		break
	}
	return f
}

// write returns a file that agrees with all the samples so far.
func (j Job) write(p *prober) *file {
	vs := p.variants
	vs.checkOutputs()
	samples := vs.samples()
	count, outputs := len(samples[0].body.Out), j.Outputs
	if len(outputs) == 0 {
		outputs = collect(ir.Axes(count), func(i int) string { return fmt.Sprint("output_", i) })
	}
	if len(outputs) != count || count == 0 {
		ir.Failf("the model has %d outputs for %d names", count, len(outputs))
	}
	f := newFile(j.Names)
	for _, name := range outputs {
		f.claim(name)
	}
	in := collect(j.Inputs, func(input Input) stored { return stored{name: f.claim(input.Name)} })
	f.main = f.newGraph()

	var axes []namedAxis
	for i, input := range j.Inputs {
		v := traced(collect(samples, func(s *sample) *ir.Value { return s.body.In[i] }))
		for axis, name := range input.Axes {
			axes = append(axes, namedAxis{name, v.extent(axis)})
		}
		f.main.Inputs = append(f.main.Inputs, describe(input.Name, v, axes))
	}
	guarded := j.guards(f.newEmitter(f.main, samples), p)
	for i, name := range vs.write(f, f.main, in) {
		result := &pb.Node{Op: "Identity", Inputs: []string{guarded(name)}, Outputs: []string{outputs[i]}}
		f.main.Nodes = append(f.main.Nodes, result)
		f.main.Outputs = append(f.main.Outputs, describe(outputs[i], outputOf(samples, i), axes))
	}
	return f
}

type namedAxis struct {
	name string
	size size
}

func describe(name string, v traced, axes []namedAxis) *pb.ValueInfo {
	shape := new(pb.Shape)
	for axis := range v[0].Shape {
		dim, s := new(pb.Dim), v.extent(axis)
		named := slices.IndexFunc(axes, func(a namedAxis) bool { return slices.Equal(a.size, s) })
		if s.fixed() {
			dim.Extent = new(int64(s[0]))
		} else if named >= 0 {
			dim.Name = axes[named].name
		}
		shape.Dims = append(shape.Dims, dim)
	}
	return &pb.ValueInfo{Name: name, Type: &pb.Type{Tensor: &pb.TensorType{Element: format.Element(v[0].DType), Shape: shape}}}
}
