package cuda

import (
	"cmp"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// passArgs mirrors Pass in layer.cuh.
type passArgs struct {
	recurrent, inputBias, recurrentBias, peepholes, projection cu.Ptr
	dInputBias, dRecurrentBias, dPeepholes                     cu.Ptr
}

// layerArgs mirrors Layer in layer.cuh.
type layerArgs struct {
	pass                                 [2]passArgs
	lengths, mask, keepHidden, keepCell  cu.Ptr
	hiddenIn, cellIn, hiddenOut, cellOut cu.Ptr
	y, records, states, sums, scratch    cu.Ptr
	steps, batch                         int32
}

// sweep runs all steps of one layer, forward or backward, between the large
// products.
type sweep struct {
	scratch int
	alone   bool
	record  func(s *stream, args layerArgs) error
}

// rnnStack is what our candidates share: everything that does not depend on the
// step before is a product over all steps at once.
type rnnStack struct {
	rnnTask
	// saved has a place for each layer in the reserve, or for inference the same
	// place in the workspace.
	saved []savedLayer
	size  int
}

type savedLayer struct{ records, states, y int }

// planRNN returns a plan around the sweeps that build makes for the padded
// task: forward and, if backward is set, backward.
func planRNN(b *builder, task rnnTask, build func(t rnnTask, backward bool) (sweep, error)) (driver.Plan, error) {
	stack := newRNNStack(task.padded())
	var plan driver.Plan
	if task.Train {
		plan.Reserve = stack.size
	}
	for i, wrap := range []func(*builder, sweep) (*kernel, error){stack.forward, stack.backward}[:len(task.calls)] {
		sweep, err := build(stack.rnnTask, i == 1)
		if err != nil {
			return driver.Plan{}, err
		}
		k, err := wrap(b, sweep)
		if err != nil {
			return driver.Plan{}, err
		}
		plan.Kernels = append(plan.Kernels, k)
	}
	return padRNN(b, task, plan), nil
}

func newRNNStack(t rnnTask) *rnnStack {
	stack := &rnnStack{rnnTask: t, saved: make([]savedLayer, t.Layers)}
	var room layout
	records := t.tokens() * t.directions()
	for layer := range stack.saved {
		saved := &stack.saved[layer]
		if layer > 0 && !t.Train {
			*saved = stack.saved[0]
			continue
		}
		saved.records = room.take(t.bytes(records * t.Record().Pitch))
		if t.SavesState() {
			saved.states = room.take(4 * records * t.Hidden)
		}
		if layer+1 < t.Layers {
			saved.y = room.take(t.bytes(records * t.Width()))
		}
	}
	stack.size = room.size
	return stack
}

// ofLayer returns a layer's part of a tensor that has n elements for each row
// of each pass.
func (st *rnnStack) ofLayer(p cu.Ptr, layer, n int) cu.Ptr {
	if p == 0 {
		return 0
	}
	return p.Add(st.bytes(layer * st.directions() * st.batch * n))
}

// args returns the arguments that a layer's forward and backward sweeps share.
func (st *rnnStack) args(layer int, in []cu.Ptr, home cu.Ptr) layerArgs {
	args := layerArgs{
		lengths:    in[ir.RNNLengths],
		mask:       st.ofLayer(in[ir.RNNRecurrentMask], layer, st.Width()),
		keepHidden: st.ofLayer(in[ir.RNNKeepHidden], layer, st.steps*st.Width()),
		keepCell:   st.ofLayer(in[ir.RNNKeepCell], layer, st.steps*st.Hidden),
		records:    home.Add(st.saved[layer].records), states: home.Add(st.saved[layer].states),
		steps: int32(st.steps), batch: int32(st.batch),
	}
	for d := range st.directions() {
		w := st.weights(in, layer, d)
		args.pass[d] = passArgs{
			recurrent: w[ir.RecurrentWeights], inputBias: w[ir.InputBias], recurrentBias: w[ir.RecurrentBias],
			peepholes: w[ir.Peepholes], projection: w[ir.ProjectionWeights],
		}
	}
	return args
}

// weights returns a pass's part of the operands, or of their gradients.
func (st *rnnStack) weights(operands []cu.Ptr, layer, direction int) []cu.Ptr {
	return operands[ir.Weight(0).Operand(layer*st.directions()+direction):][:ir.WeightsPerPass]
}

// inputAt returns what a layer reads.
func (st *rnnStack) inputAt(layer int, in []cu.Ptr, home cu.Ptr) cu.Ptr {
	if layer == 0 {
		return in[ir.RNNInput]
	}
	return home.Add(st.saved[layer-1].y)
}

// recordAt returns a place in a direction's first record.
func (st *rnnStack) recordAt(args layerArgs, direction, offset int) cu.Ptr {
	return args.records.Add(st.bytes(direction*st.Record().Pitch + offset))
}

// recordStride returns the elements from one token's record to the next's.
func (st *rnnStack) recordStride() int { return st.directions() * st.Record().Pitch }

// product is a matrix product with a workspace for each direction.
type product struct {
	algorithm cublas.Algorithm
	workspace int // the offset of the first
}

// product plans a problem in the task's arithmetic.
func (t rnnTask) product(b *builder, work *layout, p cublas.Problem) (product, error) {
	p.In, p.Out, p.TF32, p.Alignment = t.DType, cmp.Or(p.Out, t.DType), t.TF32, 16
	algorithm, err := b.gemm(p, 0)
	return product{algorithm, work.take(t.directions() * aligned(algorithm.Workspace))}, err
}

// branch returns a function that records the product.
func (p product) branch(s *stream, direction int, workspace cu.Ptr, m cublas.Operands) func() error {
	m.Workspace = workspace.Add(p.workspace + direction*aligned(p.algorithm.Workspace))
	return func() error { return s.gemm(p.algorithm, m) }
}

// perLayer plans a product that depends on the width of a layer's input. Layers
// that run in turn share its workspace.
func (st *rnnStack) perLayer(b *builder, work *layout, problem func(input int) cublas.Problem) ([]product, error) {
	products, start := make([]product, st.Layers), *work
	for layer := range products {
		room := start
		var err error
		if products[layer], err = st.product(b, &room, problem(st.inputOf(layer))); err != nil {
			return nil, err
		}
		work.size = max(work.size, room.size)
	}
	return products, nil
}

func (st *rnnStack) forward(b *builder, sweep sweep) (*kernel, error) {
	var work layout
	if !st.Train {
		work.take(st.size)
	}
	scratch := work.take(sweep.scratch)
	inputs, err := st.perLayer(b, &work, func(input int) cublas.Problem {
		return cublas.Problem{M: st.tokens(), N: st.Cell.Gates() * st.Hidden, K: input, TransB: true, LDC: st.recordStride()}
	})
	return &kernel{workspace: work.size, alone: sweep.alone, record: func(s *stream, m operands) error {
		home := m.workspace
		if st.Train {
			home = m.out[st.reserveResult()]
		}
		for layer := range st.Layers {
			args := st.forwardArgs(layer, m, home)
			args.scratch = m.workspace.Add(scratch)
			var branches []func() error
			for d := range st.directions() {
				branches = append(branches, inputs[layer].branch(s, d, m.workspace, cublas.Operands{
					A: st.inputAt(layer, m.in, home), B: st.weights(m.in, layer, d)[ir.InputWeights], Out: st.recordAt(args, d, 0),
				}))
			}
			if err := s.parallel(branches...); err != nil {
				return err
			}
			if err := sweep.record(s, args); err != nil {
				return err
			}
		}
		return nil
	}}, err
}

func (st *rnnStack) forwardArgs(layer int, m operands, home cu.Ptr) layerArgs {
	args := st.args(layer, m.in, home)
	args.hiddenIn, args.hiddenOut = st.ofLayer(m.in[ir.RNNHidden], layer, st.Width()), st.ofLayer(m.out[1], layer, st.Width())
	if st.Cell == ir.LSTM {
		args.cellIn, args.cellOut = st.ofLayer(m.in[ir.RNNCell], layer, st.Hidden), st.ofLayer(m.out[2], layer, st.Hidden)
	}
	if args.y = m.out[0]; layer+1 < st.Layers {
		args.y = home.Add(st.saved[layer].y)
	}
	return args
}
