package fusion

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// What the generated code computes is tested in the packages cuda and opencl.

func compile(l *conformance.Loop, maxArguments int) Program {
	call := l.Case().Task[0]
	return Compile(call.Op.(ir.Fused), call.In, Target{SMs: 132, MaxArguments: maxArguments})
}

// scaling adds a bias to rows and divides by their number.
func scaling(rows, columns int) Launch {
	l := conformance.NewLoop(rows, columns)
	sum := l.Apply(ir.Add, l.Input(ir.Float16), l.Load(l.Operand(ir.Float32, columns)))
	l.StoreAs(ir.Float16, l.Apply(ir.Div, sum, l.Const(ir.Float32, float64(rows))))
	return compile(l, 4096).Stages[0][0]
}

func TestShapesShareCode(t *testing.T) {
	want := scaling(1000, 64).Source
	for _, shape := range [][2]int{{1001, 64}, {77, 520}, {1 << 20, 8}} {
		assert.Equal(t, want, scaling(shape[0], shape[1]).Source, shape)
	}
}

func TestEachAddressIsPassedOnce(t *testing.T) {
	addresses := []uint64{0xa1 << 48, 0xa2 << 48, 0xa3 << 48}
	argument := scaling(1000, 64).Argument(addresses)
	for _, address := range addresses {
		assert.Equal(t, 1, bytes.Count(argument, binary.LittleEndian.AppendUint64(nil, address)))
	}
}

func TestVectorsAndIndicesFitTheShape(t *testing.T) {
	assert.Contains(t, scaling(1000, 64).Source, "typedef i32 I;\nconstexpr int V = 8;")
	assert.Contains(t, scaling(1000, 650).Source, "V = 2;")
	assert.Contains(t, scaling(1<<25, 65).Source, "typedef i64 I;\nconstexpr int V = 1;")
}

func TestManyLoopsShareALaunchWithinItsLimit(t *testing.T) {
	l := new(conformance.Loop)
	for i := range 300 {
		l.Next(10 + i)
		l.Store(l.Apply(ir.Neg, l.Input(ir.Float32)))
	}
	require.Len(t, compile(l, 32764).Stages[0], 1)

	blocks, launches := 0, compile(l, 4096).Stages[0]
	for _, launch := range launches {
		assert.LessOrEqual(t, len(launch.Argument(make([]uint64, 601))), 4096)
		blocks += launch.Blocks
	}
	assert.Len(t, launches, 3)
	assert.Equal(t, compile(l, 32764).Stages[0][0].Blocks, blocks)
}

func TestOnlyLongReductionsTakeASecondStage(t *testing.T) {
	sum := func(rows int) Program {
		l := conformance.NewLoop(rows, 64)
		l.Reduce(ir.Add, ir.Float32, l.Input(ir.Float16), 0)
		return compile(l, 4096)
	}
	assert.Len(t, sum(128).Stages, 1)
	assert.Zero(t, sum(128).Workspace)

	long := sum(200_000)
	require.Len(t, long.Stages, 2)
	assert.GreaterOrEqual(t, long.Stages[0][0].Blocks, 132)
	assert.Equal(t, long.Stages[0][0].Blocks*64*4, long.Workspace)
}

// The sum of all differences of pairs reads little memory, but has 2^40 terms.
func TestNoBlockHasMoreWorkThanTheLimit(t *testing.T) {
	const n, limit = 1 << 20, 1 << 24
	l := conformance.NewLoop(n, n)
	rows, columns := l.Load(l.Operand(ir.Float32, n, 1)), l.Load(l.Operand(ir.Float32, n))
	l.Reduce(ir.Add, ir.Float32, l.Apply(ir.Sub, rows, columns), 0, 1)
	call := l.Case().Task[0]
	limits := Limits{Threads: 256, Shared: 32 << 10, Buffers: 100, Work: limit}
	total := 0
	for _, stage := range Compile(call.Op.(ir.Fused), call.In, Target{SMs: 24, MaxArguments: 4096, OpenCL: &limits}).Stages {
		for _, share := range stage[0].Shares {
			assert.LessOrEqual(t, share.Work, limit)
			total += share.Blocks * share.Work
		}
	}
	assert.GreaterOrEqual(t, total, 3*n*n, "each term has two loads and a difference")
}
