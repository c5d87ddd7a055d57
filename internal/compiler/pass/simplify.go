package pass

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// simplifier builds nodes through algebraic identities, and only one of any two
// that are alike.
type simplifier struct {
	last  bool // whether the marks that guide other passes may go
	nodes map[string]*ir.Node
	joins map[*ir.Node][]int // where each part of a concatenation ends
	key   []byte
}

func simplify(roots []*ir.Value, last bool) []*ir.Value {
	s := &simplifier{last: last, nodes: map[string]*ir.Node{}, joins: map[*ir.Node][]int{}}
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		if out := s.withoutEmpties(n, in); out != nil {
			return out
		}
		if op, ok := n.Op.(ir.Input); ok {
			return s.input(op, n)
		}
		return s.rebuild(n, n.Op, in)
	})
}

// input returns the first node that was met for an input, and not a copy: a body
// knows its inputs by their nodes.
func (s *simplifier) input(op ir.Input, n *ir.Node) []*ir.Value {
	key := string(appendOp(nil, op))
	if s.nodes[key] == nil {
		s.nodes[key] = n
	}
	return s.nodes[key].Out
}

func (s *simplifier) apply(op ir.Op, in ...*ir.Value) []*ir.Value { return s.rebuild(nil, op, in) }

// rebuild applies op. The old node with that op, unless nil, serves again if its operands stay.
func (s *simplifier) rebuild(old *ir.Node, op ir.Op, in []*ir.Value) []*ir.Value {
	if custom, ok := op.(ir.Custom); ok {
		return in[custom.Inputs:]
	}
	if v := s.shortcut(op, in); v != nil {
		return one(v)
	}
	s.key = appendOp(s.key[:0], op)
	for _, v := range in {
		if v == nil {
			s.key = append(s.key, 0)
		} else {
			s.key = binary.AppendUvarint(s.key, v.Serial())
		}
	}
	if n := s.nodes[string(s.key)]; n != nil {
		return n.Out
	}
	n := old
	if n == nil || !slices.Equal(n.In, in) {
		n = ir.Apply(op, in...)[0].Node
	}
	if !n.HasReserve() { // each gradient uses one up
		s.nodes[string(s.key)] = n
	}
	return n.Out
}

// appendOp spells op out. The commonest ops skip the cost of formatting.
func appendOp(key []byte, op ir.Op) []byte {
	switch op := op.(type) {
	case ir.Map:
		return append(key, 1, byte(op.Fn), byte(op.To))
	case ir.Scalar:
		return binary.LittleEndian.AppendUint64(append(key, 2, byte(op.DType)), op.Bits)
	case ir.Reshape:
		return appendInts(append(key, 3), op.Shape)
	case ir.Transpose:
		return appendInts(append(key, 4), op.Perm)
	case ir.Broadcast:
		return appendInts(append(key, 5), op.Shape)
	case ir.Slice:
		return appendInts(append(key, 6), []int{op.Axis, op.Start, op.Count, op.Step})
	case ir.Reduce:
		return appendInts(append(key, 7, byte(op.Fn)), op.Axes)
	case ir.Variable:
		return binary.AppendUvarint(append(key, 8), op.Storage.ID())
	default:
		return fmt.Appendf(key, "%#v;", op)
	}
}

func appendInts(key []byte, ints []int) []byte {
	key = binary.AppendUvarint(key, uint64(len(ints)))
	for _, i := range ints {
		key = binary.AppendUvarint(key, uint64(i))
	}
	return key
}

func (s *simplifier) of(op ir.Op, in ...*ir.Value) *ir.Value { return s.apply(op, in...)[0] }

func (s *simplifier) filled(t ir.Type, x float64) *ir.Value {
	return s.stretch(s.of(ir.ScalarOf(ir.ArrayOf(ir.TypeOf(t.DType), x))), t.Shape)
}

func (s *simplifier) stretch(v *ir.Value, shape ir.Shape) *ir.Value {
	return s.of(ir.Broadcast{Shape: shape}, v)
}

// shortcut returns a simpler way to op's only result, or nil.
func (s *simplifier) shortcut(op ir.Op, in []*ir.Value) *ir.Value {
	switch op := op.(type) {
	case ir.Identity:
		if s.last || !op.Exact {
			return in[0]
		}
	case ir.Reshape, ir.Transpose, ir.Broadcast, ir.Slice:
		return s.movement(op, in[0])
	case ir.Concat:
		if len(in) == 1 {
			return in[0]
		}
	case ir.Map:
		return s.elementwise(op, in)
	case ir.Reduce:
		if ir.Permute(in[0].Shape, op.Axes).Size() == 1 {
			return in[0]
		}
	case ir.Transposer:
		return s.readInPlace(op, in)
	case ir.Gather:
		at, ok := uniform(in[1])
		if ok && in[1].Shape[1] == 1 && at >= 0 && at < float64(in[0].Shape[1]) {
			return s.of(ir.Slice{Axis: 1, Start: int(at), Count: 1, Step: 1}, in[0])
		}
	}
	return nil
}

// unstretched returns the operand of a broadcast, or else v.
func unstretched(v *ir.Value) *ir.Value {
	if _, ok := v.Node.Op.(ir.Broadcast); ok {
		return v.Node.In[0]
	}
	return v
}

// uniform returns the number that a constant is filled with.
func uniform(v *ir.Value) (float64, bool) {
	scalar, ok := unstretched(v).Node.Op.(ir.Scalar)
	if !ok {
		return 0, false
	}
	return scalar.Array().Float(0), true
}

func isConstant(v *ir.Value, x float64) bool {
	have, ok := uniform(v)
	return ok && have == x
}

func (s *simplifier) movement(op ir.Op, x *ir.Value) *ir.Value {
	types, err := op.Infer([]ir.Type{x.Type})
	if err != nil {
		panic(err)
	}
	shape, inner := types[0].Shape, unstretched(x)
	if _, ok := uniform(x); ok && inner != x {
		return s.stretch(inner, shape)
	}
	switch op := op.(type) {
	case ir.Reshape:
		if _, twice := x.Node.Op.(ir.Reshape); twice {
			return s.of(op, x.Node.In[0])
		}
		if x.Rank() == 0 && len(shape) > 0 {
			return s.stretch(x, shape)
		}
	case ir.Broadcast:
		if inner != x {
			return s.of(op, inner)
		}
	case ir.Transpose:
		return s.transpose(op, x, shape)
	case ir.Slice:
		if part := s.sliceOfJoin(op, x); part != nil || op.Step < 0 {
			return part
		}
	}
	if shape.Equal(x.Shape) {
		return x
	}
	return nil
}

func (s *simplifier) transpose(op ir.Transpose, x *ir.Value, shape ir.Shape) *ir.Value {
	if before, twice := x.Node.Op.(ir.Transpose); twice {
		return s.of(ir.Transpose{Perm: ir.Permute(before.Perm, op.Perm)}, x.Node.In[0])
	}
	if slices.IsSorted(slices.DeleteFunc(slices.Clone(op.Perm), func(axis int) bool { return x.Shape[axis] == 1 })) {
		return s.of(ir.Reshape{Shape: shape}, x)
	}
	return nil
}

// sliceOfJoin returns a slice that lies within one part of a concatenation.
func (s *simplifier) sliceOfJoin(op ir.Slice, x *ir.Value) *ir.Value {
	if join, ok := x.Node.Op.(ir.Concat); !ok || join.Axis != op.Axis {
		return nil
	}
	ends := s.joins[x.Node]
	if ends == nil {
		end := 0
		for _, part := range x.Node.In {
			end += part.Shape[op.Axis]
			ends = append(ends, end)
		}
		s.joins[x.Node] = ends
	}
	first, _ := slices.BinarySearch(ends, op.Start+1)
	last, _ := slices.BinarySearch(ends, op.Start+(op.Count-1)*op.Step+1)
	if first != last {
		return nil
	}
	part := x.Node.In[first]
	op.Start -= ends[first] - part.Shape[op.Axis]
	return s.of(op, part)
}

// readInPlace lets op read a transposed operand where it lies.
func (s *simplifier) readInPlace(op ir.Transposer, in []*ir.Value) *ir.Value {
	for i, v := range in {
		if v == nil || !swapsMatrixAxes(v.Node.Op) {
			continue
		}
		if reading := op.ReadingTransposed(i); reading != nil {
			in = slices.Clone(in)
			in[i] = v.Node.In[0]
			return s.of(reading, in...)
		}
	}
	return nil
}

func swapsMatrixAxes(op ir.Op) bool {
	t, ok := op.(ir.Transpose)
	return ok && (slices.Equal(t.Perm, []int{1, 0}) || slices.Equal(t.Perm, []int{0, 2, 1}))
}
