package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// pool returns the kernel of ir.Pool or ir.PoolGrad. Each takes a tensor, gives
// one, and may take or give taps.
func (b *builder) pool(entry string, p ir.Pooling, call driver.Call) *kernel {
	in, out := call.In[0], call.Out[0]
	ix, channels := indexerFor(in, out), in.Shape[in.Rank()-1]
	vector := vectorWidth(in.DType, channels)
	if out.Shape.Size() < b.gpu.SMs*blockThreads { // too few to fill the GPU, as in global pooling
		vector = 1
	}
	defines := windowDefines(p.Window, in.DType, ix)
	defines["V"], defines["MAX"], defines["TAP"] = vector, p.Fn == ir.Max, p.TapType()
	f := b.function(sourceOf(entry, defines, "window.cuh", "pool.cu"))
	count := out.Shape.Size() / vector
	return &kernel{record: func(s *stream, m operands) error {
		var taps cu.Ptr
		if len(m.in) > 1 {
			taps = m.in[1]
		} else if len(m.out) > 1 {
			taps = m.out[1]
		}
		return s.start(f, threadsFor(count), m.in[0], m.out[0], taps, ix.number(count), ix.divisors(channels/vector), ix.images(p.Window))
	}}
}
