package stockops

import (
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/ir"
)

// Check fails through [ir.Failf] at the traces of Gorgonia's having merged nodes
// that hash alike but may differ. That cannot be undone in g: what the second
// node was meant to be is lost.
func Check(g *gorgonia.ExprGraph, nodes gorgonia.Nodes) {
	h := readHistory(g)
	merged := slices.DeleteFunc(slices.Clone(nodes), func(n *gorgonia.Node) bool { return !h.rebuilt(n) })
	if len(merged) == 0 {
		return
	}
	for _, n := range merged {
		checkSettings(n)
	}
	hashes := map[uint32]*gorgonia.Node{}
	for _, n := range nodes {
		if twin := hashes[n.Hashcode()]; twin != nil && (h.sharesUse(twin) || h.sharesUse(n)) {
			ir.Failf("%s and %s have the same hash, so Gorgonia has merged what was computed from them; give an input another name",
				twin.Name(), n.Name())
		}
		hashes[n.Hashcode()] = n
	}
	h.checkOperands(g.AllNodes(), merged)
}

// slicePeriod is how far apart slices are that Gorgonia takes for the same.
const slicePeriod = 256

// checkSettings refuses a merged node whose hash leaves out some of its settings.
func checkSettings(n *gorgonia.Node) {
	var what, remedy string
	switch op := n.Op(); kind(op) {
	case "":
		if op != nil {
			return
		}
		what, remedy = "inputs without a name", "name each with gorgonia.WithName"
		if IsNamed(n) {
			what, remedy = "inputs named "+n.Name(), "make the input once, or give each its own name"
		}
	case "randomOp":
		what, remedy = "random nodes", "slice one larger node, or use ops.Uniform"
	case "dropoutOp":
		what, remedy = "dropouts of one node", "use ops.Dropout"
	case "softmaxOp", "sparsemaxOp":
		what, remedy = "softmaxes of one node", "build it once, or use ops.Softmax and ops.LogSoftmax"
	case "BatchNormOp", "GroupNormOp":
		what, remedy = "normalizations of one node", "build it once, or use package nn"
	case "ctcLossOp":
		what, remedy = "CTC losses of the same nodes", "build it once, or use ops.CTC"
	case "yoloOp":
		what, remedy = "YOLOv3 layers of one node", "build it once"
	case "im2colOp":
		if !hidesDilation(op, "h", "strideH") && !hidesDilation(op, "w", "strideW") {
			return
		}
		what, remedy = "convolutions of one image, whose dilations it cannot tell apart,", "use package conv"
	case "sliceOp":
		s := sliceOf(n)
		if IsGradient(n) || s.Start < slicePeriod && s.Start+slicePeriod+(s.Count-1)*s.Step >= Children(n)[0].Shape()[s.Axis] {
			return
		}
		what, remedy = "slices, which it cannot tell apart if their bounds differ by a multiple of 256,", "build each once, or use ops.Slice"
	default:
		return
	}
	ir.Failf("Gorgonia has merged two %s into one node of type %v; %s", what, must(TypeOf(n)), remedy)
}

// hidesDilation reports whether two dilations can give one output extent.
func hidesDilation(op gorgonia.Op, kernel, stride string) bool {
	taps := private[int](op, kernel)
	return taps > 1 && taps <= private[int](op, stride)
}
