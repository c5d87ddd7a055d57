package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/device/internal/plain"
	"github.com/volute-ml/volute/internal/ir"
)

// How many engines of each numerical kind become candidates, from the top of
// cuDNN's two lists.
const heuristicEngines, fallbackEngines = 6, 1

const maxIdleSearches = 128

// convolution is a call of ir.Conv or of one of its gradients.
type convolution struct {
	cudnn.Conv
	x, filter, y ir.Type
}

func convolutionOf(call driver.Call) convolution {
	var c convolution
	switch op := call.Op.(type) {
	case ir.Conv:
		e := epilogueOf(call.In, op.ReLU)
		c.Conv = cudnn.Conv{Convolution: op.Convolution, Direction: cudnn.Forward, Bias: e.bias, Residual: e.residual, ReLU: e.relu}
		c.x, c.filter, c.y = call.In[0], call.In[1], call.Out[0]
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

func (c convolution) epilogue() epilogue { return epilogue{c.Bias, c.Residual, c.ReLU} }

func (d *Device) convCandidates(call driver.Call) ([]driver.Candidate, error) {
	c := convolutionOf(call)
	candidates := d.thinCandidates(c)
	if c.epilogue() != (epilogue{}) {
		fused, err := d.engineCandidates("cudnn-fused/", c, epilogue{})
		if err != nil {
			return nil, err
		}
		candidates = append(candidates, fused...)
	}
	bare := c
	bare.Bias, bare.Residual, bare.ReLU = false, false, false
	engines, err := d.engineCandidates("cudnn/", bare, c.epilogue())
	direct := trusted(d.single("direct", 0, func(b *builder) *kernel { return b.directConv(c) }))
	return slices.Concat(candidates, engines, d.splitCandidates(c), []driver.Candidate{direct}), err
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
	first, second, result := x, unframed(c.filter), unframed(c.y)
	switch c.Direction {
	case cudnn.DataGrad:
		first, result = result, x
	case cudnn.FilterGrad:
		second, result = result, second
	}
	lender := &builder{Device: d}
	defer lender.release()
	found, err := lender.search(c.Conv)
	if err != nil {
		return nil, err
	}
	var candidates []driver.Candidate
	for _, e := range slices.Concat(shortlist(found.Heuristic, heuristicEngines), shortlist(found.Fallback, fallbackEngines)) {
		candidates = append(candidates, d.fallible(prefix+e.Name, e.Notes, func(b *builder) (*kernel, error) {
			k, err := b.engine(c, e.Name)
			if err != nil {
				return nil, err
			}
			return b.framed(k, first, second, result, after), nil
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

func (b *builder) directConv(c convolution) *kernel {
	ix := csource.IndexerFor(c.x, c.filter, c.y)
	entry := [...]string{cudnn.Forward: "conv", cudnn.DataGrad: "conv_data_grad", cudnn.FilterGrad: "conv_filter_grad"}[c.Direction]
	code := sourceOf(entry, plain.WindowMacros(c.Window, c.DType, ix), "plain.cuh")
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
			g := grid{ceilDiv(n, teams), threads, threads / warp * teams * c.DType.Compute().Size()}
			return s.start(f, g, t.X, t.Filter, t.Y, ix.Numbers(n), ix.Numbers(c.y.Shape.Size()/c.Out), channels, images)
		}
	}}
}
