package cpu

import (
	"maps"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func benchCases(b *testing.B, cases []conformance.Case) {
	d, err := Open(runtime.GOMAXPROCS(0))
	require.NoError(b, err)
	defer d.Close()
	for _, c := range cases {
		conformance.Bench(b, d, c)
	}
}

func BenchmarkRNN(b *testing.B)   { benchCases(b, rnnBenchCases()) }
func BenchmarkFused(b *testing.B) { benchCases(b, fusedBenchCases()) }

func rnnBenchCases() []conformance.Case {
	stack := func(name string, cell ir.Cell, direction ir.Direction, layers, hidden, steps, batch, input int, train bool) conformance.Case {
		return conformance.RNN{
			Recurrence: ir.Recurrence{Cell: cell, Direction: direction, Layers: layers, Hidden: hidden}, DType: ir.Float32,
			Steps: steps, Batch: batch, Input: input, Biases: 2, Train: train, StableWeights: !train,
		}.Case().Named("%s", name)
	}
	return []conformance.Case{
		stack("char-lstm", ir.LSTM, ir.Forward, 2, 256, 128, 64, 128, true),
		stack("word-lstm", ir.LSTM, ir.Forward, 2, 650, 35, 20, 650, true),
		stack("bilstm", ir.LSTM, ir.Bidirectional, 1, 512, 100, 32, 1024, true),
		stack("gru-infer", ir.GRU, ir.Forward, 2, 256, 100, 1, 64, false),
		int8Case(conformance.RNN{
			Recurrence: ir.Recurrence{Cell: ir.GRU, Layers: 2, Hidden: 256}, Steps: 100, Batch: 1, Input: 64, Biases: 2, StableWeights: true,
		}).Named("gru-infer-int8"),
		stack("lstm-infer", ir.LSTM, ir.Forward, 2, 256, 128, 64, 128, false),
		stack("one-step", ir.LSTM, ir.Forward, 1, 128, 1, 1, 128, false),
		stack("tiny", ir.GRU, ir.Bidirectional, 1, 4, 33, 1, 8, false),
		stack("small", ir.LSTM, ir.Bidirectional, 2, 48, 80, 1, 288, false),
		stack("reset-before", ir.GRUResetBefore, ir.Forward, 1, 128, 100, 1, 64, false),
	}
}

func fusedBenchCases() []conformance.Case {
	const f32 = ir.Float32
	loop := func(name string, write func(l *conformance.Loop), shape ...int) conformance.Case {
		l := conformance.NewLoop(shape...)
		write(l)
		return l.Case().Named("%s", name)
	}
	unary := func(fn ir.Fn) func(*conformance.Loop) {
		return func(l *conformance.Loop) { l.Store(l.Apply(fn, l.Input(f32))) }
	}
	sum := func(axis int) func(*conformance.Loop) {
		return func(l *conformance.Loop) { l.Reduce(ir.Add, f32, l.Input(f32), axis) }
	}
	transpose := func(rows, cols int) func(*conformance.Loop) {
		return func(l *conformance.Loop) {
			a := l.Operand(f32, cols, rows)
			a.Strides = []int{1, rows}
			l.Store(l.Load(a))
		}
	}
	return []conformance.Case{
		loop("tiny", unary(ir.ReLU), 16), loop("relu", unary(ir.ReLU), 1<<14),
		loop("exp", unary(ir.Exp), 1<<14), loop("tanh", unary(ir.Tanh), 1<<14), loop("erf", unary(ir.Erf), 1<<14),
		loop("add", func(l *conformance.Loop) { l.Store(l.Apply(ir.Add, l.Input(f32), l.Input(f32))) }, 1<<24),
		inPlace(loop("adam", adam, 1<<20), 0, 2, 3), inPlace(loop("adam-large", adam, 1<<24), 0, 2, 3),
		inPlace(loop("sgd", func(l *conformance.Loop) {
			l.Store(l.Apply(ir.Sub, l.Input(f32), l.Apply(ir.Mul, l.Input(f32), l.Const(f32, 0.01))))
		}, 1<<24), 0),
		loop("scale-channels", func(l *conformance.Loop) {
			scaled := l.Apply(ir.Mul, l.Input(f32), l.Load(l.Operand(f32, 24)))
			l.Store(l.Apply(ir.ReLU, l.Apply(ir.Add, scaled, l.Load(l.Operand(f32, 24)))))
		}, 1<<13, 24),
		loop("relu-grad", func(l *conformance.Loop) {
			zero := l.Const(f32, 0)
			l.Store(l.Apply(ir.Select, l.Apply(ir.Less, zero, l.Input(f32)), l.Input(f32), zero))
		}, 1<<21),
		loop("dropout", func(l *conformance.Loop) {
			u := l.Apply(ir.Uniform, l.Load(l.Operand(ir.Uint64, 1)), l.Index(ir.Uint32, 0, 1))
			l.Store(l.Apply(ir.Select, l.Apply(ir.Less, u, l.Const(f32, 0.5)), l.Input(f32), l.Const(f32, 0)))
		}, 1<<19),
		loop("sum-rows", sum(1), 1<<13, 96), loop("sum-columns", sum(0), 1<<15, 32), loop("sum-wide", sum(0), 700, 10000),
		loop("transpose", transpose(1024, 1024), 1024, 1024), loop("to-channels-last", transpose(76800, 3), 76800, 3),
		conformance.Of(ir.CrossEntropy{}, ir.TypeOf(f32, 700, 10000), ir.TypeOf(ir.Int32, 700)).Named("cross-entropy"),
	}
}

func inPlace(c conformance.Case, operands ...int) conformance.Case {
	c.InPlace = maps.Collect(slices.All(operands))
	return c
}

func adam(l *conformance.Loop) {
	const f32 = ir.Float32
	blend := func(old, next int, decay float64) int {
		return l.Apply(ir.Add, l.Apply(ir.Mul, old, l.Const(f32, decay)), l.Apply(ir.Mul, next, l.Const(f32, 1-decay)))
	}
	p, g := l.Input(f32), l.Input(f32)
	m, v := blend(l.Input(f32), g, 0.9), blend(l.Input(f32), l.Apply(ir.Mul, g, g), 0.999)
	step := l.Apply(ir.Div, l.Apply(ir.Mul, m, l.Const(f32, 1e-3)), l.Apply(ir.Add, l.Apply(ir.Sqrt, l.Apply(ir.Abs, v)), l.Const(f32, 1e-8)))
	l.Store(l.Apply(ir.Sub, p, step))
	l.Store(m)
	l.Store(v)
}
