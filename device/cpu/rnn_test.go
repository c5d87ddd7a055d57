package cpu

import (
	"math/rand/v2"
	"testing"

	"github.com/volute-ml/volute/device/cpu/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// splitDevice offers one split, which stacks this small would not be given.
type splitDevice struct {
	*device
	split rnn.Split
}

func (d splitDevice) Candidates(task driver.Task) ([]driver.Candidate, error) {
	return []driver.Candidate{d.rnnCandidate(d.split, true, task, floatRNN(task[0]))}, nil
}

func TestEverySplitWithEveryOption(t *testing.T) {
	d, r := openBest(t, 4), rand.New(rand.NewPCG(1, 2))
	for i := range 60 {
		stack := conformance.RandomRNN(r, []ir.DType{ir.Float32, ir.Float64}[i%2], i%3 == 0)
		if i%5 == 0 { // several spans, in float64 because errors grow along them
			stack.DType, stack.Steps, stack.Batch = ir.Float64, 20+r.IntN(10), 1+r.IntN(30)
		}
		split := rnn.Split{
			Groups: 1 + r.IntN(3), Shares: 1 + r.IntN((min(stack.Hidden, stack.Width())+15)/16),
			Wavefront: stack.Direction != ir.Bidirectional && r.IntN(2) == 0,
		}
		conformance.New(splitDevice{d, split}).Check(t, stack.Case().Named("%d", i))
	}
}
