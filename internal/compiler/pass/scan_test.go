package pass_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/grad"
	"github.com/volute-ml/volute/internal/testing/cells"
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
