package quantize

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

// Calibration says how the layers that multiply by a weight round what they read.
type Calibration struct {
	Input ir.Quantization
	State ir.Quantization `json:",omitzero"` // of a recurrent layer
	// Transposed tells a matrix's own products from those of their gradients.
	Transposed bool `json:",omitzero"`
}

// Layer is a convolution, a product of matrices or a recurrent stack, in float32, of data
// and a stored weight.
type Layer struct {
	*ir.Node
	Weight     ir.Storage // of a stack, the first input weights
	Transposed bool
}

// LayerOf returns n as a layer, if it is one.
func LayerOf(n *ir.Node) (Layer, bool) {
	l := Layer{Node: n}
	var weights *ir.Value
	switch op := n.Op.(type) {
	case ir.Conv:
		weights = n.In[1]
	case ir.MatMul:
		if n.In[1].Rank() == 2 {
			weights = n.In[1]
			l.Transposed = op.TransB
		}
	case ir.RNN:
		if n.Out[len(n.Out)-1].DType != ir.Opaque { // which its gradient would need
			weights = n.In[ir.InputWeights.Operand(0)]
		}
	}
	if weights == nil || weights.DType != ir.Float32 || n.In[0].Shape.Size() == 0 || n.Out[0].Shape.Size() == 0 {
		return Layer{}, false
	}
	if weights.Shape.Size()/lastExtent(n.Out[0].Shape) > ir.MaxInt8Depth {
		return Layer{}, false // its sums could overflow
	}
	storage, transposes := storageBehind(weights)
	l.Weight = storage
	l.Transposed = l.Transposed != (transposes%2 == 1)
	data, _ := storageBehind(n.In[0])
	return l, storage != nil && data == nil
}

// storageBehind returns the storage that v merely rearranges, or nil, and the number of
// transposes on the way.
func storageBehind(v *ir.Value) (storage ir.Storage, transposes int) {
	switch v.Node.Op.(type) {
	case ir.Transpose:
		storage, transposes = storageBehind(v.Node.In[0])
		return storage, transposes + 1
	case ir.Identity, ir.Reshape, ir.Slice:
		return storageBehind(v.Node.In[0])
	case ir.Concat:
		storage, transposes = storageBehind(v.Node.In[0])
		for _, part := range v.Node.In[1:] {
			if other, _ := storageBehind(part); other != storage {
				return nil, 0
			}
		}
		return storage, transposes
	}
	return ir.StorageOf(v.Node), 0
}

// Apply rewrites the layers whose weights have a calibration to round their factors.
func Apply(roots []*ir.Value, calibrations map[ir.Storage]Calibration) []*ir.Value {
	return ir.Rewrite(roots, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		l, ok := LayerOf(n)
		c, calibrated := calibrations[l.Weight]
		if !ok || !calibrated || c.Transposed != l.Transposed {
			return nil
		}
		return c.Run(n.Op, in)
	})
}

// Run returns the results of a [Layer]'s op on rounded factors.
func (c Calibration) Run(op ir.Op, in []*ir.Value) []*ir.Value {
	in = slices.Clone(in)
	switch op := op.(type) {
	case ir.RNN:
		return c.recurrent(op.Recurrence, in)
	case ir.Conv:
		// Rounded in ONNX's layout, it exports as runtimes expect.
		in[1] = compose.ChannelsLast(roundedWeights(compose.ChannelsFirst(in[1]), 0))
	case ir.MatMul:
		in[1] = roundedWeights(in[1], op.ChannelAxis(in[1].Type))
	}
	in[0] = rounded(in[0], c.Input)
	return ir.Apply(op, in...)
}

// Reads returns what a calibration must cover of the layer's input and, if it is
// recurrent, of its hidden states.
func (l Layer) Reads() (input *ir.Value, states []*ir.Value) {
	if op, ok := l.Op.(ir.RNN); ok {
		return recurrentReads(op.Recurrence, l.In)
	}
	return l.In[0], nil
}

// rounded returns the numbers that the levels of x stand for.
func rounded(x *ir.Value, q ir.Quantization) *ir.Value {
	step := ir.Float(ir.Float32, 1/float64(q.Scale))
	zero := ir.Int(ir.Uint8, int64(q.Zero))
	return compose.Dequantize(compose.Quantize(x, step, zero), step, zero)
}

// largestByChannel returns the largest magnitude at each place on an axis.
func largestByChannel(w *ir.Value, axis int) *ir.Value {
	return ir.Max.Over(ir.Abs.Of(w), slices.Delete(ir.Axes(w.Rank()), axis, axis+1)...)
}

// weightLevels returns w from -127 to 127, and the levels in a unit.
func weightLevels(w, largest *ir.Value) (levels, scale *ir.Value) {
	const tiniest = 1e-20 // keeps the scale of a channel of zeros finite
	scale = ir.Div.Of(w.Like(math.MaxInt8), ir.Max.Of(largest, w.Like(tiniest)))
	return ir.Round.Of(ir.Mul.Of(w, scale)).Cast(ir.Int8), scale
}

func realWeights(levels, scale *ir.Value) *ir.Value {
	return compose.Dequantize(levels, compose.Reciprocal(scale), ir.Int(ir.Int8, 0))
}

// roundedWeights gives each place on an axis a scale of its own.
func roundedWeights(w *ir.Value, axis int) *ir.Value {
	return realWeights(weightLevels(w, largestByChannel(w, axis)))
}
