package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// padded returns the task with its widths rounded up to what the kernels take.
// The added units have zero weights, so they change no result.
func (t rnnTask) padded() rnnTask {
	t.input = intmath.RoundUp(t.input, rnn.Multiple)
	t.Hidden = intmath.RoundUp(t.Hidden, rnn.Multiple)
	t.Projection = intmath.RoundUp(t.Projection, rnn.Multiple)
	return t
}

// operandBox returns the box of a forward operand, which is also its gradient's.
func (t rnnTask) operandBox(operand int) box {
	rows, gates := t.Passes()*t.batch, t.Cell.Gates()
	if first := ir.Weight(0).Operand(0); operand >= first {
		pass, w := (operand-first)/int(ir.WeightsPerPass), (operand-first)%int(ir.WeightsPerPass)
		input := box{gates, t.Hidden, t.directions(), t.Width()}
		if pass < t.directions() {
			input = box{gates, t.Hidden, 1, t.input}
		}
		return [...]box{
			ir.InputWeights: input, ir.RecurrentWeights: {gates, t.Hidden, 1, t.Width()},
			ir.InputBias: lines(gates, t.Hidden), ir.RecurrentBias: lines(gates, t.Hidden),
			ir.Peepholes: lines(3, t.Hidden), ir.ProjectionWeights: {1, t.Projection, 1, t.Hidden},
		}[w]
	}
	return [...]box{
		ir.RNNInput: lines(t.tokens(), t.input), ir.RNNLengths: {},
		ir.RNNHidden: lines(rows, t.Width()), ir.RNNCell: lines(rows, t.Hidden), ir.RNNRecurrentMask: lines(rows, t.Width()),
		ir.RNNKeepHidden: lines(rows*t.steps, t.Width()), ir.RNNKeepCell: lines(rows*t.steps, t.Hidden),
	}[operand]
}

// resultBox returns the box of y, the last h or the last c.
func (t rnnTask) resultBox(result int) box {
	return [...]box{lines(t.tokens()*t.directions(), t.Width()), t.operandBox(ir.RNNHidden), t.operandBox(ir.RNNCell)}[result]
}

// standIn is a padded copy that takes the place of an operand or a result.
type standIn struct {
	place, offset int
	given, padded box
}

// rnnPadding runs a plan for the padded task in place of the given one.
type rnnPadding struct {
	task, padded rnnTask
	copier       copier
	operands     []standIn // in the reserve if there is one, where the gradient finds them
}

// padRNN returns a plan for a task, given one for its padded form. That plan
// always gets input weights, and under training an x that is zero past each
// row's length.
func padRNN(b *builder, t rnnTask, inner driver.Plan) driver.Plan {
	p := &rnnPadding{task: t, padded: t.padded(), copier: b.copier()}
	reserve, work := layout{driver.Aligned(inner.Reserve)}, layout{driver.Aligned(inner.Kernels[0].Workspace())}
	home := &work
	if t.Train {
		home = &reserve
	}
	for i := range t.Operands() {
		identity := !t.has(i) && (i == ir.InputWeights.Operand(0) || i == ir.InputWeights.Operand(t.directions()-1))
		masked := i == ir.RNNInput && t.Train && t.has(ir.RNNLengths)
		if t.has(i) || identity {
			p.operands = p.add(p.operands, home, standIn{place: i, given: t.operandBox(i), padded: p.padded.operandBox(i)}, identity || masked)
		}
	}
	plan := driver.Plan{Reserve: reserve.size, Kernels: []driver.Kernel{p.forward(inner.Kernels[0].(*kernel), work)}}
	if len(inner.Kernels) > 1 {
		plan.Kernels = append(plan.Kernels, p.backward(inner.Kernels[1].(*kernel)))
	}
	return plan
}

// add finds room for a stand-in, unless the tensor will do as it is.
func (p *rnnPadding) add(list []standIn, room *layout, s standIn, always bool) []standIn {
	if s.given == s.padded && !always {
		return list
	}
	s.offset = room.take(p.task.bytes(s.padded.size()))
	return append(list, s)
}

// results lists the stand-ins for y and the last states, or for their
// gradients, which lie in types from first on.
func (p *rnnPadding) results(room *layout, types []ir.Type, first int) (list []standIn) {
	for i, t := range types[first:min(first+3, len(types))] {
		if t.DType.IsFloat() {
			list = p.add(list, room, standIn{place: first + i, given: p.task.resultBox(i), padded: p.padded.resultBox(i)}, false)
		}
	}
	return list
}

// substitute returns pointers with the stand-ins in their places, and the
// copies that fill the stand-ins and that empty them.
func (p *rnnPadding) substitute(pointers []cu.Ptr, home cu.Ptr, list []standIn) (replaced []cu.Ptr, fill, empty []copyArgs) {
	replaced = slices.Clone(pointers)
	for _, s := range list {
		replaced[s.place] = home.Add(s.offset)
		fill = append(fill, newCopy(p.task.DType, replaced[s.place], s.padded, pointers[s.place], s.given))
		empty = append(empty, newCopy(p.task.DType, pointers[s.place], s.given, replaced[s.place], s.padded))
	}
	return replaced, fill, empty
}

func (p *rnnPadding) forward(inner *kernel, work layout) *kernel {
	t := p.task
	results := p.results(&work, t.calls[0].Out, 0)
	return &kernel{workspace: work.size, alone: inner.alone, record: func(s *stream, m operands) error {
		home := m.workspace
		if t.Train {
			home = m.out[t.reserveResult()]
		}
		in, fill, _ := p.substitute(m.in, home, p.operands)
		if len(fill) > 0 && p.operands[0].place == ir.RNNInput {
			fill[0].lengths, fill[0].batch = m.in[ir.RNNLengths], int32(t.batch)
		}
		out, _, empty := p.substitute(m.out, m.workspace, results)
		return p.around(s, fill, inner, operands{in: in, out: out, workspace: m.workspace}, empty)
	}}
}

func (p *rnnPadding) backward(inner *kernel) *kernel {
	t, work := p.task, layout{driver.Aligned(inner.workspace)}
	given := p.results(&work, t.calls[1].In, t.gradOperand(ir.RNNGradDY))
	var gradients []standIn
	for _, s := range p.operands {
		if t.calls[1].Out[s.place].Present() {
			gradients = p.add(gradients, &work, s, false)
		}
	}
	return &kernel{workspace: work.size, alone: inner.alone, record: func(s *stream, m operands) error {
		in, _, _ := p.substitute(m.in, m.in[t.gradOperand(ir.RNNGradReserve)], p.operands)
		in, fill, _ := p.substitute(in, m.workspace, given)
		out, _, empty := p.substitute(m.out, m.workspace, gradients)
		return p.around(s, fill, inner, operands{in: in, out: out, workspace: m.workspace}, empty)
	}}
}

func (p *rnnPadding) around(s *stream, before []copyArgs, inner *kernel, m operands, after []copyArgs) error {
	if err := p.copier.record(s, before); err != nil {
		return err
	}
	if err := inner.record(s, m); err != nil {
		return err
	}
	return p.copier.record(s, after)
}
