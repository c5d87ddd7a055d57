package cuda

import (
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
	carryIn, carryOut                    cu.Ptr
	origin, steps, batch, settled        int32
}

// sweep runs all steps of one layer, forward or backward, between the large
// products.
type sweep struct {
	scratch int
	alone   bool
	windows int // that the sequence is cut into; zero counts as one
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

// args returns the arguments that forward and backward sweeps share.
func (st *rnnStack) args(layer int, w window, in []cu.Ptr, home, carries cu.Ptr) layerArgs {
	args := layerArgs{
		lengths:    in[ir.RNNLengths],
		mask:       st.ofLayer(in[ir.RNNRecurrentMask], layer, st.Width()),
		keepHidden: st.from(w, st.ofLayer(in[ir.RNNKeepHidden], layer, st.steps*st.Width()), st.Width()),
		keepCell:   st.from(w, st.ofLayer(in[ir.RNNKeepCell], layer, st.steps*st.Hidden), st.Hidden),
		records:    st.from(w, home.Add(st.saved[layer].records), st.recordStride()),
		states:     home.Add(st.saved[layer].states + 4*w.origin*st.batch*st.Hidden),
		origin:     int32(w.origin), steps: int32(w.steps), batch: int32(st.batch),
	}
	if !w.first {
		args.carryIn = carries
	}
	if !w.last {
		args.carryOut = carries
	}
	for d := range st.directions() {
		w := st.weights(in, layer, d)
		args.pass[d] = passArgs{
			recurrent: w[ir.RecurrentWeights], inputBias: w[ir.InputBias], recurrentBias: w[ir.RecurrentBias],
			peepholes: w[ir.Peepholes], projection: w[ir.ProjectionWeights],
		}
	}
	// A sweep lets the kernels behind it start only once those ahead have ended,
	// so all but the first may read their weights early.
	if leading := !w.backward && layer == 0 || w.backward && layer+1 == st.Layers; !leading || !w.first {
		args.settled = 1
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

func (st *rnnStack) forward(b *builder, sweep sweep) (*kernel, error) {
	var work layout
	if !st.Train {
		work.take(st.size)
	}
	windows := st.windows(sweep.windows, false)
	scratch, carries := work.take(sweep.scratch), st.carries(&work, windows)
	inputs, err := st.perLayer(b, &work, st.directions(), windows, func(tokens, input int) cublas.Problem {
		return cublas.Problem{M: tokens, N: st.Cell.Gates() * st.Hidden, K: input, TransB: true, LDC: st.recordStride()}
	})
	return &kernel{workspace: work.size, alone: sweep.alone, record: func(s *stream, m operands) error {
		home := m.workspace
		if st.Train {
			home = m.out[st.reserveResult()]
		}
		_, err := wavefront(s, 2*st.Layers, len(windows), func(stage, i int) error {
			layer, w := stage/2, windows[i]
			args := st.args(layer, w, m.in, home, m.workspace.Add(carries[layer]))
			if stage%2 == 1 {
				args.scratch = m.workspace.Add(scratch)
				return sweep.record(s, st.withResults(args, layer, w, m, home))
			}
			var directions []func() error
			for d := range st.directions() {
				directions = append(directions, inputs[layer][i].branch(s, d, m.workspace, cublas.Operands{
					A: st.from(w, st.inputAt(layer, m.in, home), st.inputOf(layer)),
					B: st.weights(m.in, layer, d)[ir.InputWeights], Out: st.recordAt(args, d, 0),
				}))
			}
			return s.parallel(directions...)
		})
		return err
	}}, err
}

func (st *rnnStack) withResults(args layerArgs, layer int, w window, m operands, home cu.Ptr) layerArgs {
	args.hiddenIn, args.hiddenOut = st.ofLayer(m.in[ir.RNNHidden], layer, st.Width()), st.ofLayer(m.out[1], layer, st.Width())
	if st.Cell == ir.LSTM {
		args.cellIn, args.cellOut = st.ofLayer(m.in[ir.RNNCell], layer, st.Hidden), st.ofLayer(m.out[2], layer, st.Hidden)
	}
	if args.y = m.out[0]; layer+1 < st.Layers {
		args.y = home.Add(st.saved[layer].y)
	}
	args.y = st.from(w, args.y, st.inputOf(1))
	return args
}
