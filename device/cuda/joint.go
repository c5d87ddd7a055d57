package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// guests are what a convolution runs on its way. The zero value has none.
type guests struct {
	fusion.Guests
	joint ir.Joint
}

// The fewest bytes that a kernel reads and writes if its joints are worth a measurement. The split
// kernel is for small tensors, and spares them a launch. A twin of smaller ones reads them from the
// cache, and runs beside the steps that follow, which a measurement of it alone does not show.
const (
	minJoined      = 1 << 20
	minJoinedSplit = 1 << 16
	minTwinned     = 1 << 25
)

// maxJoinedTaps is the largest depthwise filter that leaves a thread registers for a loop.
const maxJoinedTaps = 32

// maxTerms is the most that a thread adds to one of a guest's sums, which do not carry their rounding errors along.
const maxTerms = 1024

// jointCandidates lists our convolutions' kernels that can run a joint.
func (d *Device) jointCandidates(op ir.Joint) []driver.Candidate {
	bytes := op.Core.In[op.Fed()].Bytes() + op.Core.Out[0].Bytes()
	if bytes < minJoinedSplit || op.Twin.Present() && bytes < minTwinned {
		return nil
	}
	c, ok := hostOf(op)
	var candidates []driver.Candidate
	switch {
	case !ok:
	case op.Twin.Present():
		candidates = d.residentCandidates(c, c.residentShapes)
	case bytes < minJoined:
		candidates = d.splitCandidates(c)
	case c.suitsDepthwise() && c.Taps() <= maxJoinedTaps:
		candidates = d.depthwiseCandidates(c, c.depthwiseShapes(d.gpu))
	default:
		candidates = slices.Concat(d.streamedCandidates(c), d.patchCandidates(c), d.residentRivals(c), d.splitCandidates(c))
	}
	for i := range candidates {
		candidates[i].Name += op.Suffix()
	}
	return candidates
}

// hostOf returns a joint's core with its guests.
func hostOf(op ir.Joint) (convolution, bool) {
	c, ok := coreOf(op)
	if !ok || op.Twin.Present() && !areBothGradients(op) {
		return c, false
	}
	c.guests.joint = op
	c.guests.Guests, ok = fusion.GuestsOf(op)
	return c, ok
}

// areBothGradients reports whether a joint's core and twin are the gradients of one convolution's input and filter.
func areBothGradients(op ir.Joint) bool {
	input, ofInput := op.Core.Op.(ir.ConvDataGrad)
	filter, ofFilter := op.Twin.Op.(ir.ConvFilterGrad)
	return ofInput && ofFilter && input.Convolution == filter.Convolution && op.Shared == 1 && op.Twin.In[0].Equal(op.Core.Out[0])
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
	at := ir.Divide(g.joint, m.in, m.out)
	return g.Before.Argument(addresses(at.Before.In, at.Before.Out)), g.After.Argument(addresses(at.After.In, at.After.Out))
}

// leaveResult reports whether the kernel must store its own result.
func (g guests) leaveResult() bool { return g.After == nil || g.joint.KeepsDrain }

func (g guests) hasTwin() bool { return g.joint.Twin.Present() }

func addresses(lists ...[]cu.Ptr) (all []uint64) {
	for _, p := range slices.Concat(lists...) {
		all = append(all, uint64(p))
	}
	return all
}

// partials are the sums that a kernel leaves in the workspace: those of the loop after it, and then those of its twin.
type partials struct{ after, twin ir.Type }

func (p partials) twinOffset() int { return driver.Aligned(p.after.Bytes()) }

func (p partials) bytes() int { return p.twinOffset() + driver.Aligned(p.twin.Bytes()) }

// partials returns those of a kernel that makes its guests' sums in so many parts.
func (c convolution) partials(parts int) partials {
	_, channels := c.widths()
	weights := 0
	if c.guests.hasTwin() {
		weights = c.filter.Shape.Size()
	}
	return partials{
		after: ir.TypeOf(ir.Float32, parts, len(c.guests.After.Sums()), channels),
		twin:  ir.TypeOf(ir.Float32, parts, weights),
	}
}

// hosting completes such a kernel.
func (b *builder) hosting(c convolution, parts int, host *kernel) *kernel {
	op := c.guests.joint
	p := c.partials(parts)
	totals := ir.Fused{Out: slices.Concat(op.After.Out, op.Twin.Out)}
	if sums := c.guests.After.Sums(); len(sums) > 0 {
		totals.Loops = append(totals.Loops, channelTotals(sums, p.after))
	}
	if c.guests.hasTwin() {
		totals.Loops = append(totals.Loops, rowTotal(p.twin, 1, len(op.After.Out)))
	}
	if len(totals.Loops) == 0 {
		return host
	}
	sum := b.fused(totals, []ir.Type{p.after, p.twin})
	first := len(op.Core.Out) + len(op.Before.Out) // of the results that it has
	h := &halves{first: host}
	h.second = &kernel{record: func(s *stream, m operands) error {
		in := []cu.Ptr{m.workspace, m.workspace.Add(p.twinOffset())}
		return sum.record(s, operands{in, m.out[first:], m.workspace.Add(p.bytes())})
	}}
	for _, l := range totals.Loops {
		for _, s := range l.Stores {
			h.late = append(h.late, first+s.Access.Operand)
		}
	}
	return h.whole(p.bytes() + sum.workspace)
}

// channelTotals returns the loop that makes some sums from their parts, which are its first operand.
func channelTotals(sums []ir.Store, partial ir.Type) ir.Loop {
	parts, channels := partial.Shape[0], partial.Shape[2]
	loop := ir.Loop{Shape: ir.Shape{parts, channels}, Reduced: []bool{true, false}}
	for i, s := range sums {
		from := ir.Access{Offset: i * channels, Strides: []int{len(sums) * channels, 1}}
		loop.Body = append(loop.Body, ir.Instr{Fn: ir.Load, DType: ir.Float32, Access: from})
		s.Register = i
		s.Access.Strides = []int{0, s.Access.Strides[len(s.Access.Strides)-1]}
		loop.Stores = append(loop.Stores, s)
	}
	return loop
}
