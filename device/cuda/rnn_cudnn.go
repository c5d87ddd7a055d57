package cuda

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// maxDynamicBatch bounds the batches that cuDNN is asked to compile a kernel
// for. That takes seconds, and past this size the result is many times slower
// than its standard algorithm.
const maxDynamicBatch = 32

// cudnnRNNs returns a candidate for each algorithm, or one that says why cuDNN
// cannot run the task.
func (d *Device) cudnnRNNs(t rnnTask) []driver.Candidate {
	config, refusal := t.cudnnConfig()
	algorithms := []cudnn.RNNAlgorithm{cudnn.Standard}
	// The persistent algorithms err by more than float32 allows, as if their gate
	// functions were approximate.
	if refusal == nil && (t.TF32 || t.DType.IsHalf()) {
		algorithms = append(algorithms, cudnn.PersistSmallHidden, cudnn.PersistStatic)
		if t.batch <= maxDynamicBatch {
			algorithms = append(algorithms, cudnn.PersistDynamic)
		}
	}
	var candidates []driver.Candidate
	for _, algorithm := range algorithms {
		config := config
		if config.Algorithm = algorithm; algorithm == cudnn.PersistDynamic {
			config.Batch = t.batch
		}
		name := "cudnn/" + algorithm.String()
		// NVIDIA promises no repeatable results from RNNs that run on several streams.
		candidates = append(candidates, t.candidate(d, name, driver.Nondeterministic, func(b *builder) (driver.Plan, error) {
			if refusal != nil {
				return driver.Plan{}, refusal
			}
			if algorithm == cudnn.PersistStatic && !suitsPersistStatic(d.gpu) {
				return driver.Plan{}, declined("cuDNN's persist-static is known to fail on such a GPU")
			}
			return planCUDNNRNN(b, t, config)
		}))
	}
	return candidates
}

// suitsPersistStatic leaves out the cards that PyTorch keeps the algorithm from.
func suitsPersistStatic(gpu cu.GPU) bool {
	const fewestSMs = 98
	return gpu.Capability() != 75 && gpu.Capability() != 86 && gpu.SMs >= fewestSMs
}

func (t rnnTask) cudnnConfig() (cudnn.RNNConfig, error) {
	const maxElements = 1<<31 - 1
	cell, known := t.cudnnCell()
	var lacks string
	switch {
	case t.has(ir.RNNLengths):
		lacks = "would go on using the lengths that it was captured with"
	case t.steps > cudnn.MaxRNNSteps:
		lacks = "takes at most 65,535 steps"
	case t.steps*t.Passes() > 4*maxUnrolled:
		lacks = "may add nodes to the graph for each of too many steps"
	case t.tokens()*max(t.input, t.directions()*t.Cell.Gates()*t.Hidden) > maxElements:
		lacks = "counts elements in 32 bits"
	case !known:
		lacks = "has no such cell"
	case t.Direction == ir.Reverse:
		lacks = "has no layer that only reads backwards"
	case t.Masked || t.KeepHidden || t.KeepCell:
		lacks = "has no variational dropout or zoneout"
	case t.CellClip > 0:
		lacks = "does not clip the cell state that it passes on"
	case t.Projection >= t.Hidden:
		lacks = "projects only to fewer units"
	}
	if lacks != "" {
		return cudnn.RNNConfig{}, declined("cuDNN %s", lacks)
	}
	return cudnn.RNNConfig{
		Cell: cell, DType: t.DType, TF32: t.TF32, Directions: t.directions(), Layers: t.Layers,
		Input: t.input, Hidden: t.Hidden, Width: t.Width(), SkipInput: !t.has(ir.InputWeights.Operand(0)),
	}, nil
}

func (t rnnTask) cudnnCell() (cell cudnn.RNNCell, known bool) {
	type formula struct {
		cell        ir.Cell
		activations [3]ir.Activation
	}
	cell, known = map[formula]cudnn.RNNCell{
		{ir.LSTM, ir.LSTM.Activations()}:                 cudnn.LSTMCell,
		{ir.GRU, ir.GRU.Activations()}:                   cudnn.GRUCell,
		{ir.Elman, ir.Elman.Activations()}:               cudnn.TanhCell,
		{ir.Elman, [3]ir.Activation{{Kind: ir.ActReLU}}}: cudnn.ReLUCell,
	}[formula{t.Cell, t.Activations[0]}]
	return cell, known && t.Activations[t.directions()-1] == t.Activations[0] && t.Clip == 0 && !t.Peepholes && !t.CoupledGates
}

// cudnnRNN runs a task through cuDNN. The weights are copied into its weight
// space at each run; under training that follows its reserve.
type cudnnRNN struct {
	rnnTask
	call   *cudnn.RNNCall
	parts  []cudnn.WeightPart
	copier copier
	alone  bool
}

func planCUDNNRNN(b *builder, t rnnTask, config cudnn.RNNConfig) (driver.Plan, error) {
	r := &cudnnRNN{rnnTask: t, copier: b.copier(), alone: config.Algorithm == cudnn.PersistStatic || config.Algorithm == cudnn.PersistDynamic}
	err := b.withCUDNN(func(h cudnn.Handle) error {
		descriptor, err := borrow(b, b.rnns, config, func() (*cudnn.RNN, error) { return cudnn.NewRNN(h, config) })
		if err != nil {
			return err
		}
		if r.call, err = descriptor.NewCall(t.steps, t.batch, t.Train); err != nil {
			return err
		}
		b.onRelease(r.call.Destroy)
		r.parts, err = r.call.Measure(h)
		return err
	})
	if err != nil {
		return driver.Plan{}, buildFailed(err)
	}
	slices.SortFunc(r.parts, func(a, b cudnn.WeightPart) int { return cmp.Compare(a.Offset, b.Offset) })
	plan := driver.Plan{Kernels: []driver.Kernel{r.forward(), r.backward()}[:len(t.calls)]}
	if t.Train {
		plan.Reserve = driver.Aligned(r.call.ReserveBytes) + r.call.WeightBytes
	}
	return plan, nil
}

func (r *cudnnRNN) forward() *kernel {
	work := layout{driver.Aligned(r.call.WorkspaceBytes)}
	if !r.Train {
		work.take(r.call.WeightBytes)
	}
	return &kernel{workspace: work.size, alone: r.alone, record: func(s *stream, m operands) error {
		tensors, reserve := r.tensors(m.in, m.out[0], m.out[1], 0), cu.Ptr(0)
		if r.Cell == ir.LSTM {
			tensors.LastC = m.out[2]
		}
		if tensors.Weights = m.workspace.Add(driver.Aligned(r.call.WorkspaceBytes)); r.Train {
			reserve = m.out[r.reserveResult()]
			tensors.Weights = reserve.Add(driver.Aligned(r.call.ReserveBytes))
		}
		if !r.has(ir.InputBias.Operand(0)) || !r.has(ir.RecurrentBias.Operand(0)) {
			s.fail(s.zero(tensors.Weights, r.call.WeightBytes))
		}
		pack, _ := r.copies(m.in, tensors.Weights)
		s.fail(r.copier.record(s, pack))
		return buildFailed(r.call.Forward(s.cudnn(), tensors, m.workspace, reserve))
	}}
}

func (r *cudnnRNN) backward() *kernel {
	work := layout{driver.Aligned(r.call.WorkspaceBytes)}
	dWeights, unwanted := work.take(r.call.WeightBytes), 0
	if len(r.calls) > 1 && !r.calls[1].Out[ir.RNNInput].Present() {
		unwanted = work.take(r.bytes(r.tokens() * r.input))
	}
	return &kernel{workspace: work.size, alone: r.alone, record: func(s *stream, m operands) error {
		own := m.in[r.Operands():]
		tensors := r.tensors(m.in, own[ir.RNNGradOutput], 0, 0)
		d := r.tensors(m.out, own[ir.RNNGradDY], own[ir.RNNGradDHidden], own[ir.RNNGradDCell])
		tensors.Weights, d.Weights = own[ir.RNNGradReserve].Add(driver.Aligned(r.call.ReserveBytes)), m.workspace.Add(dWeights)
		d.X = cmp.Or(d.X, m.workspace.Add(unwanted))
		s.fail(s.zero(d.Weights, r.call.WeightBytes))
		if err := r.call.Backward(s.cudnn(), tensors, d, m.workspace, own[ir.RNNGradReserve]); err != nil {
			return buildFailed(err)
		}
		_, unpack := r.copies(m.out, d.Weights)
		return r.copier.record(s, unpack)
	}}
}

func (*cudnnRNN) tensors(operands []cu.Ptr, y, lastH, lastC cu.Ptr) cudnn.RNNTensors {
	return cudnn.RNNTensors{
		X: operands[ir.RNNInput], FirstH: operands[ir.RNNHidden], FirstC: operands[ir.RNNCell], Y: y, LastH: lastH, LastC: lastC,
	}
}

// copies returns the copies from the weights into a weight space, and back.
// Gates that are neighbours in both go together.
func (r *cudnnRNN) copies(weights []cu.Ptr, space cu.Ptr) (pack, unpack []copyArgs) {
	for i := 0; i < len(r.parts); {
		part := r.parts[i]
		operand := part.Weight.Operand(part.Pass)
		whole := r.operandBox(operand)
		gate := lines(whole.rows, whole.parts*whole.columns)
		next, run := part, lines(0, gate.columns)
		for ; i < len(r.parts) && r.parts[i] == next; i++ {
			next.Gate, next.Offset = next.Gate+1, next.Offset+r.bytes(gate.size())
			run.blocks += gate.blocks
		}
		if weights[operand] != 0 {
			ours, theirs := weights[operand].Add(r.bytes(part.Gate*gate.size())), space.Add(part.Offset)
			pack = append(pack, newCopy(r.DType, theirs, run, ours, run))
			unpack = append(unpack, newCopy(r.DType, ours, run, theirs, run))
		}
	}
	return pack, unpack
}
