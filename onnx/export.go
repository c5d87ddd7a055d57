package onnx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"slices"

	"google.golang.org/protobuf/proto"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/files/atomicfile"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/onnx/internal/export"
	"github.com/volute-ml/volute/onnx/internal/flow"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/literal"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// ExportConfig describes the file that [Export] writes.
type ExportConfig struct {
	// Inputs describes each of the model's inputs. An axis is dynamic if its size
	// is [Dynamic] or it has a name in Axes, and axes with the same name are equal.
	// If the model needs some least size, give that with the name.
	Inputs []Value
	// Outputs names the outputs. By default they are output_0 and so on.
	Outputs  []string
	Metadata map[string]string
}

// Export returns a model in evaluation mode, with its parameters' present
// values, as an ONNX file of opset 19.
//
// It finds out how the model depends on its dynamic axes by applying it, without
// data, at hundreds of sizes from 1 to 2³¹, among them each integer in the model's code.
// Arithmetic on sizes and branches on them are written to the file. What cannot be,
// such as a Go loop over a dynamic axis, is an error that names the line.
func Export[M graph.Model](model M, config ExportConfig) ([]byte, error) {
	if model == nil {
		return nil, errors.New("the model is nil")
	}
	job := export.Job{Outputs: config.Outputs, Names: map[ir.Storage]string{}}
	for _, v := range config.Inputs {
		in, err := v.exported()
		if err != nil {
			return nil, fmt.Errorf("input %q: %w", v.Name, err)
		}
		job.Inputs = append(job.Inputs, in)
	}
	apply := func(g *gorgonia.ExprGraph, in []*gorgonia.Node) []*gorgonia.Node {
		nodes.ScopeOf(g).AnySize = true
		return graph.Apply(model, g, in...)
	}
	job.Trace = func(types []ir.Type) (body *ir.Body, err error) {
		err = ir.Try(func() { body = traceForExport(apply, types, job.Names) })
		return body, err
	}
	job.Literals = func(sites map[string]bool) []int {
		functions := append([]uintptr{reflect.ValueOf(model).Pointer()}, nodes.AddressesOf(sites)...)
		// The caller may have handed the model its settings.
		return append(literal.From(functions), literal.In([]uintptr{nodes.CallerAddress()})...)
	}
	job.Compute = func(values ...*ir.Value) ([]ir.Array, error) {
		values, err := atOneMoment(values)
		if err != nil {
			return nil, err
		}
		return flow.Executor(onCPU).Compute(context.Background(), values...)
	}
	var file *pb.Model
	if err := ir.Try(func() { file = job.Model() }); err != nil {
		return nil, err
	}
	for _, key := range slices.Sorted(maps.Keys(config.Metadata)) {
		file.Metadata = append(file.Metadata, &pb.Entry{Key: key, Value: config.Metadata[key]})
	}
	if size := proto.Size(file); size > format.MaxBytes {
		return nil, fmt.Errorf("the model's %d bytes are past the limit of 2 GiB", size)
	}
	return proto.Marshal(file)
}

// atOneMoment replaces the variables behind values by copies that are taken
// together, so that a file holds one step's weights even beside a trainer.
func atOneMoment(values []*ir.Value) ([]*ir.Value, error) {
	var read []*variables.Variable
	places := map[ir.Storage]int{}
	for _, n := range ir.Sorted(values...) {
		v, ok := ir.StorageOf(n).(*variables.Variable)
		if _, met := places[v]; ok && !met {
			places[v] = len(read)
			read = append(read, v)
		}
	}
	copies, err := variables.ReadAll(read, func() {})
	if err != nil {
		return nil, err
	}
	return ir.Rewrite(values, func(n *ir.Node, _ []*ir.Value) []*ir.Value {
		if at, ok := places[ir.StorageOf(n)]; ok {
			return []*ir.Value{ir.Constant(copies[at])}
		}
		return nil
	}), nil
}

// Save writes what [Export] returns to a file, whole or not at all.
func Save[M graph.Model](path string, model M, config ExportConfig) error {
	data, err := Export(model, config)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, func(w io.Writer) error {
		_, err := w.Write(data)
		return err
	})
}

func (v Value) exported() (export.Input, error) {
	d, err := tensors.DType(v.Dtype)
	if err != nil {
		return export.Input{}, err
	}
	if len(v.Axes) > len(v.Shape) {
		return export.Input{}, fmt.Errorf("%d names for %d axes", len(v.Axes), len(v.Shape))
	}
	in := export.Input{Name: v.Name, Type: ir.TypeOf(d, slices.Clone(v.Shape)...), Axes: make([]string, len(v.Shape))}
	copy(in.Axes, v.Axes)
	for axis, size := range v.Shape {
		if size == Dynamic {
			in.Type.Shape[axis], in.Axes[axis] = 0, cmp.Or(in.Axes[axis], fmt.Sprint(v.Name, "_", axis))
		}
	}
	return in, in.Type.Shape.Check()
}

// traceForExport adds the names of the model's parameters to names.
func traceForExport(model nodes.Model, types []ir.Type, names map[ir.Storage]string) *ir.Body {
	g, parameters := nodes.Trace(model, types)
	for _, p := range parameters {
		names[p.Storage()] = p.Name()
	}
	if len(g.Updates) > 0 {
		ir.Failf("the model assigns to %q, but an ONNX model keeps no state; make that an input and an output", names[g.Updates[0].Variable])
	}
	body := &ir.Body{In: ir.Placeholders(types)}
	body.Out = ir.Rewrite(g.Outputs, func(n *ir.Node, _ []*ir.Value) []*ir.Value {
		if op, ok := n.Op.(ir.Input); ok {
			return body.In[op.Index:][:1]
		}
		return nil
	})
	return body
}
