package export

import (
	"math"
	"reflect"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

func windowOf(n *ir.Node) ir.Window {
	switch op := n.Op.(type) {
	case ir.Conv:
		return op.Window
	case ir.IntConv:
		return op.Window
	case ir.ConvDataGrad:
		return op.Window
	default:
		return n.Op.(ir.Pool).Window
	}
}

// windowed writes a convolution or a pooling, which ONNX has channels first.
func (e *emitter) windowed(s site) stored {
	n, windows := s[0], collect(s, windowOf)
	w := windows[0]
	channelsFirst := slices.Insert(ir.Axes(w.Rank+1), 1, w.Rank+1)
	out, x := stored{perm: ir.Inverse(channelsFirst)}, e.arranged(n.In[0], channelsFirst)
	as := attributes{"kernel_shape": w.Kernel[:w.Rank], "strides": w.Stride[:w.Rank], "dilations": w.Dilation[:w.Rank]}
	switch op := n.Op.(type) {
	case ir.Conv:
		as["group"] = op.Groups
		if !placeFixed(windows, as) && !placeSame(windows, as) {
			x = e.padded(n, x, windows, 0)
		}
		in := []string{x, e.arranged(n.In[1], channelsFirst), e.laidOut(n.In[ir.BiasOperand], nil)}
		out.name = e.node("Conv", as, slices.DeleteFunc(in, func(name string) bool { return name == "" })...)
	case ir.IntConv:
		out.name = e.integerConv(n, x, e.arranged(n.In[1], channelsFirst), windows, as)
	case ir.ConvDataGrad:
		as["group"] = op.Groups
		placeTransposed(n, windows, as)
		out.name = e.node("ConvTranspose", as, x, e.arranged(n.In[1], channelsFirst))
	case ir.Pool:
		out.name = e.pool(n, x, windows, as)
	}
	return out
}

func all(windows []ir.Window, holds func(ir.Window) bool) bool {
	return !slices.ContainsFunc(windows, func(w ir.Window) bool { return !holds(w) })
}

// widest returns the first window with the most padding at the end that any has.
// Under rounding up that differs between traces, but enough of it may serve all.
func widest(windows []ir.Window) (w ir.Window, servesAll bool) {
	w = windows[0]
	for _, v := range windows {
		for i := range w.Rank {
			w.After[i] = max(w.After[i], v.After[i])
		}
	}
	return w, all(windows, func(v ir.Window) bool {
		w.Input = v.Input
		return v.Before == w.Before && v.Output() == w.Output()
	})
}

// placeFixed sets a padding that gives each trace its windows, if there is one.
func placeFixed(windows []ir.Window, as attributes) bool {
	w, servesAll := widest(windows)
	if servesAll {
		as["pads"] = slices.Concat(w.Before[:w.Rank], w.After[:w.Rank])
	}
	return servesAll
}

// placeSame leaves the padding to auto_pad, if that gives each trace its own.
func placeSame(windows []ir.Window, as attributes) bool {
	w := windows[0]
	for i := range w.Rank {
		if w.Dilation[i] > 1 || w.Kernel[i] < w.Stride[i] { // runtimes refuse these, or disagree
			return false
		}
	}
	for _, rule := range []string{"SAME_UPPER", "SAME_LOWER"} {
		if all(windows, func(v ir.Window) bool { return v == compose.Same(v, rule == "SAME_LOWER") }) {
			as["auto_pad"] = rule
			return true
		}
	}
	return false
}

// padded pads a channels-first image by an operator of its own.
func (e *emitter) padded(n *ir.Node, x string, windows []ir.Window, fill float64) string {
	if w, servesAll := widest(windows); servesAll {
		windows = []ir.Window{w}
	}
	before, after := []size{{0}, {0}}, []size{{0}, {0}}
	for i := range windows[0].Rank {
		before = append(before, collect(windows, func(w ir.Window) int { return w.Before[i] }))
		after = append(after, collect(windows, func(w ir.Window) int { return w.After[i] }))
	}
	return e.node("Pad", nil, x, e.sizeList(n, slices.Concat(before, after)), e.initializer(n.Out[0].Like(fill)))
}

func placeTransposed(n *ir.Node, windows []ir.Window, as attributes) {
	paddings := collect(windows, func(w ir.Window) [2][]int {
		extra := make([]int, w.Rank)
		for i := range extra {
			extra[i] = (w.Before[i] + w.Input[i] + w.After[i] - w.Span(i)) % w.Stride[i]
		}
		return [2][]int{slices.Concat(w.Before[:w.Rank], w.After[:w.Rank]), extra}
	})
	if slices.ContainsFunc(paddings, func(p [2][]int) bool { return !reflect.DeepEqual(p, paddings[0]) }) {
		failVaries(n, "the padding", "use one padding and cut the result with ops.Slice")
	}
	as["pads"], as["output_padding"] = paddings[0][0], paddings[0][1]
}

// pool pads by itself where runtimes disagree on how an average counts padding, or
// refuse padding as wide as the kernel.
func (e *emitter) pool(n *ir.Node, x string, windows []ir.Window, as attributes) string {
	op := n.Op.(ir.Pool)
	w, servesAll := widest(windows)
	most := max(slices.Max(w.Before[:]), slices.Max(w.After[:]))
	if op.Fn == ir.Max {
		if most >= slices.Min(w.Kernel[:w.Rank]) || !placeFixed(windows, as) {
			x = e.padded(n, x, windows, math.Inf(-1))
		}
		return e.node("MaxPool", as, x)
	}
	if most > 0 || !servesAll {
		x = e.padded(n, x, windows, 0)
	}
	as["count_include_pad"] = 1
	return e.node("Mul", nil, e.node("AveragePool", as, x), e.initializer(n.Out[0].Like(float64(op.Taps()))))
}
