package graph_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/testing/fakedevice"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

// moves take a tensor of rank 3 to another, along an axis. None draws on its extents.
var moves = []func(x *gorgonia.Node, axis int) *gorgonia.Node{
	func(x *gorgonia.Node, axis int) *gorgonia.Node { return ops.Transpose(x, axis, (axis+2)%3, (axis+1)%3) },
	func(x *gorgonia.Node, _ int) *gorgonia.Node { return ops.Reshape(x, 1, -1, x.Shape()[2]) },
	func(x *gorgonia.Node, _ int) *gorgonia.Node { return ops.Reshape(x, x.Shape()[0], -1, 1) },
	func(x *gorgonia.Node, _ int) *gorgonia.Node {
		return ops.Reshape(x, x.Shape()[1], x.Shape()[2], x.Shape()[0])
	},
	func(x *gorgonia.Node, _ int) *gorgonia.Node {
		return ops.Add(x, ops.Reshape(ops.Transpose(x, 1, 0, 2), x.Shape()...))
	},
	ops.Flip,
	ops.Softmax,
	func(x *gorgonia.Node, axis int) *gorgonia.Node { return ops.Sin(ops.Scale(ops.CumSum(x, axis), 0.05)) },
	func(x *gorgonia.Node, axis int) *gorgonia.Node { return ops.Pad(x, axis, 1, 2) },
	func(x *gorgonia.Node, axis int) *gorgonia.Node { return ops.Concat(axis, x, ops.Cos(x)) },
	func(x *gorgonia.Node, axis int) *gorgonia.Node {
		return ops.Slice(x, axis, x.Shape()[axis]/2, x.Shape()[axis])
	},
	func(x *gorgonia.Node, axis int) *gorgonia.Node {
		return ops.Mul(x, ops.Unsqueeze(ops.Index(x, axis, x.Shape()[axis]-1), axis))
	},
	func(x *gorgonia.Node, axis int) *gorgonia.Node {
		return ops.Sub(x, ops.Unsqueeze(ops.Mean(x, axis), axis))
	},
	func(x *gorgonia.Node, axis int) *gorgonia.Node {
		return ops.Sub(x, ops.Unsqueeze(ops.LogSumExp(x, axis), axis))
	},
	func(x *gorgonia.Node, _ int) *gorgonia.Node {
		return ops.Add(x, ops.Uniform(x.Graph(), x.Shape()...))
	},
	func(x *gorgonia.Node, axis int) *gorgonia.Node {
		backwards := ops.Flip(ops.Cast(ops.Range(x.Graph(), x.Shape()[axis]), tensor.Int32), 0)
		return ops.Take(x, backwards, axis)
	},
	func(x *gorgonia.Node, _ int) *gorgonia.Node {
		few := ops.Slice(x, 2, 0, 1)
		return ops.Add(x, ops.Scale(ops.MatMul(ops.Transpose(few, 0, 2, 1), x), 0.01))
	},
	func(x *gorgonia.Node, _ int) *gorgonia.Node { return poisoned(ops.Shift(ops.Square(x), 1)) },
}

func randomModel(seed uint64) func(x *gorgonia.Node) *gorgonia.Node {
	const length = 5
	return func(x *gorgonia.Node) *gorgonia.Node {
		random := rand.New(rand.NewPCG(seed, 0))
		x = poisoned(x)
		for range length {
			x = moves[random.IntN(len(moves))](x, random.IntN(3))
		}
		return x
	}
}

func TestRandomModelsGiveTheExactResultsWhenPadded(t *testing.T) {
	const models = 80
	shapes := [][2]int{{5, 2}, {6, 2}, {7, 3}, {8, 3}, {17, 9}, {19, 10}, {20, 9}, {18, 1}, {19, 9}, {18, 9}, {17, 10}, {20, 10}}
	cpu := testdevice.Open(t, "cpu")
	var padded int64
	for seed := range uint64(models) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			model := withGradients(randomModel(seed))
			f := modeltest.Compile(t, cpu, model, untuned)
			exact := modeltest.Compile(t, cpu, model, neverPadded)
			for _, s := range shapes {
				x := sequence(s[0], s[1])
				modeltest.Agree(t, modeltest.Call(t, f, x), modeltest.Call(t, exact, x), 1e-3, x.String())
			}
			padded += f.Stats().PaddedCalls
		})
	}
	assert.Greater(t, padded, int64(6*models), "of eight calls each")
}

func TestRandomModelsGiveTheExactResultsOnMuchLargerPrograms(t *testing.T) {
	const models = 20
	first := [][2]int{{5, 2}, {6, 2}, {7, 3}, {8, 3}, {15, 5}}
	smaller := [][2]int{{3, 2}, {5, 1}, {2, 3}, {7, 4}, {2, 5}}
	slow := fakedevice.Spec{Name: "reference", Trusted: true, Time: time.Millisecond, BuildTime: time.Hour}
	prompt := 0
	for seed := range uint64(models) {
		synctest.Test(t, func(t *testing.T) {
			model := withGradients(randomModel(seed))
			f := modeltest.Compile(t, queuedDevice(t, slow), model, untuned)
			exact := modeltest.Compile(t, queuedDevice(t), model, neverPadded)
			for _, s := range first {
				modeltest.Call(t, f, sequence(s[0], s[1]))
				modeltest.Call(t, exact, sequence(s[0], s[1])) // to keep their random numbers in step
			}
			for _, s := range smaller {
				x := sequence(s[0], s[1])
				start := time.Now()
				got := modeltest.Call(t, f, x)
				if time.Since(start) < slow.BuildTime {
					prompt++
				}
				time.Sleep(100 * slow.BuildTime) // the clock would stand still while one compilation waits for another
				modeltest.Agree(t, got, modeltest.Call(t, exact, x), 1e-3, fmt.Sprint("model ", seed, " on ", x))
			}
		})
	}
	assert.Greater(t, prompt, 2*models, "of five calls each")
}

func TestABiasThatIsBroadcastIsNotPaddedToOneThatIsNot(t *testing.T) {
	model := func(x, bias *gorgonia.Node) *gorgonia.Node {
		return ops.Attention(x, x, x, ops.AttentionOptions{Bias: bias})
	}
	slow := fakedevice.Spec{Name: "reference", Trusted: true, Time: time.Millisecond, BuildTime: time.Hour}
	synctest.Test(t, func(t *testing.T) {
		f := modeltest.Compile(t, queuedDevice(t, slow), model, untuned)
		exact := modeltest.Compile(t, queuedDevice(t), model, neverPadded)
		check := func(n int, bias ...int) {
			in := modeltest.Draw("inputs", modeltest.Floats(n, 2, n, features), modeltest.Floats(bias...))
			got := modeltest.Call(t, f, in...)
			time.Sleep(100 * slow.BuildTime)
			modeltest.Agree(t, got, modeltest.Call(t, exact, in...), 1e-5, fmt.Sprint("a bias of ", bias))
		}
		for n := 4; n < 9; n++ {
			check(n, n, 2, n, n)
		}
		check(3, 1, 2, 3, 3)
		check(3, 3, 1, 3, 3)
		check(3, 3, 2, 1, 3)
	})
}
