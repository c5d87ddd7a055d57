package pass_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/grad"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/reference"
)

// outsideLoops counts the nodes of a cell's training step that match and lie in no loop.
func outsideLoops(c cells.Cell, options pass.Options, matches func(n *ir.Node) bool) (count int) {
	model := c.Scanned(cells.Size{Steps: 12, Batch: 3, Input: 5, Hidden: 16}, 1)
	for _, n := range ir.Sorted(pass.Optimize(model.Roots, options)...) {
		if matches(n) {
			count++
		}
	}
	return count
}

func known(name string) cells.Cell {
	return cells.Known[slices.IndexFunc(cells.Known, func(c cells.Cell) bool { return c.Name == name })]
}

func TestOnCoresAGateIsComputedOnlyInItsLoop(t *testing.T) {
	isSigmoid := func(n *ir.Node) bool { return n.Op == ir.Op(ir.Map{Fn: ir.Sigmoid}) }
	assert.Positive(t, outsideLoops(known("sru"), pass.Options{}, isSigmoid))
	assert.Zero(t, outsideLoops(known("sru"), pass.Options{OnCores: true}, isSigmoid))
}

func TestOnCoresAnExpandedStateIsStoredOnceEachWay(t *testing.T) {
	size := cells.Size{Steps: 12, Batch: 3, Input: 5, Hidden: 64}
	var stored []int
	for _, n := range ir.Sorted(pass.Optimize(known("mamba").Scanned(size, 1).Roots, pass.Options{OnCores: true})...) {
		if _, isLoop := n.Op.(ir.FusedScan); isLoop {
			isSmall := func(v *ir.Value) bool { return v.Shape.Size() < size.Steps*n.In[0].Shape.Size() }
			stored = append(stored, len(slices.DeleteFunc(slices.Clone(n.Out), isSmall)))
		}
	}
	assert.Equal(t, []int{1, 1}, stored)
}

func TestAScanInChunksMultipliesItsInputOnce(t *testing.T) {
	defer func(bytes int) { grad.ChunkBytes = bytes }(grad.ChunkBytes)
	grad.ChunkBytes = 1
	const modes = 8
	selective := cells.Cell{Build: func(m *cells.Model) (cells.Step, []*ir.Value) {
		paces, writers, readers := m.Noise(1, m.Hidden, m.Input), m.Noise(1, modes, m.Input), m.Noise(1, modes, m.Input)
		return func(states []*ir.Value, x *ir.Value) ([]*ir.Value, *ir.Value) {
			by := func(weights *ir.Value, axis int) *ir.Value {
				return compose.Unsqueeze(compose.Linear(x, weights, nil), axis)
			}
			h := ir.Mul.Of(ir.Sigmoid.Of(by(paces, 2)), ir.Add.Of(states[0], by(writers, 1)))
			return []*ir.Value{h}, ir.Add.Over(ir.Mul.Of(h, by(readers, 1)), 2)
		}, []*ir.Value{m.State(m.Hidden, modes)}
	}}
	weighsInput := func(n *ir.Node) bool {
		op, ok := n.Op.(ir.MatMul)
		return ok && op.TransB
	}
	assert.Equal(t, 1, outsideLoops(selective, pass.Options{}, weighsInput))
}

func TestOnCoresTheGatesShareTheProductsOfTheirGradients(t *testing.T) {
	isProduct := func(n *ir.Node) bool { return n.Op.Name() == "MatMul" }
	const forward, byWeights, byInput = 1, 1, 1
	assert.Equal(t, forward+byWeights+byInput, outsideLoops(known("min-gru"), pass.Options{OnCores: true}, isProduct))
}

// A queue's device gets other forms of a cell than a CPU, which the engine's tests do not meet.
func TestCellsForAQueueMatchTheirStepsWrittenOut(t *testing.T) {
	size := cells.Size{Steps: 3, Batch: 2, Input: 4, Hidden: 4, Reverse: true}
	some := []cells.Cell{known("delta-rule"), known("linear-attention"), known("token-shift"), cells.Ordered}
	for _, c := range slices.Concat(some, cells.Convolving) {
		t.Run(c.Name, func(t *testing.T) {
			plain := c.Unrolled(size, 1)
			want, err := reference.Graph(plain.Roots, reference.Inputs(plain.Inputs...))
			require.NoError(t, err)
			m := c.ScannedIn(ir.Float64, size, 1)
			got, err := reference.Graph(pass.Optimize(m.Roots, pass.Options{}), reference.Inputs(m.Inputs...))
			require.NoError(t, err)
			for i := range want {
				assert.InDeltaSlice(t, want[i].Floats(), got[i].Floats(), 1e-9, "root %d", i)
			}
		})
	}
}

func TestATokenShiftLeavesNoProductInItsLoops(t *testing.T) {
	withProducts := func(wanted bool) func(*ir.Node) bool {
		return func(n *ir.Node) bool {
			op, ok := n.Op.(ir.FusedScan)
			return ok && len(op.Step.Products()) > 0 == wanted
		}
	}
	assert.Zero(t, outsideLoops(known("token-shift"), pass.Options{}, withProducts(true)))
	assert.Equal(t, 2, outsideLoops(known("token-shift"), pass.Options{}, withProducts(false)))
}

func TestHeadsAreRowsThoughAnEinsumMergesThem(t *testing.T) {
	const batch, heads = 3, 2
	hasHeads := func(n *ir.Node) bool {
		op, ok := n.Op.(ir.FusedScan)
		return ok && len(op.Rows) > 1 && op.Rows[:2].Equal(ir.Shape{batch, heads})
	}
	assert.Equal(t, 2, outsideLoops(known("linear-attention"), pass.Options{}, hasHeads))
}

func TestTheRowsShareAnOutputThatMeetsNoState(t *testing.T) {
	row, rows := ir.TypeOf(ir.Float32, 6, 4), ir.TypeOf(ir.Float32, 5, 6, 4)
	step := ir.Trace([]ir.Type{row, row, row}, func(in []*ir.Value) []*ir.Value {
		return []*ir.Value{ir.Add.Of(in[0], in[1]), ir.Tanh.Of(in[2])}
	})
	scan := ir.Scan{Body: step, Carried: 1, Sliced: 2, Steps: 5, Trimmed: true}
	results := pass.Optimize(ir.Apply(scan, ir.Placeholders([]ir.Type{row, rows, rows})...), pass.Options{})
	fused, ok := results[1].Node.Op.(ir.FusedScan)
	require.True(t, ok)
	assert.Equal(t, []int{4, 1}, fused.Ports[len(fused.Ports)-1].Rows)
}
