package cuda

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/internal/plain"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// How many engines of each numerical kind become candidates, from the top of
// cuDNN's two lists. Beside the streamed kernel they seldom win.
const heuristicEngines, enginesBesideStreamed, fallbackEngines = 6, 2, 1

const maxIdleSearches = 128

// convolution is a call of ir.Conv or of one of its gradients.
type convolution struct {
	cudnn.Conv
	x, filter, y ir.Type
	rectifier    ir.Rectifier
	// gradientFirst says that the operands of the filter's gradient have changed places.
	gradientFirst bool
	guests        guests
}

func convolutionOf(call driver.Call) convolution {
	var c convolution
	switch op := call.Op.(type) {
	case ir.Conv:
		e := epilogueOf(call.In, op.ReLU)
		c.Conv = cudnn.Conv{Convolution: op.Convolution, Direction: cudnn.Forward, Bias: e.bias, Residual: e.residual, ReLU: e.relu}
		c.x, c.filter, c.y = call.In[0], call.In[1], call.Out[0]
		c.rectifier = op.Rectifier
	case ir.ConvDataGrad:
		c.Conv = cudnn.Conv{Convolution: op.Convolution, Direction: cudnn.DataGrad}
		c.x, c.filter, c.y = call.Out[0], call.In[1], call.In[0]
	case ir.ConvFilterGrad:
		c.Conv = cudnn.Conv{Convolution: op.Convolution, Direction: cudnn.FilterGrad}
		c.x, c.filter, c.y = call.In[0], call.Out[0], call.In[1]
	}
	c.DType, c.Batch, c.In, c.Out = c.x.DType, c.x.Shape[0], c.x.Shape[c.Rank+1], c.y.Shape[c.Rank+1]
	return c
}

// tensors names a step's addresses.
func (c convolution) tensors(m operands) cudnn.ConvOperands {
	t := cudnn.ConvOperands{Workspace: m.workspace}
	switch c.Direction {
	case cudnn.Forward:
		t.X, t.Filter, t.Y = m.in[0], m.in[1], m.out[0]
	case cudnn.DataGrad:
		t.X, t.Filter, t.Y = m.out[0], m.in[1], m.in[0]
	case cudnn.FilterGrad:
		t.X, t.Filter, t.Y = m.in[0], m.out[0], m.in[1]
	}
	if c.Bias {
		t.Bias = m.in[ir.BiasOperand]
	}
	if c.Residual {
		t.Residual = m.in[ir.ResidualOperand]
	}
	return t
}

// inOperandOrder puts what belongs to each tensor in the order of a call's two operands and its result.
func inOperandOrder[T any](d cudnn.Direction, x, filter, y T) [3]T {
	switch d {
	case cudnn.DataGrad:
		return [3]T{y, filter, x}
	case cudnn.FilterGrad:
		return [3]T{x, y, filter}
	default:
		return [3]T{x, filter, y}
	}
}

// factors returns the addresses of the two operands that are multiplied.
func (c convolution) factors(m operands) (first, second cu.Ptr) {
	if c.gradientFirst {
		return m.in[1], m.in[0]
	}
	return m.in[0], m.in[1]
}

func (c convolution) epilogue() epilogue { return epilogue{c.Bias, c.Residual, c.ReLU, c.rectifier} }

// bare returns c without its epilogue.
func (c convolution) bare() convolution {
	c.Bias, c.Residual, c.ReLU = false, false, false
	c.rectifier = ir.Rectifier{}
	return c
}

// source is sourceOf for a kernel whose ReLU is to be c's rectifier.
func (c convolution) source(entry string, defines map[string]any, files ...string) source {
	return source{entry: entry, text: commonHeaders() + c.rectifiedText(defines, files)}
}

func (c convolution) rectifiedText(defines map[string]any, files []string) string {
	if c.rectifier != (ir.Rectifier{}) {
		defines["CEILING"] = fmt.Sprintf("%x", c.rectifier.Ceiling)
		defines["LEAK"] = fmt.Sprintf("%x", c.rectifier.Leak)
		files = append([]string{"conv_rectifier.cuh"}, files...)
	}
	return macros(defines) + kernelText(files...)
}

// result returns the type of the tensor that is computed.
func (c convolution) result() ir.Type { return inOperandOrder(c.Direction, c.x, c.filter, c.y)[2] }

// narrowIndex is the index of our fast kernels.
var narrowIndex = csource.Indexer{I: ir.Int32}

// isPlanar reports whether c has two axes at most, and narrowIndex counts all of it, with its padding.
func (c convolution) isPlanar() bool {
	w := c.In3D()
	if w.Input[0] != 1 || w.Kernel[0] != 1 || w.Output()[0] != 1 || w.Before[0] != 0 {
		return false
	}
	padded := ir.TypeOf(c.DType, c.Batch, w.Before[1]+w.Input[1]+w.After[1], w.Before[2]+w.Input[2]+w.After[2], c.In)
	return csource.IndexerFor(padded, c.filter, c.y) == narrowIndex
}

// residentBlocks returns how many blocks a GPU holds at once, if a multiprocessor has the registers for some.
func residentBlocks(gpu cu.GPU, blocksPerSM, shared int) int {
	const reserved = 1 << 10 // bytes of shared memory, for each block
	return gpu.SMs * min(blocksPerSM, (gpu.MaxShared+reserved)/(shared+reserved))
}

// inParts returns a kernel that adds up what core yields: so many float32 parts of the first result.
func (b *builder) inParts(parts int, result ir.Type, core *kernel) *kernel {
	partial := ir.TypeOf(ir.Float32, parts, result.Shape.Size())
	sum := b.sumRows(partial, result)
	scratch := driver.Aligned(partial.Bytes())
	h := &halves{late: []int{0}}
	h.first = &kernel{record: func(s *stream, m operands) error {
		return core.record(s, operands{m.in, append([]cu.Ptr{m.workspace}, m.out[1:]...), m.workspace.Add(scratch)})
	}}
	h.second = &kernel{record: func(s *stream, m operands) error {
		return sum.record(s, operands{[]cu.Ptr{m.workspace}, m.out[:1], m.workspace.Add(scratch)})
	}}
	return h.whole(scratch + max(core.workspace, sum.workspace))
}

func (d *Device) convCandidates(call driver.Call) ([]driver.Candidate, error) {
	c := convolutionOf(call)
	direct := []driver.Candidate{d.directCandidate(c)}
	var depthwise []driver.Candidate
	if c.suitsDepthwise() {
		depthwise = d.depthwiseCandidates(c, c.depthwiseShapes(d.gpu))
	}
	const wholeVectors = 8 // channels, with which cuDNN's engines are known to lose
	if len(depthwise) > 0 && c.In%wholeVectors == 0 {
		return slices.Concat(depthwise, direct), nil
	}
	library, err := d.libraryCandidates(c)
	// Where TF32 is allowed, it is likely to beat the exact kernels.
	exact := slices.IndexFunc(library, func(c driver.Candidate) bool { return c.Notes&driver.TF32 == 0 })
	library = slices.Insert(library, max(exact, 0), d.twofoldCandidates(c)...)
	own := slices.Concat(d.splitCandidates(c), d.residentRivals(c), direct)
	favoured := slices.Concat(depthwise, d.patchCandidates(c), d.thinCandidates(c), d.streamedCandidates(c))
	return slices.Concat(favoured, library, d.pointwiseCandidates(c), own), err
}

// libraryCandidates lists cuDNN's engines, with the epilogue inside them and after them.
func (d *Device) libraryCandidates(c convolution) ([]driver.Candidate, error) {
	engines, err := d.engineCandidates("cudnn/", c.bare(), c.epilogue())
	if err != nil || c.epilogue() == (epilogue{}) || c.rectifier != (ir.Rectifier{}) {
		return engines, err
	}
	fused, err := d.engineCandidates("cudnn-fused/", c, epilogue{})
	return append(fused, engines...), err
}

// evenlyPadded returns c as cuDNN may be given it, and the frame that x then
// needs. Some of the library's gradient engines accept uneven padding and
// return wrong numbers, so the difference becomes part of x.
func (c convolution) evenlyPadded() (convolution, frame) {
	x := unframed(c.x)
	if c.Direction == cudnn.Forward {
		return c, x
	}
	for axis, windows := range c.Output() {
		even := c.Window
		even.After[axis] = c.Before[axis]
		if axis >= c.Rank || even.Check() == nil && even.Output()[axis] == windows {
			c.Window = even // the padding that differs lies past the last window
			continue
		}
		common := min(c.Before[axis], c.After[axis])
		x.before[axis+1] = c.Before[axis] - common
		x.outer[axis+1] += c.Before[axis] + c.After[axis] - 2*common
		c.Input[axis], c.Before[axis], c.After[axis] = x.outer[axis+1], common, common
	}
	return c, x
}

// search returns what cuDNN proposes for a convolution.
func (b *builder) search(c cudnn.Conv) (*cudnn.Search, error) {
	return borrow(b, b.searches, c, func() (found *cudnn.Search, err error) {
		err = b.withCUDNN(func(h cudnn.Handle) (err error) {
			found, err = h.Search(c)
			return err
		})
		return found, err
	})
}

// engineCandidates lists cuDNN's engines for c, each followed by an epilogue.
func (d *Device) engineCandidates(prefix string, c convolution, after epilogue) ([]driver.Candidate, error) {
	if d.context == (cu.Context{}) { // the heuristics need a GPU
		return nil, nil
	}
	c, x := c.evenlyPadded()
	frames := inOperandOrder(c.Direction, x, unframed(c.filter), unframed(c.y))
	lender := &builder{Device: d}
	defer lender.release()
	found, err := lender.search(c.Conv)
	if err != nil {
		return nil, err
	}
	few := heuristicEngines
	if d.offersStreamed(c) {
		few = enginesBesideStreamed
	}
	var candidates []driver.Candidate
	for _, e := range slices.Concat(shortlist(found.Heuristic, few), shortlist(found.Fallback, fallbackEngines)) {
		candidates = append(candidates, d.fallible(prefix+e.Name, e.Notes, func(b *builder) (*kernel, error) {
			k, err := b.engine(c, e.Name)
			if err != nil {
				return nil, err
			}
			return b.framed(k, frames[0], frames[1], frames[2], after), nil
		}))
	}
	return candidates, nil
}

// shortlist keeps the first few engines with each set of notes, so that every
// policy has a choice. No policy allows down-converting, and an engine that
// compiles would cost every process a second or so.
func shortlist(engines []cudnn.Engine, few int) []cudnn.Engine {
	taken := map[driver.Notes]int{}
	return slices.DeleteFunc(slices.Clone(engines), func(e cudnn.Engine) bool {
		if e.Compiles || e.Notes&driver.DownConverts != 0 {
			return true
		}
		taken[e.Notes]++
		return taken[e.Notes] > few
	})
}

// engine plans an engine by its name, since the search that listed it may have
// been evicted.
func (b *builder) engine(c convolution, name string) (*kernel, error) {
	found, err := b.search(c.Conv)
	if err != nil {
		return nil, err
	}
	engines := slices.Concat(found.Heuristic, found.Fallback)
	i := slices.IndexFunc(engines, func(e cudnn.Engine) bool { return e.Name == name })
	if i < 0 {
		return nil, declined("cuDNN no longer offers %s", name)
	}
	var plan *cudnn.Plan
	err = b.withCUDNN(func(h cudnn.Handle) (err error) {
		plan, err = h.Plan(engines[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	b.meter.Count("convolution plans alive", 1)
	b.onRelease(func() {
		plan.Destroy()
		b.meter.Count("convolution plans alive", -1)
	})
	return &kernel{workspace: plan.Workspace, record: func(s *stream, m operands) error {
		return s.cudnn().Convolve(plan, c.tensors(m))
	}}, nil
}

func (d *Device) directCandidate(c convolution) driver.Candidate {
	return trusted(d.single("direct", 0, func(b *builder) *kernel { return b.directConv(c) }))
}

func (b *builder) directConv(c convolution) *kernel {
	ix := csource.IndexerFor(c.x, c.filter, c.y)
	entry := [...]string{cudnn.Forward: "conv", cudnn.DataGrad: "conv_data_grad", cudnn.FilterGrad: "conv_filter_grad"}[c.Direction]
	code := c.source(entry, plain.WindowMacros(c.Window, c.DType, ix), "plain.cuh")
	code.text += plain.WindowText() + kernelText("conv_direct.cu")
	f := b.function(code)
	channels := ix.Divisors(c.In, c.Out, c.In/c.Groups, c.Out/c.Groups)
	images := plain.Images(c.Window, ix)
	return &kernel{record: func(s *stream, m operands) error {
		switch t := c.tensors(m); c.Direction {
		case cudnn.Forward:
			n := c.y.Shape.Size()
			return s.start(f, threadsFor(n), t.X, t.Filter, t.Y, t.Bias, t.Residual, c.ReLU, ix.Numbers(n), channels, images)
		case cudnn.DataGrad:
			n := c.x.Shape.Size()
			return s.start(f, threadsFor(n), t.X, t.Filter, t.Y, ix.Numbers(n), channels, images)
		default:
			const threads, teams = 1024, 8
			n := c.filter.Shape.Size()
			g := grid{intmath.CeilDiv(n, teams), threads, threads / warp * teams * c.DType.Compute().Size()}
			return s.start(f, g, t.X, t.Filter, t.Y, ix.Numbers(n), ix.Numbers(c.y.Shape.Size()/c.Out), channels, images)
		}
	}}
}
