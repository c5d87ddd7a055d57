package cuda

import (
	"errors"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cublas"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// rnnGradient is a stack's backward kernel. The sweeps and the inputs' gradients
// form one chain. The weights' gradients form another beside it, on the
// multiprocessors that the sweeps leave free.
type rnnGradient struct {
	*rnnStack
	sweep   sweep
	vectors function
	windows []window
	// The gradients of each layer's input and input weights, and of the factors.
	dInputs            [][]product
	dWeights, dFactors []cublas.Algorithm
	// Places in the workspace.
	between                int
	scratch, sums, carries []int
	side, sideBytes        int // what the weights' products share
}

func (st *rnnStack) backward(b *builder, sweep sweep) (*kernel, error) {
	var work layout
	g := &rnnGradient{rnnStack: st, sweep: sweep, scratch: st.scratches(&work, sweep)}
	g.windows = st.windows(sweep.windows, true)
	g.carries = st.carries(&work, g.windows)
	g.vectors = b.vectorGradients(st.rnnTask)
	if st.Layers > 1 {
		g.between = work.take(st.bytes(st.tokens() * st.inputOf(1)))
	}
	for range st.Layers {
		g.sums = append(g.sums, work.take(4*st.directions()*st.batch*st.Sums()*st.Hidden))
	}
	err := g.planProducts(b, &work)
	return &kernel{workspace: work.size, alone: sweep.alone, record: g.record}, err
}

func (b *builder) vectorGradients(t rnnTask) function {
	return b.function(source{"vector_gradients", rnnText("numbers.cuh", "vectors.cu"), t.VectorDefines()})
}

func (g *rnnGradient) planProducts(b *builder, work *layout) (err error) {
	gates, stride := g.Cell.Gates()*g.Hidden, g.recordStride()
	g.dInputs, err = g.perLayer(b, work, 1, g.windows, func(tokens, input int) cublas.Problem {
		return cublas.Problem{M: tokens, N: input, K: gates, LDA: stride}
	})
	errs, widest, factors := []error{err}, 0, 0
	for layer := range g.Layers {
		a, err := g.algorithm(b, cublas.Problem{M: gates, N: g.inputOf(layer), K: g.tokens(), TransA: true, LDA: stride})
		g.dWeights, errs, widest = append(g.dWeights, a), append(errs, err), max(widest, driver.Aligned(a.Workspace))
	}
	for _, o := range g.Outers() {
		a, err := g.algorithm(b, cublas.Problem{M: o.Gates * o.Rows, N: o.Columns, K: g.tokens(), TransA: true, LDA: stride, LDB: stride})
		g.dFactors, errs, factors = append(g.dFactors, a), append(errs, err), factors+driver.Aligned(a.Workspace)
	}
	// A large workspace is for splitting a sum until it fills the GPU, so such products may take turns.
	g.sideBytes = min(g.directions()*(widest+factors), cublas.MaxWorkspace)
	g.side = work.take(g.sideBytes)
	return errors.Join(errs...)
}

func (g *rnnGradient) record(s *stream, m operands) error {
	ends, err := wavefront(s, 2*g.Layers, len(g.windows), func(stage, i int) error {
		layer := g.Layers - 1 - stage/2
		args := g.backwardArgs(layer, g.windows[i], m)
		if stage%2 == 0 {
			return g.sweep.record(s, args)
		}
		return g.recordInput(s, layer, i, m, args)
	})
	var side mark
	for stage := 0; err == nil && stage < len(ends); stage += 2 {
		// An input's gradient that another sweep waits for gets the whole GPU.
		layer := g.Layers - 1 - stage/2
		s.after(ends[stage+min(layer, 1)], side)
		err = g.recordWeights(s, layer, m)
		side = s.mark()
	}
	s.after(append(ends, side)...)
	return err
}

func (g *rnnGradient) reserve(m operands) cu.Ptr { return m.in[g.gradOperand(ir.RNNGradReserve)] }

func (g *rnnGradient) backwardArgs(layer int, w window, m operands) sweepArgs {
	args := g.args(layer, w, m.in, g.reserve(m))
	args.scratch = m.workspace.Add(g.scratch[layer])
	first := [2]cu.Ptr{m.in[g.gradOperand(ir.RNNGradDHidden)], m.in[g.gradOperand(ir.RNNGradDCell)]}
	g.setStates(args, layer, w, first, [2]cu.Ptr{m.out[ir.RNNHidden], m.out[ir.RNNCell]}, m.workspace.Add(g.carries[layer]))

	sums := streamArgs{base: m.workspace.Add(g.sums[layer]), group: int64(ir.Float32.Size() * g.batch * g.pitches[cell.Sums])}
	args.streams[cell.LastSums] = sums
	if !w.first {
		args.streams[cell.Sums] = sums
	}
	dy := m.in[g.gradOperand(ir.RNNGradDY)]
	if layer+1 < g.Layers {
		dy = m.workspace.Add(g.between)
	}
	args.streams[cell.Output] = g.sequence(cell.Output, w, dy, g.DType)
	return args
}

// vectorArgs mirrors Vectors in vectors.cu.
type vectorArgs struct {
	inputBias, recurrentBias, peepholes [2]cu.Ptr
	sums                                cu.Ptr
	batch                               int64
}

// recordInput sums the directions' gradients of a layer's input.
func (g *rnnGradient) recordInput(s *stream, layer, window int, m operands, args sweepArgs) error {
	product := cublas.Operands{Out: m.out[ir.RNNInput]}
	if layer > 0 {
		product.Out = m.workspace.Add(g.between)
	}
	product.Out = g.from(g.windows[window], product.Out, g.inputOf(layer))
	for d := 0; d < g.directions() && product.Out != 0; d++ {
		product.A, product.B = g.recordAt(args, d, 0), g.weights(m.in, layer, d)[ir.InputWeights]
		if err := g.dInputs[layer][window].branch(s, 0, m.workspace, product)(); err != nil {
			return err
		}
		product.Addend = product.Out
	}
	return nil
}

func (g *rnnGradient) recordWeights(s *stream, layer int, m operands) error {
	args := g.backwardArgs(layer, window{}, m)
	sums := vectorArgs{sums: m.workspace.Add(g.sums[layer]), batch: int64(g.batch)}
	var products []multiplication
	for d := range g.directions() {
		dw := g.weights(m.out, layer, d)
		sums.inputBias[d] = dw[ir.InputBias]
		sums.recurrentBias[d] = dw[ir.RecurrentBias]
		sums.peepholes[d] = dw[ir.Peepholes]
		if dw[ir.InputWeights] != 0 {
			products = append(products, multiplication{g.dWeights[layer], cublas.Operands{
				A: g.recordAt(args, d, 0), B: g.inputAt(layer, m.in, g.reserve(m)), Out: dw[ir.InputWeights],
			}})
		}
		for i, o := range g.Outers() {
			products = append(products, multiplication{g.dFactors[i], cublas.Operands{
				A: g.recordAt(args, d, o.Gradient), B: g.recordAt(args, d, o.Operand), Out: dw[o.Weight].Add(g.bytes(o.Offset())),
			}})
		}
	}
	vectors := cu.Launch{Grid: cu.Dim{X: intmath.CeilDiv(g.Hidden, 64), Y: g.Sums(), Z: g.directions()}, Block: cu.Dim{X: 256}}
	return s.parallel(
		func() error { return s.gemms(products, m.workspace.Add(g.side), g.sideBytes) },
		func() error { return s.launch(g.vectors, vectors, sums) },
	)
}
