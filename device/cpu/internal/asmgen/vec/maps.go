package main

import (
	"fmt"
	"slices"
	"strings"
)

// elementwise describes a vec.Map.
type elementwise struct {
	fn    string // of package ir
	types string // whose operands it serves, as ir names them
	to    string // for a Cast
	out   element
	in    []element
	f     func(b *builder, x ...value) value
}

func mapKernels() []kernel {
	var kernels []kernel
	for _, e := range slices.Concat(floatMaps(), exactMaps(), casts()) {
		types := strings.Fields(e.types)
		k := e.kernel(strings.ToLower(e.fn[:1]) + e.fn[1:] + types[0] + e.to)
		fn, to := "ir."+e.fn, "0"
		if slices.Contains([]string{"MulAdd", "Clamp", "WhereLess"}, e.fn) {
			fn = e.fn
		} else if e.to != "" {
			to = "ir." + e.to
		}
		for _, t := range types {
			k.entries = append(k.entries, fmt.Sprintf("k.maps[signature{%s, ir.%s, %s}] = %%s", fn, t, to))
		}
		kernels = append(kernels, k)
	}
	return kernels
}

const maxUnroll, cacheLine = 4, 64

func (e elementwise) kernel(name string, entries ...string) kernel {
	return kernel{
		name:   name,
		params: slices.Concat(params("unsafe.Pointer", "dst", "a", "b", "c"), params("int", "n"), params("Scalars", "scalars")),
		frame:  (len(e.in)*maxUnroll + 1) * cacheLine, unroll: maxUnroll, write: e.write, entries: entries,
	}
}

// write treats a scalar as a row that does not move: it fills a turn's worth of
// the frame with it, and steps by 0. One loop then serves every mixture.
func (e elementwise) write(b *builder) {
	const dst, left, scalars, firstOperand, firstStep gpr = 0, 1, 2, 3, 6
	b.loadArgument(dst, "dst")
	b.loadArgument(scalars, "scalars")
	for i, in := range e.in {
		pointer, step, row := firstOperand+gpr(i), firstStep+gpr(i), b.label("row")
		b.loadArgument(pointer, "abc"[i:i+1])
		b.do(func() {
			b.t.constant(step, b.unroll*b.vectorBytes(in))
			b.t.branchIfClear(scalars, i, row)
		})
		scalar := b.repeat(pointer, in)
		b.do(func() {
			b.t.constant(step, 0)
			b.t.frameAddress(pointer, i*maxUnroll*cacheLine)
		})
		b.width = b.unroll
		b.store(pointer, word, scalar)
		b.mark(row)
	}
	b.sweep(left, "n", func() {
		operands := make([]value, len(e.in))
		for i, in := range e.in {
			pointer := firstOperand + gpr(i)
			if operands[i] = b.load(pointer, in); b.width == b.unroll {
				b.do(func() { b.t.offsetBy(pointer, firstStep+gpr(i)) })
			} else {
				b.advance(pointer, in)
			}
		}
		b.store(dst, e.out, e.f(b, operands...))
		b.advance(dst, e.out)
	})
}

type (
	function      = func(b *builder, x ...value) value
	unaryFunction = func(b *builder, x value) value
)

func ofOne(f unaryFunction) function { return func(b *builder, x ...value) value { return f(b, x[0]) } }

func plain(op opcode) function { return func(b *builder, x ...value) value { return b.op(op, x...) } }

func words(fn, types string, arity int, f function) elementwise {
	return elementwise{fn: fn, types: types, in: make([]element, arity), f: f}
}

func floatMaps() []elementwise {
	unary := func(fn string, f unaryFunction) elementwise { return words(fn, "Float32", 1, ofOne(f)) }
	direct := func(fn string, arity int, op opcode) elementwise { return words(fn, "Float32", arity, plain(op)) }
	extreme := func(fn string, op opcode) elementwise {
		return words(fn, "Float32", 2, func(b *builder, x ...value) value { return b.extreme(op, x[0], x[1]) })
	}
	return []elementwise{
		direct("Add", 2, opAdd), direct("Sub", 2, opSub), direct("Mul", 2, opMul), direct("Div", 2, opDiv),
		direct("Sqrt", 1, opSqrt), direct("Round", 1, opRound), direct("Floor", 1, opFloor), direct("Ceil", 1, opCeil),
		extreme("Max", opMax), extreme("Min", opMin),
		words("MulAdd", "Float32", 3, func(b *builder, x ...value) value { return b.add(b.mul(x[0], x[1]), x[2]) }),
		words("Clamp", "Float32", 3, func(b *builder, x ...value) value { return b.op(opMin, x[2], b.op(opMax, x[1], x[0])) }),
		words("WhereLess", "Float32", 3, func(b *builder, x ...value) value { return b.choose(less, x[0], x[1], x[2], b.bits(0)) }),
		unary("Sin", func(b *builder, x value) value { return b.sine(x, 0) }),
		unary("Cos", func(b *builder, x value) value { return b.sine(x, 1) }),
		unary("Neg", (*builder).negate), unary("Abs", (*builder).abs),
		unary("ReLU", (*builder).relu), unary("Sign", (*builder).sign),
		unary("Exp", (*builder).exp), unary("Expm1", (*builder).expm1),
		unary("Log", (*builder).log), unary("Log1p", (*builder).log1p),
		unary("Sigmoid", (*builder).sigmoid), unary("Tanh", (*builder).tanh), unary("Erf", (*builder).erf),
		unary("Atan", (*builder).atan),
		words("Pow", "Float32", 2, func(b *builder, x ...value) value { return b.pow(x[0], x[1]) }),
	}
}

// exactMaps returns the functions that do not round: on integers, and to and from
// booleans.
func exactMaps() []elementwise {
	const integers = "Int32 Uint32"
	test := func(fn, types string, f function) elementwise {
		return elementwise{fn: fn, types: types, out: unsigned8, in: []element{word, word}, f: f}
	}
	holds := func(c comparison) function {
		return func(b *builder, x ...value) value { return b.choose(c, x[0], x[1], b.bits(1), b.bits(0)) }
	}
	logic := func(fn string, arity int, f function) elementwise {
		return elementwise{fn: fn, types: "Bool", out: unsigned8, in: slices.Repeat([]element{unsigned8}, arity), f: f}
	}
	return []elementwise{
		words("Add", integers, 2, plain(opAddInt)), words("Sub", integers, 2, plain(opSubInt)), words("Mul", integers, 2, plain(opMulInt)),
		words("Max", "Int32", 2, func(b *builder, x ...value) value { return b.choose(lessInt, x[0], x[1], x[1], x[0]) }),
		words("Min", "Int32", 2, func(b *builder, x ...value) value { return b.choose(lessInt, x[0], x[1], x[0], x[1]) }),
		words("Uniform", "Uint64", 3, func(b *builder, x ...value) value { return b.uniform(x[0], x[1], x[2]) }),
		test("Equal", "Float32", holds(equal)), test("Less", "Float32", holds(less)), test("LessEqual", "Float32", holds(lessEqual)),
		test("Equal", integers, holds(equalInt)), test("Less", "Int32", holds(lessInt)),
		test("LessEqual", "Int32", func(b *builder, x ...value) value { return b.choose(lessInt, x[1], x[0], b.bits(0), b.bits(1)) }),
		logic("And", 2, plain(opAnd)), logic("Or", 2, plain(opOr)),
		logic("Not", 1, func(b *builder, x ...value) value { return b.op(opXor, x[0], b.bits(1)) }),
		{fn: "Select", types: "Float32 " + integers, in: []element{unsigned8, word, word}, f: func(b *builder, x ...value) value {
			return b.choose(equalInt, x[0], b.bits(0), x[2], x[1])
		}},
	}
}

func casts() []elementwise {
	cast := func(from string, in element, to string, out element, f function) elementwise {
		return elementwise{fn: "Cast", types: from, to: to, out: out, in: []element{in}, f: f}
	}
	same := func(_ *builder, x ...value) value { return x[0] }
	return []elementwise{
		cast("Uint8 Bool", unsigned8, "Float32", word, plain(opToFloat)),
		cast("Uint8 Bool", unsigned8, "Int32", word, same),
		cast("Int32", word, "Float32", word, plain(opToFloat)),
		cast("Float32", word, "Int32", word, plain(opToInt)),
		cast("Float32", word, "Uint8", unsigned8, func(b *builder, x ...value) value {
			return b.op(opAnd, b.op(opToInt, x[0]), b.bits(0xff))
		}),
		cast("Float32", word, "Bool", unsigned8, func(b *builder, x ...value) value {
			return b.choose(equal, x[0], b.float(0), b.bits(0), b.bits(1))
		}),
		cast("Float16", half, "Float32", word, same),
		cast("Float32", word, "Float16", half, same),
		cast("BFloat16", unsigned16, "Float32", word, ofOne((*builder).widenBFloat16)),
		cast("Float32", word, "BFloat16", unsigned16, ofOne((*builder).bfloat16)),
	}
}
