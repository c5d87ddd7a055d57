package nodes

import (
	"encoding/binary"
	"fmt"
	"hash"
	"slices"
	"sync/atomic"

	"github.com/chewxy/hm"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/grad"
)

// nodeOp is one result of a call, as a [gorgonia.SDOp].
type nodeOp struct {
	*call
	result   int
	typ      ir.Type
	err      error
	children gorgonia.Nodes
	// serial keeps Gorgonia from merging nodes, which it does by a hash and
	// without comparing their children. It is the same each time that a model is built.
	serial uint64
	id     uint64 // unique in the process
}

var ids atomic.Uint64

func addNode(g *gorgonia.ExprGraph, op *nodeOp) *gorgonia.Node {
	scope := ScopeOf(g)
	op.id = ids.Add(1)
	for { // a cloned graph has used some serials already
		scope.serial++
		op.serial = scope.serial
		options := scope.numbered(append(stockops.Typed(op.typ), gorgonia.WithOp(op), gorgonia.WithChildren(op.children)))
		n := stockops.Add(g, options...)
		scope.separator.Settle()
		if n.Op() == op {
			return n
		}
	}
}

// numbered adds to a new node's options that its hash is its serial, if the graph is Volute's own.
func (s *Scope) numbered(options []gorgonia.NodeConsOpt) []gorgonia.NodeConsOpt {
	if !s.traced {
		return options
	}
	return append(options, stockops.Numbered(s.serial))
}

func (op *nodeOp) Arity() int           { return len(op.children) }
func (op *nodeOp) ReturnsPtr() bool     { return false }
func (op *nodeOp) CallsExtern() bool    { return false }
func (op *nodeOp) OverwritesInput() int { return -1 }
func (op *nodeOp) Hashcode() uint32     { return uint32(op.serial) }

func (op *nodeOp) WriteHash(h hash.Hash) { h.Write(binary.LittleEndian.AppendUint64(nil, op.serial)) }

func (op *nodeOp) String() string {
	if op.Results > 1 {
		return fmt.Sprintf("%s.%d", op.Name, op.result)
	}
	return op.Name
}

func (op *nodeOp) Type() hm.Type {
	var types []hm.Type
	for _, child := range op.children {
		types = append(types, child.Type())
	}
	var result hm.Type = gorgonia.TensorType{Dims: op.typ.Rank(), Of: tensors.Dtype(op.typ.DType)}
	if op.typ.Rank() == 0 {
		result = tensors.Dtype(op.typ.DType)
	}
	if len(types) == 0 {
		return result
	}
	return hm.NewFnType(append(types, result)...)
}

func (op *nodeOp) InferShape(...gorgonia.DimSizer) (tensor.Shape, error) {
	return tensor.Shape(slices.Clone(op.typ.Shape)), op.err
}

// Evaluate computes a graph for Gorgonia's machines; graphs with one key are the
// same. Package graph sets it, since nothing in the front end runs programs.
var Evaluate func(key []byte, g ir.Graph, inputs []ir.Array) ([]ir.Array, error)

// Do computes the result on the CPU.
func (op *nodeOp) Do(values ...gorgonia.Value) (gorgonia.Value, error) {
	switch {
	case op.err != nil:
		return nil, op.err
	case op.stockError != nil:
		return nil, fmt.Errorf("%s: %w", op.site, op.stockError)
	}
	inputs, err := op.arguments(values)
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", op.site, op.Name, err)
	}
	key := binary.AppendUvarint(nil, op.id)
	outputs, err := Evaluate(key, ir.Graph{Outputs: op.body.Out[op.result : op.result+1]}, inputs)
	if err != nil {
		return nil, err
	}
	return stockops.Value(outputs[0]), nil
}

// arguments returns each operand's value, given the children's.
func (op *nodeOp) arguments(children []gorgonia.Value) ([]ir.Array, error) {
	if len(children) != op.Arity() {
		return nil, fmt.Errorf("takes %d values, not %d", op.Arity(), len(children))
	}
	arrays := make([]ir.Array, len(op.operands))
	for i, n := range op.operands {
		if n == nil {
			continue
		}
		value := n.Value()
		if isChild(n) {
			value, children = children[0], children[1:]
		}
		a, err := stockops.Array(value)
		if err != nil {
			return nil, err
		}
		arrays[i] = stockops.Fit(a, op.body.In[i].Type)
	}
	return arrays, nil
}

func (op *nodeOp) differentiates(operand *gorgonia.Node) bool {
	return isChild(operand) && !op.Constant && op.typ.DType.IsFloat() && TypeOf(operand).DType.IsFloat()
}

// DiffWRT implements [gorgonia.SDOp].
func (op *nodeOp) DiffWRT(int) []bool {
	wrt := make([]bool, len(op.children))
	for i, n := range op.children {
		wrt[i] = op.differentiates(n)
	}
	return wrt
}

// SymDiff implements [gorgonia.SDOp]. A node has one value, so one node computes
// all the gradients, end to end, and others cut them apart. Compiling undoes that.
func (op *nodeOp) SymDiff(_ gorgonia.Nodes, _, dy *gorgonia.Node) (gorgonia.Nodes, error) {
	if op.lift != nil {
		return nil, fmt.Errorf("%s: gorgonia.Grad cannot differentiate %s; use graph.Grad", op.site, op.Name)
	}
	wrt := slices.DeleteFunc(ir.Axes(len(op.operands)), func(i int) bool { return !op.differentiates(op.operands[i]) })
	gradients := make(gorgonia.Nodes, len(op.operands))
	if len(wrt) > 0 {
		packed, at := op.packedGradients(wrt, dy), 0
		for _, i := range wrt {
			t := op.body.In[i].Type
			gradients[i] = One("Unpack", func(in []*ir.Value) *ir.Value {
				return in[0].Slice(0, at, t.Shape.Size()).Reshape(t.Shape...).Cast(t.DType)
			}, packed)
			at += t.Shape.Size()
			if Err(gradients[i]) != nil {
				return nil, Err(gradients[i])
			}
		}
	}
	var ofChildren gorgonia.Nodes
	for i, n := range op.operands {
		if isChild(n) {
			ofChildren = append(ofChildren, gradients[i])
		}
	}
	return ofChildren, nil
}

func (op *nodeOp) packedGradients(wrt []int, dy *gorgonia.Node) *gorgonia.Node {
	last := len(op.operands)
	pack := func(forward lifted, dy *ir.Value) []*ir.Value {
		y, in := forward.out[op.result], ir.Permute(forward.in, wrt)
		if dy.Shape.Size() == y.Shape.Size() {
			dy = compose.Reshape(dy, y.Shape...)
		}
		widest := slices.MaxFunc(in, func(a, b *ir.Value) int { return a.DType.Compute().Size() - b.DType.Compute().Size() })
		parts := grad.Local([]*ir.Value{y}, []*ir.Value{dy.Broadcast(y.Shape...)}, forward.in)
		for i, operand := range wrt {
			in[i] = grad.OrZeros(parts[operand], in[i]).Reshape(in[i].Shape.Size()).Cast(widest.DType.Compute())
		}
		return []*ir.Value{ir.Join(0, in...)}
	}
	return Op{
		Name: op.Name + "Grad", Optional: last + 1,
		Build: func(in []*ir.Value) []*ir.Value { return pack(op.paste(in[:last]), in[last]) },
		lift:  func(l *Lifter, in []*ir.Value) []*ir.Value { return pack(l.call(op.call), in[last]) },
	}.On(append(slices.Clone(op.operands), dy)...)[0]
}
