package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// guests are the loops that a convolution runs on its way. The zero value has none.
type guests struct {
	fusion.Guests
	joint ir.Joint
}

// The fewest bytes that a kernel reads and writes if its joints are worth a measurement. The split
// kernel is for small tensors, and spares them a launch.
const (
	minJoined      = 1 << 20
	minJoinedSplit = 1 << 16
)

// maxJoinedTaps is the largest depthwise filter that leaves a thread registers for a loop.
const maxJoinedTaps = 32

// maxTerms is the most that a thread adds to one of a guest's sums, which do not carry their rounding errors along.
const maxTerms = 1024

// jointCandidates lists our convolutions' kernels that can run a joint.
func (d *Device) jointCandidates(op ir.Joint) []driver.Candidate {
	bytes := op.Core.In[op.Fed()].Bytes() + op.Core.Out[0].Bytes()
	if bytes < minJoinedSplit {
		return nil
	}
	c, ok := hostOf(op)
	if !ok {
		return nil
	}
	candidates := d.splitCandidates(c)
	if bytes >= minJoined {
		candidates = slices.Concat(d.patchCandidates(c), d.residentCandidates(c, c.residentShapes), candidates)
	}
	if bytes >= minJoined && c.suitsDepthwise() && c.Taps() <= maxJoinedTaps {
		candidates = d.depthwiseCandidates(c, c.depthwiseShapes(d.gpu))
	}
	for i := range candidates {
		candidates[i].Name += op.Suffix()
	}
	return candidates
}

// hostOf returns a joint's core with its loops.
func hostOf(op ir.Joint) (convolution, bool) {
	c, ok := coreOf(op)
	if ok {
		c.guests.joint = op
		c.guests.Guests, ok = fusion.GuestsOf(op)
	}
	return c, ok
}

// coreOf returns a joint's core as a convolution, or as one of its gradients.
func coreOf(op ir.Joint) (convolution, bool) {
	call := driver.Call{Op: op.Core.Op, In: op.Core.In, Out: op.Core.Out}
	switch core := call.Op.(type) {
	case ir.Conv, ir.ConvDataGrad:
		return convolutionOf(call), true
	case ir.ConvFilterGrad:
		return convolutionOf(call), !op.After.Present()
	case ir.MatMul:
		c, ok := matmulOf(ir.StridedMatMul{Product: core}, call).asConv()
		return c, ok && !core.TransA
	default:
		return convolution{}, false
	}
}

// hostSource is source for a kernel that takes the structs Before and After.
func (c convolution) hostSource(entry string, defines map[string]any, files ...string) source {
	return source{entry: entry, text: commonHeaders() + kernelText("guest.cuh") + c.guests.Source() + c.rectifiedText(defines, files)}
}

// arguments returns the values of those structs.
func (g guests) arguments(m operands) (before, after []byte) {
	_, first, second := ir.Divide(g.joint, m.in, m.out)
	return g.Before.Argument(addresses(first.In, first.Out)), g.After.Argument(addresses(second.In, second.Out))
}

func addresses(lists ...[]cu.Ptr) (all []uint64) {
	for _, p := range slices.Concat(lists...) {
		all = append(all, uint64(p))
	}
	return all
}

// hosting completes a kernel that leaves so many parts of its guest's sums in the workspace.
func (b *builder) hosting(c convolution, parts int, host *kernel) *kernel {
	g := c.guests
	sums := g.After.Sums()
	if len(sums) == 0 {
		return host
	}
	_, channels := c.widths()
	partial := ir.TypeOf(ir.Float32, parts, len(sums), channels)
	loop := ir.Loop{Shape: ir.Shape{parts, channels}, Reduced: []bool{true, false}}
	for i, s := range sums {
		from := ir.Access{Offset: i * channels, Strides: []int{len(sums) * channels, 1}}
		loop.Body = append(loop.Body, ir.Instr{Fn: ir.Load, DType: ir.Float32, Access: from})
		s.Register = i
		s.Access.Strides = []int{0, s.Access.Strides[len(s.Access.Strides)-1]}
		loop.Stores = append(loop.Stores, s)
	}
	sum := b.fused(ir.Fused{Loops: []ir.Loop{loop}, Out: g.joint.After.Out}, []ir.Type{partial})
	scratch := aligned(partial.Bytes())
	second := &kernel{record: func(s *stream, m operands) error {
		_, _, after := ir.Divide(g.joint, m.in, m.out)
		return sum.record(s, operands{[]cu.Ptr{m.workspace}, after.Out, m.workspace.Add(scratch)})
	}}
	h := &halves{first: host, second: second}
	for _, s := range sums {
		h.late = append(h.late, len(g.joint.Core.Out)+len(g.joint.Before.Out)+s.Access.Operand)
	}
	return h.whole(scratch + sum.workspace)
}
