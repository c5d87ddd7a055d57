package nest

import (
	"fmt"
	"math"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// node is a value that one op of the interpreter computes.
type node struct {
	op   vec.Op
	args []*node
	// source is what a load reads. A constant has its bits too.
	source     *operand
	isConstant bool
	bits       uint32
	choice     [3]*node // the operands of the selection that it makes, if any

	uses   int      // that are still to come
	home   *operand // where an op can find it, if anywhere
	stores []*store // that are still to come
}

// store writes a node, or folds it.
type store struct {
	op    vec.Op
	value *node
	to    operand
}

// lowering turns a body into nodes, with no two alike.
type lowering struct {
	*Compiler
	known     map[nodeKey]*node
	loads     []*node
	constants []uint32
	table     int // the operand of the constants
}

type nodeKey struct {
	op     vec.Op
	a, b   *node
	source string
}

const (
	signBit = 1 << 31
	allOnes = math.MaxUint32
)

var (
	loadOps = map[ir.DType]vec.Op{
		ir.Float32: vec.OpLoad, ir.Int32: vec.OpLoad, ir.Bool: vec.OpLoadBool,
		ir.Float16: vec.OpLoadFloat16, ir.BFloat16: vec.OpLoadBFloat16,
	}
	storeOps = map[ir.DType]vec.Op{
		ir.Float32: vec.OpStore, ir.Int32: vec.OpStore, ir.Bool: vec.OpStoreBool,
		ir.Float16: vec.OpStoreFloat16, ir.BFloat16: vec.OpStoreBFloat16,
	}
	foldOps     = map[ir.Fn]vec.Op{ir.Add: vec.OpFoldAdd, ir.Max: vec.OpFoldMax, ir.Min: vec.OpFoldMin}
	roundingOps = map[ir.DType]vec.Op{ir.Float16: vec.OpRoundToFloat16, ir.BFloat16: vec.OpRoundToBFloat16}

	// directOps holds the functions that are one op, by the type of their operands.
	directOps = map[ir.DType]map[ir.Fn]vec.Op{
		ir.Float32: {
			ir.Add: vec.OpAdd, ir.Sub: vec.OpSub, ir.Mul: vec.OpMul, ir.Div: vec.OpDiv,
			ir.Max: vec.OpMax, ir.Min: vec.OpMin, ir.ReLU: vec.OpReLU, ir.Sign: vec.OpSign,
			ir.Equal: vec.OpEqual, ir.Less: vec.OpLess, ir.LessEqual: vec.OpLessEqual,
			ir.Sqrt: vec.OpSqrt, ir.Round: vec.OpRound, ir.Floor: vec.OpFloor,
			ir.Exp: vec.OpExp, ir.Expm1: vec.OpExpm1, ir.Log: vec.OpLog, ir.Log1p: vec.OpLog1p,
			ir.Sigmoid: vec.OpSigmoid, ir.Tanh: vec.OpTanh, ir.Erf: vec.OpErf,
		},
		ir.Int32: {ir.Add: vec.OpAddInt, ir.Equal: vec.OpEqualInt, ir.Less: vec.OpLessInt},
		ir.Bool:  {ir.And: vec.OpAnd, ir.Or: vec.OpOr, ir.Xor: vec.OpXor, ir.Equal: vec.OpEqualInt},
	}
)

// Interprets reports whether the interpreter has a function, given its first operand's type.
func Interprets(instr ir.Instr, on ir.DType) bool {
	w := lowering{known: map[nodeKey]*node{}}
	return loadOps[on] != vec.OpEnd && w.lower(instr, on.Compute(), []*node{{}, {}, {}}[:instr.Fn.Arity()]) != nil
}

// stores returns a loop's stores with all that they are computed from, or nil if the
// interpreter lacks an op.
func (w *lowering) stores(l ir.Loop) (stores []*store) {
	nodes := make([]*node, len(l.Body))
	for r, instr := range l.Body {
		nodes[r] = w.lower(instr, l.Body[instr.Args[0]].DType.Compute(), ir.Permute(nodes, instr.Args[:instr.Fn.Arity()]))
		if nodes[r] == nil {
			return nil
		}
	}
	for _, s := range l.Stores {
		d := w.buffer(s.Access.Operand).DType
		lowered := &store{storeOps[d], nodes[s.Register], w.operand(s.Access)}
		switch {
		case l.Reduced == nil:
		case d != ir.Float32:
			return nil
		case l.Reduced[len(l.Shape)-1]:
			lowered.op = foldOps[s.Reduce]
		default:
			lowered.value = w.apply(directOps[d][s.Reduce], lowered.value, w.load(s.Access))
		}
		if lowered.op == vec.OpEnd {
			return nil
		}
		stores = append(stores, lowered)
	}
	return stores
}

// lower returns an instruction's node, given its first operand's type, or nil.
func (w *lowering) lower(instr ir.Instr, on ir.DType, args []*node) *node {
	if loadOps[instr.DType] == vec.OpEnd {
		return nil
	}
	switch fn := instr.Fn; {
	case fn == ir.Load:
		return w.load(instr.Access)
	case fn == ir.Const && instr.DType == ir.Bool:
		return w.constant(-uint32(instr.Bits))
	case fn == ir.Const:
		return w.constant(uint32(instr.Bits))
	case fn == ir.Cast:
		return w.cast(args[0], on, instr.DType)
	case fn == ir.Select && isSoftplus(args[0], args[1], args[2]):
		return w.apply(vec.OpSoftplus, args[0].args[0])
	case fn == ir.Select:
		return w.choose(args[0], args[1], args[2])
	case fn == ir.Mul && on == ir.Float32 && args[0] == args[1]:
		return w.apply(vec.OpSquare, args[0])
	case directOps[on][fn] != vec.OpEnd:
		return w.apply(directOps[on][fn], args...)
	case fn == ir.Not:
		return w.not(args[0])
	case fn == ir.LessEqual && on == ir.Int32:
		return w.not(w.apply(vec.OpLessInt, args[1], args[0]))
	case fn == ir.Neg && on == ir.Float32:
		return w.apply(vec.OpXor, args[0], w.constant(signBit))
	case fn == ir.Abs && on == ir.Float32:
		return w.apply(vec.OpAnd, args[0], w.constant(signBit-1))
	}
	return nil
}

func (w *lowering) cast(x *node, from, to ir.DType) *node {
	switch {
	case from == to:
		return x
	case to.IsHalf():
		return w.apply(roundingOps[to], w.cast(x, from, ir.Float32))
	case to == ir.Float32 && from == ir.Bool:
		return w.apply(vec.OpAnd, x, w.constant(math.Float32bits(1)))
	case to == ir.Float32:
		return w.apply(vec.OpToFloat, x)
	case to == ir.Bool:
		return w.not(w.apply(directOps[from][ir.Equal], x, w.constant(0)))
	case from == ir.Bool:
		return w.apply(vec.OpAnd, x, w.constant(1))
	}
	return nil
}

func (w *lowering) not(x *node) *node { return w.apply(vec.OpXor, x, w.constant(allOnes)) }

// choose selects with masks, which takes no op of three operands.
func (w *lowering) choose(condition, yes, no *node) *node {
	switch {
	case no.is(0):
		return w.apply(vec.OpAnd, condition, yes)
	case yes.is(0):
		return w.apply(vec.OpAnd, w.not(condition), no)
	}
	chosen := w.apply(vec.OpXor, w.apply(vec.OpAnd, w.apply(vec.OpXor, yes, no), condition), no)
	chosen.choice = [3]*node{condition, yes, no}
	return chosen
}

func (n *node) is(bits uint32) bool { return n.isConstant && n.bits == bits }

func (n *node) negates(x *node) bool {
	return n.op == vec.OpXor && n.args[0] == x && n.args[1].is(signBit)
}

// isSoftplus reports whether a selection is log(1+eˣ) as package compose spells it.
func isSoftplus(negative, tail, sum *node) bool {
	if negative.op != vec.OpLess || !negative.args[1].is(0) || tail.op != vec.OpLog1p || tail.args[0].op != vec.OpExp {
		return false
	}
	x, exponent := negative.args[0], tail.args[0].args[0].choice
	isBelowZero := exponent[0] == negative && exponent[1] == x && (exponent[2].negates(x) || x.negates(exponent[2]))
	return isBelowZero && sum.op == vec.OpAdd && slices.Contains(sum.args, x) && slices.Contains(sum.args, tail)
}

func (w *lowering) apply(op vec.Op, args ...*node) *node {
	key := nodeKey{op: op, a: args[0], b: args[len(args)-1]}
	if w.known[key] == nil {
		w.known[key] = &node{op: op, args: args}
	}
	return w.known[key]
}

func (w *lowering) load(a ir.Access) *node {
	return w.read(loadOps[w.buffer(a.Operand).DType], w.operand(a))
}

func (w *lowering) read(op vec.Op, source operand) *node {
	key := nodeKey{op: op, source: fmt.Sprint(source)}
	if w.known[key] == nil {
		n := &node{op: op, source: &source}
		if op == vec.OpLoad {
			n.home = n.source
		}
		w.known[key] = n
		w.loads = append(w.loads, n)
	}
	return w.known[key]
}

func (w *lowering) constant(bits uint32) *node {
	for _, n := range w.loads {
		if n.is(bits) {
			return n
		}
	}
	n := w.read(vec.OpLoad, operand{buffer: w.table, offset: word * len(w.constants)})
	n.isConstant = true
	n.bits = bits
	w.constants = append(w.constants, bits)
	return n
}
