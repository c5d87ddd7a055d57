package signal_test

import (
	_ "embed"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/signal"
)

//go:embed testdata/pytorch.json
var pytorch modeltest.Record

type node = *gorgonia.Node

var floats = modeltest.Floats

func torchSTFT(size, hop, window int, ends string) string {
	return fmt.Sprintf("torch.stft(x[0], %d, %d, %d, torch.hann_window(%[3]d, dtype=torch.float64), %s, return_complex=True).mT",
		size, hop, window, ends)
}

func TestSTFT(t *testing.T) {
	stft := func(name string, c signal.STFTConfig, torch string, x modeltest.Input) modeltest.Case {
		return modeltest.New(name, func(x node) node { return signal.STFT(x, c) }, "torch.view_as_real("+torch+")", x)
	}
	pytorch.Check(
		t,
		stft("Defaults", signal.STFTConfig{Size: 16}, torchSTFT(16, 4, 16, "center=True"), floats(2, 50)),
		stft(
			"Odd",
			signal.STFTConfig{Size: 15, Hop: 7, Window: 10, Ends: signal.Silent},
			torchSTFT(15, 7, 10, "pad_mode='constant'"),
			floats(49),
		),
		stft("Long", signal.STFTConfig{Size: 2048, Hop: 160, Ends: signal.Within}, torchSTFT(2048, 160, 2048, "center=False"), floats(2, 2300)),
		modeltest.New("Spectrogram", func(x node) node { return signal.Spectrogram(x, signal.STFTConfig{Size: 400, Hop: 160}) },
			torchSTFT(400, 160, 400, "center=True")+".abs().square()", floats(2, 700)),
	)
}

// torchMel is the power times triangles between edges, which two functions place.
const torchMel = `import math
import numpy
%s
edges = [hertz(m) for m in numpy.linspace(mel(%v), mel(%v), 12)]
bank = numpy.stack([numpy.interp(numpy.fft.rfftfreq(128, 1 / 8000), edges[i:i + 3], [0, %s, 0]) for i in range(10)], 1)
return [(%s.abs().square() @ torch.tensor(bank))%s]`

func TestMel(t *testing.T) {
	const htk = "mel = lambda f: 2595 * math.log10(1 + f / 700)\nhertz = lambda m: 700 * (10 ** (m / 2595) - 1)"
	const slaney = "mel = lambda f: 3 * f / 200 if f < 1000 else 15 + 27 * math.log(f / 1000, 6.4)\n" +
		"hertz = lambda m: 200 * m / 3 if m < 15 else 1000 * 6.4 ** ((m - 15) / 27)"
	stft := torchSTFT(128, 32, 128, "center=True")
	plain := signal.MelConfig{STFT: signal.STFTConfig{Size: 128}, Rate: 8000, Bands: 10}
	narrow := signal.MelConfig{STFT: plain.STFT, Rate: 8000, Bands: 10, Low: 100, High: 3400, Slaney: true}
	pytorch.Check(t,
		modeltest.New("LogMel", func(x node) node { return signal.LogMel(x, plain) },
			fmt.Sprintf(torchMel, htk, 0, 4000, "1", stft, ".add(1e-6).log()"), floats(2, 300)),
		modeltest.New("Slaney", func(x node) node { return signal.Mel(x, narrow) },
			fmt.Sprintf(torchMel, slaney, 100, 3400, "2 / (edges[i + 2] - edges[i])", stft, ""), floats(2, 300)),
	)
}

func TestALoudToneKeepsItsRangeIn16Bits(t *testing.T) {
	tone := make([]float64, 4096)
	for i := range tone {
		tone[i] = 2 * math.Sin(float64(i)/3)
	}
	in := modeltest.Draw("", modeltest.Vector(tone...))
	c := signal.MelConfig{STFT: signal.STFTConfig{Size: 1024}, Rate: 16000, Bands: 20}
	model := func(x node) node { return ops.Sqrt(signal.Mel(x, c)) }
	want := modeltest.Exact(t, model, in...)
	require.Greater(t, slices.Max(want[0].Floats()), 256.0) // the root of the largest float16
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, precision := range []device.Precision{device.F16, device.BF16} {
			f := modeltest.Compile(t, d, model, graph.Config{Precision: precision})
			modeltest.Agree(t, modeltest.Call(t, f, in...), want, 1e-3, precision.String())
		}
	})
}

func TestFramesCountsWhatIsMade(t *testing.T) {
	lengths := []float64{15, 16, 20, 21, 22, 70}
	for _, c := range []signal.STFTConfig{{Size: 15, Hop: 7}, {Size: 14, Ends: signal.Silent}, {Size: 15, Hop: 6, Ends: signal.Within}} {
		counts := modeltest.Exact(t, c.Frames, modeltest.Draw("", modeltest.Lengths(lengths...))...)[0]
		for i, length := range lengths {
			made := modeltest.Exact(t, func(x node) node { return signal.Spectrogram(x, c) }, modeltest.Draw("", floats(int(length)))...)[0]
			assert.EqualValues(t, made.Shape[0], counts.Int(i), "%v samples, %+v", length, c)
		}
	}
	tooShort := modeltest.Exact(t, signal.STFTConfig{Size: 16, Ends: signal.Within}.Frames, modeltest.Draw("", modeltest.Lengths(0, 15))...)
	assert.Equal(t, []float64{0, 0}, tooShort[0].Floats())
}

func TestSpecAugment(t *testing.T) {
	const rows, frames, bands = 600, 12, 6
	c := signal.AugmentConfig{Time: signal.Masks{Count: 1, Widest: 9, Share: 0.4}, Frequency: signal.Masks{Count: 1, Widest: 2}}
	augment := func(training bool) func(x, lengths node) node {
		return func(x, lengths node) node {
			graph.SetTraining(x.Graph(), training)
			return signal.SpecAugment(x, lengths, c)
		}
	}
	in := modeltest.Draw("", floats(rows, frames, bands).Within(1, 2), modeltest.Lengths(slices.Repeat([]float64{8}, rows)...))
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		x := in[0].Floats()
		assert.Equal(t, x, modeltest.Call(t, modeltest.Compile(t, d, augment(false), graph.Config{}), in...)[0].Floats())

		y := modeltest.Call(t, modeltest.Compile(t, d, augment(true), graph.Config{}), in...)[0].Floats()
		inTime, inFrequency := map[string]bool{}, map[string]bool{}
		for row := range rows {
			at := func(frame, band int) int { return (row*frames+frame)*bands + band }
			var maskedFrames, maskedBands []int
			for band := range bands {
				if y[at(frames-1, band)] == 0 {
					maskedBands = append(maskedBands, band)
				}
			}
			for frame := range frames {
				if slices.Max(y[at(frame, 0):][:bands]) == 0 {
					maskedFrames = append(maskedFrames, frame)
				}
				for band := range bands {
					if !slices.Contains(maskedFrames, frame) && !slices.Contains(maskedBands, band) {
						require.InDelta(t, x[at(frame, band)], y[at(frame, band)], 0)
					}
				}
			}
			inTime[fmt.Sprint(maskedFrames)] = true
			inFrequency[fmt.Sprint(maskedBands)] = true
		}
		assert.Equal(t, stripes(8, 3), inTime)
		assert.Equal(t, stripes(bands, 2), inFrequency)
	})
}

// stripes lists every run of positions within a length, up to a width.
func stripes(length, widest int) map[string]bool {
	all := map[string]bool{"[]": true}
	for start := range length {
		var run []int
		for at := start; at < min(start+widest, length); at++ {
			run = append(run, at)
			all[fmt.Sprint(run)] = true
		}
	}
	return all
}

func TestMistakes(t *testing.T) {
	mel := func(c signal.MelConfig) func(node) node { return func(x node) node { return signal.Mel(x, c) } }
	stft := signal.STFTConfig{Size: 16, Ends: signal.Within}
	good := signal.MelConfig{STFT: stft, Rate: 8000, Bands: 4}
	augment := func(x, frames node) node {
		return signal.SpecAugment(x, frames, signal.AugmentConfig{Time: signal.Masks{Count: 1}})
	}
	modeltest.Refused(t, testdevice.Open(t, "cpu"),
		modeltest.Wrong("Size is 0", mel(signal.MelConfig{}), floats(40)),
		modeltest.Wrong("Window is 17", mel(signal.MelConfig{STFT: signal.STFTConfig{Size: 16, Window: 17}}), floats(40)),
		modeltest.Wrong("Rate is 0", mel(signal.MelConfig{STFT: stft, Bands: 4}), floats(40)),
		modeltest.Wrong("want a part of 0 to 4000", mel(signal.MelConfig{STFT: stft, Rate: 8000, Bands: 4, High: 8000}), floats(40)),
		modeltest.Wrong("cannot cut 15 samples", mel(good), floats(15)),
		modeltest.Wrong("must be floats", mel(good), modeltest.Ints(9, 40)),
		modeltest.Wrong("want floats [batch, frames, frequencies]", augment, floats(2, 3), modeltest.Ints(3, 2)),
		modeltest.Wrong("one for each of 2 rows", augment, floats(2, 3, 4), modeltest.Ints(3, 3)),
		modeltest.Wrong("a positive Count and Widest", augment, floats(2, 3, 4), modeltest.Ints(3, 2)),
	)
}

func BenchmarkLogMel(b *testing.B) {
	for _, size := range []int{400, 512, 1024, 2048} {
		for _, shape := range [][]int{{1, 16000}, {32, 48000}} {
			b.Run(fmt.Sprint(size, shape), func(b *testing.B) {
				c := signal.MelConfig{STFT: signal.STFTConfig{Size: size, Hop: 160}, Rate: 16000, Bands: 80}
				f := modeltest.Compile(b, testdevice.Open(b, "cpu"), func(x node) node { return signal.LogMel(x, c) }, graph.Config{})
				in := modeltest.Tensors(modeltest.Draw("", floats(shape...))...)
				_, err := f.Call(b.Context(), in...)
				require.NoError(b, err)
				for b.Loop() {
					_, err = f.Call(b.Context(), in...)
					require.NoError(b, err)
				}
			})
		}
	}
}
