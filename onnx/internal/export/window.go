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
	if slices.ContainsFunc(windows, func(v ir.Window) bool {
		return v.Kernel != w.Kernel || v.Stride != w.Stride || v.Dilation != w.Dilation
	}) {
		failVaries(n, "a window")
	}
	as := attributes{"kernel_shape": w.Kernel[:w.Rank], "strides": w.Stride[:w.Rank], "dilations": w.Dilation[:w.Rank]}
	switch op := n.Op.(type) {
	case ir.Conv:
		as["group"] = op.Groups
		place(n, windows, as)
		in := []string{x, e.arranged(n.In[1], channelsFirst), e.laidOut(n.In[ir.BiasOperand], nil)}
		out.name = e.node("Conv", as, slices.DeleteFunc(in, func(name string) bool { return name == "" })...)
	case ir.ConvDataGrad:
		as["group"] = op.Groups
		placeTransposed(n, windows, as)
		out.name = e.node("ConvTranspose", as, x, e.arranged(n.In[1], channelsFirst))
	case ir.Pool:
		place(n, windows, as)
		out.name = e.pool(n, x, as)
	}
	return out
}

// place sets the padding that gives each trace its windows. Under rounding up,
// the padding at the end differs between traces, but enough of it serves all.
func place(n *ir.Node, windows []ir.Window, as attributes) {
	w := windows[0]
	for _, v := range windows {
		for i := range w.Rank {
			w.After[i] = max(w.After[i], v.After[i])
		}
	}
	all := func(holds func(v ir.Window) bool) bool {
		return !slices.ContainsFunc(windows, func(v ir.Window) bool { return !holds(v) })
	}
	switch {
	case all(func(v ir.Window) bool {
		w.Input = v.Input
		return v.Before == w.Before && v.Output() == w.Output()
	}):
		as["pads"] = slices.Concat(w.Before[:w.Rank], w.After[:w.Rank])
	case all(func(v ir.Window) bool { return v == compose.Same(v, false) }):
		as["auto_pad"] = "SAME_UPPER"
	case all(func(v ir.Window) bool { return v == compose.Same(v, true) }):
		as["auto_pad"] = "SAME_LOWER"
	default:
		failVaries(n, "the padding")
	}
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
		failVaries(n, "the padding")
	}
	as["pads"], as["output_padding"] = paddings[0][0], paddings[0][1]
}

func (e *emitter) pool(n *ir.Node, x string, as attributes) string {
	op, d := n.Op.(ir.Pool), n.Out[0].DType
	pads, _ := as["pads"].([]int)
	// Runtimes disagree on how an average counts padding, and refuse padding as
	// wide as the kernel.
	if pads != nil && slices.Max(pads) > 0 && (op.Fn == ir.Add || slices.Max(pads) >= slices.Min(op.Kernel[:op.Rank])) {
		fill := ir.Float(d, 0)
		if op.Fn == ir.Max {
			fill = ir.Float(d, math.Inf(-1))
		}
		x = e.node("Pad", nil, x, e.ints(slices.Concat([]int{0, 0}, pads[:op.Rank], []int{0, 0}, pads[op.Rank:])...), e.initializer(fill))
		delete(as, "pads")
	}
	if op.Fn == ir.Max {
		return e.node("MaxPool", as, x)
	}
	as["count_include_pad"] = 1
	return e.node("Mul", nil, e.node("AveragePool", as, x), e.initializer(ir.Float(d, float64(op.Taps()))))
}
