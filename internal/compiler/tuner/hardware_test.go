package tuner

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/devices"
	"github.com/volute-ml/volute/internal/testing/conformance"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

// resNetTasks returns the convolutions of ResNet-18.
func resNetTasks(d ir.DType, batch int, train bool) []Request {
	var requests []Request
	add := func(size, kernel, stride, in, out int) {
		w := conformance.Window([]int{size, size}, []int{kernel, kernel}, stride, kernel/2)
		c := conformance.Conv{Convolution: ir.Convolution{Window: w}, DType: d, Batch: batch, In: in, Out: out}
		cases := []conformance.Case{c.Forward().Stable(1)}
		if train {
			cases = []conformance.Case{c.Forward(), c.DataGrad(), c.FilterGrad()}
		}
		for _, c := range cases {
			requests = append(requests, Request{Task: c.Task, TF32: true})
		}
	}
	add(224, 7, 2, 3, 64)
	add(56, 3, 1, 64, 64)
	for size, channels := 56, 64; channels < 512; size, channels = size/2, channels*2 {
		add(size, 3, 2, channels, 2*channels)
		add(size, 1, 2, channels, 2*channels)
		add(size/2, 3, 1, 2*channels, 2*channels)
	}
	return requests
}

func lstmTask(d ir.DType, steps, batch int) []Request {
	r := conformance.RNN{
		Recurrence: ir.Recurrence{Layers: 2, Hidden: 256}, DType: d, Steps: steps, Batch: batch, Input: 128, Biases: 2, Train: true,
	}
	return []Request{{Task: r.Case().Task, TF32: true}}
}

// checkTuning guards the tuner's tolerances: at a real model's size, rounding
// alone must not make a sound kernel look faulty.
func checkTuning(t *testing.T, d *device.Device, requests []Request) {
	opened, release, err := (*devices.Shared)(d).Use()
	require.NoError(t, err)
	defer func() { assert.NoError(t, release()) }()
	config := autotune.Config{CacheDir: t.TempDir()}
	var reports [2]autotune.Report
	for i := range reports {
		tuner := New(opened, config)
		tuner.usage = nil // or other tests would make the machine too busy for choices to be kept
		plans, choices, err := tuner.Pick(requests)
		require.NoError(t, err)
		for _, p := range plans {
			p.Close()
		}
		reports[i] = choices
	}
	t.Log(reports[0])
	assert.NotContains(t, reports[0].String(), kernelbench.ErrWrong.Error())
	for i, c := range reports[1] {
		assert.Equal(t, reports[0][i].Winner, c.Winner)
		assert.Contains(t, []autotune.Source{autotune.Cached, autotune.Sole}, c.Source)
	}
}

func TestOnTheCPU(t *testing.T) {
	d := testdevice.Open(t, "cpu")
	t.Run("resnet18-infer", func(t *testing.T) { checkTuning(t, d, resNetTasks(ir.Float32, 1, false)) })
	t.Run("resnet18-train", func(t *testing.T) { checkTuning(t, d, resNetTasks(ir.Float32, 2, true)) })
	t.Run("lstm", func(t *testing.T) { checkTuning(t, d, lstmTask(ir.Float32, 64, 8)) })
}

func TestOnTheGPU(t *testing.T) {
	d := testdevice.Open(t, "cuda")
	for _, dtype := range []ir.DType{ir.Float32, ir.Float16} {
		t.Run("resnet18-train/"+dtype.String(), func(t *testing.T) { checkTuning(t, d, resNetTasks(dtype, 64, true)) })
		t.Run("lstm/"+dtype.String(), func(t *testing.T) { checkTuning(t, d, lstmTask(dtype, 128, 64)) })
	}
}
