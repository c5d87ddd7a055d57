package signal

import (
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/ops"
)

// Masks describes the stripes that [SpecAugment] draws across one axis.
type Masks struct {
	Count int
	// Widest bounds a stripe, whose width is drawn evenly from 0 to that.
	Widest int
	// Share, unless 0, also bounds a stripe to that part of the axis.
	Share float64
}

// AugmentConfig describes the stripes of [SpecAugment].
type AugmentConfig struct{ Time, Frequency Masks }

// SpecAugment zeroes random stripes of a spectrogram [batch, frames, frequencies], in
// training mode. Otherwise it returns x. Each row gets stripes of its own, within its
// number of frames if those are given and not nil. Normalize first, so that zero is the mean.
func SpecAugment(x, frames *gorgonia.Node, c AugmentConfig) *gorgonia.Node {
	return nodes.Compose("SpecAugment", 1, []*gorgonia.Node{x, frames}, func() []*gorgonia.Node {
		t := nodes.TypeOf(x)
		if t.Rank() != 3 || !t.DType.IsFloat() {
			ir.Failf("the spectrogram is %v, want floats [batch, frames, frequencies]", t)
		}
		if frames != nil && !nodes.TypeOf(frames).Shape.Equal(t.Shape[:1]) {
			ir.Failf("the numbers of frames are %v, want one for each of %d rows", nodes.TypeOf(frames), t.Shape[0])
		}
		c.Time.check()
		c.Frequency.check()
		if !graph.Training(x.Graph()) {
			return []*gorgonia.Node{x}
		}
		// The numbers are a node of their own for the reason that dropout's are.
		uniform := ops.Uniform(x.Graph(), t.Shape[0], c.Time.Count+c.Frequency.Count, 2)
		return nodes.Op{Name: "SpecAugment", Optional: 1, Build: nodes.Single(c.build)}.On(x, uniform, frames)
	})[0]
}

func (c AugmentConfig) build(in []*ir.Value) *ir.Value {
	x, uniform := in[0], in[1]
	frames := uniform.Like(float64(x.Shape[1]))
	if in[2] != nil {
		frames = compose.Indices(in[2]).Cast(uniform.DType).Reshape(x.Shape[0], 1, 1)
	}
	frequencies := uniform.Like(float64(x.Shape[2]))
	inTime := c.Time.covered(uniform.Slice(1, 0, c.Time.Count), frames, x.Shape[1])
	inFrequency := c.Frequency.covered(uniform.Slice(1, c.Time.Count, c.Frequency.Count), frequencies, x.Shape[2])
	return compose.Masked(x, ir.Not.Of(ir.Or.Of(inTime.Transpose(0, 2, 1), inFrequency)))
}

func (m Masks) check() {
	if m.Count < 0 || m.Widest < 0 || m.Count > 0 && m.Widest == 0 || !(0 <= m.Share && m.Share <= 1) {
		ir.Failf("the masks are %+v, want a positive Count and Widest, and a Share from 0 to 1", m)
	}
}

// covered returns [batch, 1, extent], true under a stripe. Each stripe takes two uniform
// numbers, and lies within its row's length.
func (m Masks) covered(uniform, lengths *ir.Value, extent int) *ir.Value {
	// upTo turns the ith number into a whole one from 0 to most.
	upTo := func(i int, most *ir.Value) *ir.Value {
		return ir.Floor.Of(ir.Mul.Of(uniform.Slice(2, i, 1), compose.Shift(most, 1)))
	}
	room := lengths
	if m.Share > 0 {
		room = ir.Floor.Of(compose.Scale(lengths, m.Share))
	}
	width := upTo(0, ir.Min.Of(room, room.Like(float64(m.Widest))))
	start := upTo(1, ir.Sub.Of(lengths, width))
	past := ir.Sub.Of(compose.Positions(ir.Int32, ir.Shape{extent}, 0).Cast(uniform.DType), start)
	under := ir.And.Of(ir.LessEqual.Of(past.Like(0), past), ir.Less.Of(past, width))
	return compose.Sum(under.Cast(ir.Int32), 1).Cast(ir.Bool)
}
