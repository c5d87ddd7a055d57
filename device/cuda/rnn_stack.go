package cuda

import (
	"math"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// rnnStack is what our candidates share: everything that does not depend on the
// step before is a product over all steps at once.
type rnnStack struct {
	rnnTask
	// saved has a place for each layer in the reserve, or for inference the same
	// place in the workspace.
	saved   []savedLayer
	size    int
	pitches [cell.LayerBuffers]int
}

type savedLayer struct{ records, states, y int }

// planRNN returns a plan around the sweeps that build makes for the padded
// task: pass 0 is the forward one, and pass 1 the backward one.
func planRNN(b *builder, task rnnTask, build func(t rnnTask, pass int) (sweep, error)) (driver.Plan, error) {
	stack := newRNNStack(task.padded())
	if stack.bytes(stack.batch*stack.recordStride()) > math.MaxUint32/2 {
		return driver.Plan{}, declined("one step of the batch takes more than 2 GiB")
	}
	var plan driver.Plan
	if task.Train {
		plan.Reserve = stack.size
	}
	for i, wrap := range []func(*builder, sweep) (*kernel, error){stack.forward, stack.backward}[:len(task.calls)] {
		sweep, err := build(stack.rnnTask, i)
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
	stack := &rnnStack{rnnTask: t, saved: make([]savedLayer, t.Layers), pitches: t.Pitches(t.Sweeps().SavedStates)}
	var room layout
	records := t.tokens() * t.directions()
	for layer := range stack.saved {
		saved := &stack.saved[layer]
		if layer > 0 && !t.Train {
			*saved = stack.saved[0]
			continue
		}
		saved.records = room.take(t.bytes(records * t.Record().Pitch))
		saved.states = room.take(ir.Float32.Size() * t.tokens() * stack.pitches[cell.SavedStates])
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

// sequence returns a window's part of a buffer that has the directions within each row.
func (st *rnnStack) sequence(buffer int, w window, p cu.Ptr, d ir.DType) streamArgs {
	row := st.pitches[buffer] * d.Size()
	return streamArgs{base: p.Add(w.origin * st.batch * row), group: int64(row / st.directions()), step: uint32(st.batch * row)}
}

// perPass returns a layer's part of an operand or result that has the rows of each pass in turn.
func (st *rnnStack) perPass(buffer int, p cu.Ptr, layer int) streamArgs {
	return streamArgs{base: st.ofLayer(p, layer, st.pitches[buffer]), group: int64(st.bytes(st.batch * st.pitches[buffer]))}
}

// zoneout returns a window's part of a layer's masks.
func (st *rnnStack) zoneout(buffer int, p cu.Ptr, layer int, w window) streamArgs {
	n := st.pitches[buffer]
	step := st.bytes(st.batch * n)
	return streamArgs{base: st.from(w, st.ofLayer(p, layer, st.steps*n), n), group: int64(st.steps * step), step: uint32(step)}
}

// setStates gives a sweep the first h and c and the places for the last. Between windows
// those lie at carries, in float32.
func (st *rnnStack) setStates(args sweepArgs, layer int, w window, first, last [2]cu.Ptr, carries cu.Ptr) {
	for i, buffers := range [2][2]int{{cell.Hidden, cell.LastHidden}, {cell.CellState, cell.LastCellState}} {
		in, out := buffers[0], buffers[1]
		args.streams[in] = st.perPass(in, first[i], layer)
		args.streams[out] = st.perPass(out, last[i], layer)
		between := streamArgs{base: carries.Add(i * ir.Float32.Size() * st.batch * st.Span()), wide: 1}
		if !w.first {
			args.streams[in] = between
		}
		if !w.last {
			args.streams[out] = between
		}
	}
}

// args returns the arguments that forward and backward sweeps share.
func (st *rnnStack) args(layer int, w window, in []cu.Ptr, home cu.Ptr) sweepArgs {
	args := sweepArgs{streams: make([]streamArgs, cell.LayerBuffers)}
	args.lengths = in[ir.RNNLengths]
	args.origin = int32(w.origin)
	args.steps = int32(w.steps)
	args.batch = int32(st.batch)
	args.streams[cell.Mask] = st.perPass(cell.Mask, in[ir.RNNRecurrentMask], layer)
	args.streams[cell.KeepHidden] = st.zoneout(cell.KeepHidden, in[ir.RNNKeepHidden], layer, w)
	args.streams[cell.KeepCell] = st.zoneout(cell.KeepCell, in[ir.RNNKeepCell], layer, w)
	args.streams[cell.Records] = st.sequence(cell.Records, w, home.Add(st.saved[layer].records), st.DType)
	args.streams[cell.SavedStates] = st.sequence(cell.SavedStates, w, home.Add(st.saved[layer].states), ir.Float32)
	first, last := st.weights(in, layer, 0), st.weights(in, layer, st.directions()-1)
	for buffer, weight := range map[int]ir.Weight{
		cell.InputBias:         ir.InputBias,
		cell.RecurrentBias:     ir.RecurrentBias,
		cell.Peepholes:         ir.Peepholes,
		cell.RecurrentWeights:  ir.RecurrentWeights,
		cell.ProjectionWeights: ir.ProjectionWeights,
	} {
		args.streams[buffer] = streamArgs{base: first[weight], group: int64(last[weight] - first[weight])}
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
func (st *rnnStack) recordAt(args sweepArgs, direction, offset int) cu.Ptr {
	return args.streams[cell.Records].base.Add(st.bytes(direction*st.Record().Pitch + offset))
}

// recordStride returns the elements from one token's record to the next's.
func (st *rnnStack) recordStride() int { return st.directions() * st.Record().Pitch }

func (st *rnnStack) forward(b *builder, sweep sweep) (*kernel, error) {
	var work layout
	if !st.Train {
		work.take(st.size)
	}
	windows := st.windows(sweep.windows, false)
	scratches := st.scratches(&work, sweep)
	carries := st.carries(&work, windows)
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
			args := st.args(layer, w, m.in, home)
			if stage%2 == 1 {
				args.scratch = m.workspace.Add(scratches[layer])
				return sweep.record(s, st.withResults(args, layer, w, m, home, m.workspace.Add(carries[layer])))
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

func (st *rnnStack) withResults(args sweepArgs, layer int, w window, m operands, home, carries cu.Ptr) sweepArgs {
	last := [2]cu.Ptr{m.out[1]}
	if st.Cell == ir.LSTM {
		last[1] = m.out[2]
	}
	st.setStates(args, layer, w, [2]cu.Ptr{m.in[ir.RNNHidden], m.in[ir.RNNCell]}, last, carries)
	y := m.out[0]
	if layer+1 < st.Layers {
		y = home.Add(st.saved[layer].y)
	}
	args.streams[cell.Output] = st.sequence(cell.Output, w, y, st.DType)
	return args
}
