// Package signal has the ops that turn sound into spectrograms. Being ops, they run on
// the device, pass gradients on and export with the model.
//
// Sound is floats […, samples], and a spectrogram is […, frames, frequencies].
package signal

import (
	"cmp"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Ends says how frames meet the ends of a sound.
type Ends int

const (
	// Reflected centres frame i on sample i·Hop, and mirrors the sound at its ends,
	// as PyTorch does.
	Reflected Ends = iota
	// Silent centres frames likewise, with zeros beyond the ends. A sound then has
	// the same frames alone as in a batch that is padded with zeros.
	Silent
	// Within starts frame i at sample i·Hop, and makes only frames that fit.
	Within
)

// STFTConfig describes a short-time Fourier transform with a Hann window.
type STFTConfig struct {
	Size   int // samples in a frame, which gives Size/2+1 frequencies
	Hop    int // samples from frame to frame; Size/4 by default
	Window int // the width of the window, in the middle of a frame; Size by default
	Ends   Ends
}

// STFT returns […, frames, Size/2+1, 2]: the real and the imaginary part of each
// frequency in each frame, unscaled.
func STFT(sound *gorgonia.Node, c STFTConfig) *gorgonia.Node {
	anySize := anySize(sound)
	return nodes.One("STFT", func(in []*ir.Value) *ir.Value { return c.transform(in[0], anySize) }, sound)
}

// Spectrogram returns the power in each frequency: the squared magnitude of the [STFT].
func Spectrogram(sound *gorgonia.Node, c STFTConfig) *gorgonia.Node {
	anySize := anySize(sound)
	return nodes.One("Spectrogram", func(in []*ir.Value) *ir.Value { return c.power(in[0], anySize) }, sound)
}

// Frames returns how many frames sounds have, from integers that count their samples.
func (c STFTConfig) Frames(lengths *gorgonia.Node) *gorgonia.Node {
	return nodes.One("Frames", func(in []*ir.Value) *ir.Value {
		c := c.resolved()
		samples := compose.Indices(in[0])
		beyondFirst := compose.Shift(samples, float64(2*c.margin()-c.Size))
		frames := compose.Shift(ir.Div.Of(beyondFirst, samples.Like(float64(c.Hop))), 1)
		return compose.Masked(frames, ir.LessEqual.Of(samples.Like(0), beyondFirst))
	}, lengths)
}

// anySize reports whether x's graph is being exported.
func anySize(x *gorgonia.Node) bool { return nodes.ScopeOf(nodes.GraphOf(x)).AnySize }

// resolved checks c and fills in its defaults.
func (c STFTConfig) resolved() STFTConfig {
	c.Hop = cmp.Or(c.Hop, c.Size/4)
	c.Window = cmp.Or(c.Window, c.Size)
	switch {
	case c.Size < 2 || c.Hop < 1:
		ir.Failf("Size is %d and Hop is %d, want at least 2 and 1", c.Size, c.Hop)
	case c.Window < 2 || c.Window > c.Size:
		ir.Failf("Window is %d, want 2 to the Size of %d", c.Window, c.Size)
	case c.Ends < Reflected || c.Ends > Within:
		ir.Failf("Ends is %d, want Reflected, Silent or Within", c.Ends)
	}
	compose.CheckTable("a frame", c.Size)
	return c
}

func (c STFTConfig) bins() int { return c.Size/2 + 1 }

// margin is how many samples are added at each end.
func (c STFTConfig) margin() int {
	if c.Ends == Within {
		return 0
	}
	return c.Size / 2
}

func (c STFTConfig) window(d ir.DType) *ir.Value {
	window := make([]float64, c.Size)
	copy(window[(c.Size-c.Window)/2:], compose.CosineWindow(c.Window, true, 0.5, -0.5))
	return ir.Constant(ir.ArrayOf(ir.TypeOf(d, c.Size), window...))
}

func (c STFTConfig) transform(sound *ir.Value, anySize bool) *ir.Value {
	c = c.resolved()
	if sound.Rank() == 0 || !sound.DType.IsFloat() {
		ir.Failf("the sound must be floats with the samples on the last axis")
	}
	outer, samples := sound.Shape[:sound.Rank()-1], sound.Shape[sound.Rank()-1]
	rows := sound.Cast(sound.DType.Compute()).Reshape(outer.Size(), samples, 1)
	border := compose.Zeros
	if c.Ends == Reflected {
		border = compose.Reflect
	}
	rows = border.Pad(rows, 1, c.margin(), c.margin(), anySize)
	spectra := compose.STFT(rows, c.window(rows.DType), c.Size, c.Hop, c.bins())
	return spectra.Reshape(slices.Concat(outer, spectra.Shape[1:])...)
}

func (c STFTConfig) power(sound *ir.Value, anySize bool) *ir.Value {
	spectra := c.transform(sound, anySize)
	part := func(i int) *ir.Value { return compose.Squeeze(spectra.Slice(spectra.Rank()-1, i, 1), -1) }
	return ir.Add.Of(compose.Square(part(0)), compose.Square(part(1)))
}
