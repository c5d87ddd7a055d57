package train_test

import (
	"fmt"
	"math"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

type node = *gorgonia.Node

var untuned = graph.Config{Tuning: autotune.Config{Mode: autotune.Off}}

// trap is a model with a fault planted in it. Its input is 40 steps of two numbers, all 1
// but for the first of step 5, and its weight is two ones.
type trap struct {
	*nn.Module
	site string
}

// here marks the line of the op that is to blame.
func (p *trap) here(n node) node {
	_, file, line, _ := runtime.Caller(1)
	p.site = fmt.Sprintf("%s:%d", filepath.Base(file), line)
	return n
}

const trapSteps, trapStep = 40, 5

func trapInput(odd float32) *tensor.Dense {
	elements := slices.Repeat([]float32{1}, 2*trapSteps)
	elements[2*trapStep] = odd
	return tensor.New(tensor.WithShape(trapSteps, 2), tensor.WithBacking(elements))
}

// masked returns x with a third column of -∞, as attention's scores have.
func masked(x node) node { return ops.Concat(1, x, ops.Full(x, math.Inf(-1), trapSteps, 1)) }

// recur returns the last state of a scan over x that starts at 1.
func recur(x node, step func(h, x node) node) node {
	last, _ := ops.Scan(func(states, inputs []node) (next, outputs []node) {
		return []node{step(states[0], inputs[0])}, nil
	}, []node{ops.Full(x, 1, 2)}, x)
	return last[0]
}

type plantedFault struct {
	odd   float32
	build func(p *trap, x, w node) node
	want  train.NonFiniteError
	text  string
}

func plantedFaults() map[string]plantedFault {
	type failure = train.NonFiniteError
	input, weight := []string{"input 0"}, []string{`parameter "w"`}
	both := slices.Concat(input, weight)
	atOddStep := []int{trapStep}
	return map[string]plantedFault{
		"the logarithm of a negative number": {-2, func(p *trap, x, w node) node {
			return ops.Tanh(
				p.here(ops.Log(ops.Mul(x, w))))
		}, failure{Op: "Log", Sources: both}, `made NaN at [5 0] as Log(-2), from input 0 and parameter "w"`},
		"an overflow that later becomes NaN": {100, func(p *trap, x, w node) node {
			e := p.here(ops.Exp(ops.Mul(x, w)))
			return ops.Div(e, ops.Shift(e, 1))
		}, failure{Op: "Exp", Sources: both}, "made +Inf at [5 0] as Exp(100)"},
		"a division by zero": {0, func(p *trap, x, w node) node {
			return p.here(ops.Div(w, x))
		}, failure{Op: "Div", Sources: slices.Concat(weight, input)}, "as Div(1, 0)"},
		"a NaN in the batch": {nan, func(p *trap, x, w node) node {
			return ops.Tanh(
				p.here(ops.Mul(ops.Flip(x, 0), w)))
		}, failure{Op: "Mul", Sources: input}, "input 0 holds NaN at [5 0]"},
		"an entropy with a probability of zero": {0, func(p *trap, x, w node) node {
			logs := p.here(ops.Log(x))
			return ops.Mul(w, ops.Mul(x, logs))
		}, failure{Op: "Log", Sources: input}, "; then Mul at"},
		"a fault beside a mask": {-1, func(p *trap, x, w node) node {
			mask := ops.Log(ops.Cast(ops.Less(ops.Full(x, 0), x), tensor.Float32))
			roots := p.here(ops.Sqrt(x))
			return ops.Softmax(masked(ops.Add(mask, ops.Mul(roots, w))), 1)
		}, failure{Op: "Sqrt", Sources: input}, "as Sqrt(-1)"},
		"an overflow beside a mask": {100, func(p *trap, x, w node) node {
			mask := ops.Log(ops.Cast(ops.Less(x, ops.Full(x, 2)), tensor.Float32))
			scores := p.here(ops.Exp(x))
			return ops.Softmax(masked(ops.Add(mask, ops.Mul(scores, w))), 1)
		}, failure{Op: "Exp", Sources: input}, "as Exp(100)"},
		"a fault after a NaN that is selected away": {-1, func(p *trap, x, w node) node {
			safe := ops.Where(ops.Less(ops.Full(x, 0), x), ops.Sqrt(x), ops.Full(x, 0))
			return ops.Add(safe,
				p.here(ops.Div(w, safe)))
		}, failure{Op: "Div", Sources: weight}, "as Div(1, 0)"},
		"a row that is masked whole": {0, func(p *trap, x, w node) node {
			keep := ops.Less(ops.Full(x, 0), ops.Slice(x, 1, 0, 1))
			scores := ops.Where(keep, ops.Mul(x, w), ops.Full(x, math.Inf(-1)))
			return p.here(ops.Softmax(scores, 1))
		}, failure{Op: "Softmax"}, "made NaN of the -Inf in a constant"},
		"a label on a masked class": {2, func(p *trap, x, w node) node {
			logits := masked(ops.Mul(x, w))
			return p.here(ops.CrossEntropy(logits, ops.Cast(ops.Index(x, 1, 0), tensor.Int32)))
		}, failure{Op: "CrossEntropy"}, "lets through the -Inf in a constant"},
		"the slope of a root at zero": {0, func(p *trap, x, w node) node {
			return ops.Softmax(masked(
				p.here(ops.Sqrt(ops.Mul(x, w)))), 1)
		}, failure{Op: "Sqrt", Backward: true, Sources: both, Parameter: "w"}, `it reaches the gradient of "w"`},
		"a logarithm that Where hides from the loss alone": {0, func(p *trap, x, w node) node {
			logs := p.here(ops.Log(ops.Mul(x, w)))
			return ops.Where(ops.Less(ops.Full(x, 0), x), logs, ops.Full(x, 0))
		}, failure{Op: "Log", Backward: true, Sources: both, Parameter: "w"}, "as Div(0, 0)"},
		"a custom gradient": {0, func(p *trap, x, w node) node {
			scaled := ops.Mul(x, w)
			return ops.WithGradient(scaled, func(in []node, _, gradient node) []node {
				return []node{p.here(ops.Div(gradient, in[0]))}
			}, scaled)
		}, failure{Op: "Div", Backward: true, Sources: both, Parameter: "w"}, "made +Inf"},
		"a step of a scan": {-3, func(p *trap, x, w node) node {
			later := ops.Minimum(x, ops.Flip(x, 0)) // which fails at step 34 too
			return recur(later, func(h, x node) node {
				logs := p.here(ops.Log(x))
				return ops.Tanh(ops.Add(logs, ops.Mul(h, w)))
			})
		}, failure{Op: "Log", ScanSteps: atOddStep, Sources: input}, "at step 5 of its scan"},
		"a state that explodes": {1e30, func(p *trap, x, w node) node {
			return recur(ops.Shift(x, 1), func(h, x node) node {
				return ops.Mul(w,
					p.here(ops.Mul(h, x)))
			})
		}, failure{Op: "Mul", ScanSteps: []int{29}, Sources: input}, "made +Inf"},
		"the gradient of a step of a scan": {0, func(p *trap, x, w node) node {
			return recur(x, func(h, x node) node {
				root := p.here(ops.Sqrt(ops.Mul(x, w)))
				return ops.Add(h, root)
			})
		}, failure{Op: "Sqrt", Backward: true, ScanSteps: atOddStep, Sources: input, Parameter: "w"}, "backward pass, at step 5"},
		"a scan that stops by itself": {-1, func(p *trap, x, w node) node {
			never := func(states []node) node { return ops.Less(ops.Sum(states[0]), ops.Full(x, 0)) }
			return ops.ScanWith(func(states, inputs []node) (next, outputs []node) {
				root := p.here(ops.Sqrt(inputs[0]))
				return []node{ops.Add(states[0], ops.Mul(root, w))}, nil
			}, ops.ScanOptions{Until: never, Reverse: true}, []node{ops.Full(x, 1, 2)}, x).Last[0]
		}, failure{Op: "Sqrt", ScanSteps: atOddStep, Sources: input}, "as Sqrt(-1)"},
		"one of Gorgonia's ops": {-1, func(p *trap, x, w node) node {
			logs := gorgonia.Must(gorgonia.Log(x))
			return p.here(ops.Mul(logs, w))
		}, failure{Op: "Gorgonia's ln", Sources: input}, "ln before nonfinite_test.go"},
	}
}

// spring trains a model on good batches with a bad one among them, all in one tensor.
func spring(t *testing.T, trainer *train.Trainer, odd float32) *train.NonFiniteError {
	const badStep = 3
	x := trapInput(1)
	var err error
	for step := 1; err == nil && step <= badStep+7; step++ {
		x.Float32s()[2*trapStep] = 1
		if step == badStep {
			x.Float32s()[2*trapStep] = odd
		}
		err = trainer.Step(t.Context(), x)
	}
	var failure *train.NonFiniteError
	require.ErrorAs(t, err, &failure)
	require.Equal(t, badStep, failure.Step)
	return failure
}

// still has an optimizer that leaves the weights about as they are.
func still() train.Config { return train.Config{Config: untuned, Optimizer: train.SGD{Rate: 1e-30}} }

func newTrainer[M graph.Model](t *testing.T, d *device.Device, m *nn.Module, loss M, config train.Config) *train.Trainer {
	trainer, err := train.New(d, m.Parameters(), loss, config)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, trainer.Close()) })
	return trainer
}

// queued is a CPU that says it has a queue, so that failures are found as late as on a GPU.
type queued struct{ driver.Device }

func (q queued) Info() driver.Info {
	info := q.Device.Info()
	info.Queued = true
	return info
}

func (queued) Close() error { return nil }

// eachDevice is testdevice.Each, and then on a queued CPU.
func eachDevice(t *testing.T, f func(t *testing.T, d *device.Device)) {
	testdevice.Each(t, f)
	t.Run("queued", func(t *testing.T) {
		cpu := (*devices.Shared)(testdevice.Open(t, "cpu")).Driver()
		f(t, testdevice.Of(t, queued{cpu}))
	})
}

func TestPlantedFaultsAreNamedByLine(t *testing.T) {
	eachDevice(t, func(t *testing.T, d *device.Device) {
		for name, fault := range plantedFaults() {
			t.Run(name, func(t *testing.T) {
				p := &trap{Module: nn.NewModule(0)}
				w := p.Parameter("w", nn.Constant(1), 2)
				loss := func(x node) node { return ops.Mean(fault.build(p, x, w.Node(x.Graph()))) }
				got := spring(t, newTrainer(t, d, p.Module, loss, still()), fault.odd)
				t.Log(got)
				assert.Equal(t, p.site, got.Site)
				assert.Equal(t, fault.want.Op, got.Op)
				assert.Equal(t, fault.want.Backward, got.Backward)
				assert.Equal(t, fault.want.ScanSteps, got.ScanSteps)
				assert.Subset(t, got.Sources, fault.want.Sources)
				assert.Equal(t, fault.want.Parameter, got.Parameter)
				require.ErrorContains(t, got, p.site)
				assert.ErrorContains(t, got, fault.text)
			})
		}
	})
}

func TestFaultsInLayersAreNamed(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		t.Run("a recurrent layer", func(t *testing.T) {
			p := &trap{Module: nn.NewModule(0)}
			lstm := p.RNN("lstm", rnn.Config{Input: 2, Hidden: 3})
			loss := func(x node) node { return ops.Mean(p.here(lstm.Forward(ops.Unsqueeze(x, 1)).Output)) }
			got := spring(t, newTrainer(t, d, p.Module, loss, still()), nan)
			assert.Equal(t, p.site, got.Site)
			assert.ErrorContains(t, got, "input 0 holds NaN at [5 0]")
		})
		t.Run("a step of a recurrent layer", func(t *testing.T) {
			p := &trap{Module: nn.NewModule(0)}
			elman := p.RNN("rnn", rnn.Config{Cell: rnn.ReLU, Input: 2, Hidden: 2})
			square := func(x float32) *tensor.Dense {
				return tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{x, 0, 0, x}))
			}
			require.NoError(t, elman.Weights[0].Input.Set(square(1)))
			require.NoError(t, elman.Weights[0].Recurrent.Set(square(2)))
			loss := func(x node) node { return ops.Mean(p.here(elman.Forward(ops.Unsqueeze(x, 1)).Output)) }
			got := spring(t, newTrainer(t, d, p.Module, loss, still()), 1e30)
			assert.Equal(t, p.site, got.Site)
			assert.Equal(t, []int{trapStep + 29}, got.ScanSteps)
			assert.Contains(t, got.Sources, `parameter "rnn.weight_hh_l0"`)
		})
		t.Run("a running variance", func(t *testing.T) {
			p := &trap{Module: nn.NewModule(0)}
			norm := p.BatchNorm("norm", 2)
			loss := func(x node) node { return ops.Mean(p.here(norm.Forward(x))) }
			got := spring(t, newTrainer(t, d, p.Module, loss, still()), 1e30)
			assert.Equal(t, p.site, got.Site)
			assert.Equal(t, "BatchNorm", got.Op)
		})
		t.Run("a gradient whose square overflows", func(t *testing.T) {
			m := nn.NewModule(0)
			layer := m.Linear("fc", 2, 1)
			loss := func(x node) node { return ops.Mean(layer.Forward(x)) }
			assert.Equal(t, "fc.weight", spring(t, newTrainer(t, d, m, loss, still()), 1e30).Parameter)
		})
		t.Run("a weight", func(t *testing.T) {
			m := nn.NewModule(0)
			layer := m.Conv("conv", nn.ConvConfig{In: 2, Out: 1, Kernel: []int{2}})
			require.NoError(t, layer.Weight.Set(tensor.New(tensor.WithShape(1, 2, 2), tensor.WithBacking([]float32{1, nan, 1, 1}))))
			loss := func(x node) node { return ops.Mean(layer.Forward(ops.Reshape(x, 1, 2, -1))) }
			trainer := newTrainer(t, d, m, loss, still())
			require.NoError(t, trainer.Step(t.Context(), trapInput(1)))
			_, err := trainer.Metrics()
			assert.ErrorContains(t, err, `parameter "conv.weight" holds NaN at [0 0 1]`)
		})
		t.Run("the range of float16", func(t *testing.T) {
			p := &trap{Module: nn.NewModule(0)}
			layer := p.Linear("fc", 2, 8)
			config := still()
			config.Precision = device.F16
			trainer := newTrainer(t, d, p.Module, func(x node) node { return ops.Mean(p.here(layer.Forward(x))) }, config)
			var err error
			for step := 0; err == nil && step < 64; step++ {
				err = trainer.Step(t.Context(), trapInput(1e6))
			}
			require.ErrorContains(t, err, "Linear at "+p.site)
			assert.ErrorContains(t, err, "which float16 cannot hold")
		})
	})
}

func TestAReplayDrawsTheRandomNumbersOfTheStepThatFailed(t *testing.T) {
	eachDevice(t, func(t *testing.T, d *device.Device) {
		p := &trap{Module: nn.NewModule(0)}
		w := p.Parameter("w", nn.Constant(1), 2)
		trainer := newTrainer(t, d, p.Module, func(x node) node {
			sampled := ops.Cast(ops.Scale(ops.Uniform(x.Graph(), trapSteps), trapSteps/2), tensor.Int32) // an index to check
			noise := ops.Add(ops.Dropout(x, 0.5), ops.Dropout(x, 0.5))
			rare := p.here(ops.Div(w.Node(x.Graph()), ops.Dropout(x, 0.002)))
			return ops.Mean(ops.Add(ops.Add(noise, rare), ops.Take(x, sampled, 0)))
		}, still())
		for range 4 {
			var err error
			for step := 0; err == nil && step < 1000; step++ {
				err = trainer.Step(t.Context(), trapInput(1))
			}
			assert.ErrorContains(t, err, "Div at "+p.site)
		}
	})
}
