package cuda

import (
	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

func (b *builder) crossEntropy(call driver.Call) *kernel {
	logits := call.In[0]
	ix, rows, classes := csource.IndexerFor(logits), logits.Shape[0], logits.Shape[1]
	vector := csource.VectorWidth(logits.DType, classes)
	team := min(ceilPow2(intmath.CeilDiv(classes/vector, 2)), blockThreads)
	f := b.function(sourceOf("cross_entropy", map[string]any{
		"T": logits.DType, "INDEX": call.In[1].DType, "I": ix.I, "V": vector, "TEAM": team, "THREADS": blockThreads,
	}, "cross_entropy.cu"))
	g := grid{intmath.CeilDiv(rows, blockThreads/team), blockThreads, blockThreads / warp * call.Out[0].DType.Size()}
	return &kernel{record: func(s *stream, m operands) error {
		return s.start(f, g, m.in[0], m.in[1], m.out[0], m.out[1], ix.Numbers(rows), ix.Numbers(classes))
	}}
}

// ctcProblem is ctc.cu's Problem.
type ctcProblem struct {
	operands                              [4]cu.Ptr
	paths                                 cu.Ptr
	steps, batch, classes, longest, blank int64
}

func (b *builder) ctc(op ir.CTC, call driver.Call) *kernel {
	logProbs, longest := call.In[ir.CTCLogProbs], call.In[ir.CTCTargets].Shape[1]
	steps, batch, classes, states := logProbs.Shape[0], logProbs.Shape[1], logProbs.Shape[2], 2*longest+1
	defines := map[string]any{"T": logProbs.DType}
	loss, gradient := b.function(sourceOf("ctc", defines, "ctc.cu")), b.function(sourceOf("ctc_gradient", defines, "ctc.cu"))
	return &kernel{workspace: batch * (steps + 2) * states * 8, record: func(s *stream, m operands) error {
		p := ctcProblem{[4]cu.Ptr(m.in), m.workspace, int64(steps), int64(batch), int64(classes), int64(longest), int64(op.Blank)}
		err := s.start(loss, grid{blocks: batch, threads: min(intmath.RoundUp(states, warp), blockThreads)}, p, m.out[0], op.Gradient)
		if err != nil || !op.Gradient {
			return err
		}
		return s.start(gradient, threadsFor(logProbs.Shape.Size()), p, m.out[1])
	}}
}
