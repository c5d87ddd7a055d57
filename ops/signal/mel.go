package signal

import (
	"cmp"
	"math"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// MelConfig describes a mel spectrogram.
type MelConfig struct {
	STFT  STFTConfig
	Rate  int // of the sound, in hertz
	Bands int
	// Low and High are where the outer bands end, in hertz. High is Rate/2 by default.
	Low, High float64
	// Slaney takes librosa's scale, which is linear up to 1 kHz, and its bands of equal
	// area. The default is torchaudio's: HTK's scale, and bands of equal height.
	Slaney bool
}

// Mel returns […, frames, Bands]: the [Spectrogram], summed in triangular bands that are
// evenly spaced on the mel scale.
func Mel(sound *gorgonia.Node, c MelConfig) *gorgonia.Node {
	anySize := anySize(sound)
	return nodes.One("Mel", func(in []*ir.Value) *ir.Value { return c.mel(in[0], anySize) }, sound)
}

// silence is the power that [LogMel] adds, to keep the logarithm finite.
const silence = 1e-6

// LogMel returns log([Mel] + 10⁻⁶), which is what models of speech take.
func LogMel(sound *gorgonia.Node, c MelConfig) *gorgonia.Node {
	anySize := anySize(sound)
	return nodes.One("LogMel", func(in []*ir.Value) *ir.Value {
		return ir.Log.Of(compose.Shift(c.mel(in[0], anySize), silence))
	}, sound)
}

func (c MelConfig) mel(sound *ir.Value, anySize bool) *ir.Value {
	power := c.STFT.power(sound, anySize)
	return compose.WideProduct(power, c.filters(power.DType))
}

// filters returns each frequency's weight in each band.
func (c MelConfig) filters(d ir.DType) *ir.Value {
	highest := float64(c.Rate) / 2
	c.High = cmp.Or(c.High, highest)
	switch {
	case c.Rate < 1 || c.Bands < 1:
		ir.Failf("Rate is %d and Bands is %d, want both positive", c.Rate, c.Bands)
	case !(0 <= c.Low && c.Low < c.High && c.High <= highest):
		ir.Failf("the bands run from %v to %v Hz, want a part of 0 to %v", c.Low, c.High, highest)
	}
	bins := c.STFT.bins()
	compose.CheckTable("the filter bank", bins, c.Bands)
	filters := ir.NewArray(ir.TypeOf(d, bins, c.Bands))
	for band := range c.Bands {
		left, peak, right := c.edge(band), c.edge(band+1), c.edge(band+2)
		height := 1.0
		if c.Slaney {
			height = 2 / (right - left)
		}
		for bin := range bins {
			hertz := float64(bin) * float64(c.Rate) / float64(c.STFT.Size)
			weight := min((hertz-left)/(peak-left), (right-hertz)/(right-peak))
			filters.SetFloat(bin*c.Bands+band, height*max(weight, 0))
		}
	}
	return ir.Constant(filters)
}

// edge returns where band i starts, band i-1 peaks and band i-2 ends, in hertz.
func (c MelConfig) edge(i int) float64 {
	fraction := float64(i) / float64(c.Bands+1)
	if !c.Slaney {
		return compose.MelBetween(c.Low, c.High, fraction)
	}
	low, high := toSlaney(c.Low), toSlaney(c.High)
	return fromSlaney(low + (high-low)*fraction)
}

// Slaney's scale is linear up to a knee, and logarithmic from there.
const (
	kneeHertz = 1000
	kneeMel   = 15
)

var melsPerLog = 27 / math.Log(6.4)

func toSlaney(hertz float64) float64 {
	if hertz < kneeHertz {
		return hertz * kneeMel / kneeHertz
	}
	return kneeMel + melsPerLog*math.Log(hertz/kneeHertz)
}

func fromSlaney(mel float64) float64 {
	if mel < kneeMel {
		return mel * kneeHertz / kneeMel
	}
	return kneeHertz * math.Exp((mel-kneeMel)/melsPerLog)
}
