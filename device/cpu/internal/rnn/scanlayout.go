package rnn

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// layout says where a scan's buffers lie under one split. Operands and results are used where
// they are, if they can be. All else lies in a block's private memory.
type layout struct {
	*Scan
	Split
	box []int // the extents of a whole block
	// homes has one for each buffer, and then one for each port that is copied.
	homes        []home
	alias        []int // the home of each buffer
	privateBytes int
	// These copy between ports and private memory: before and after all steps, and each one.
	first, last, before, after []ir.Loop
	// byUnits says that shares divide the loops by their units rather than by their rows.
	byUnits bool
}

// home is where a buffer lies.
type home struct {
	dtype            ir.DType
	isPort, isOutput bool
	tensor           int
	// These are bytes: up to the first element, from one step of time to the next, and from
	// the place in even steps to that in odd ones.
	offset, step, flip int
	// These are elements: from row to row on each axis, and within a row.
	rows    []int
	element int
}

func (s *Scan) layOut(split Split) *layout {
	l := &layout{Scan: s, Split: split, box: s.box(split), homes: make([]home, len(s.buffers)), alias: ir.Axes(len(s.buffers))}
	step := s.op.Step
	for i := range s.buffers {
		switch role := step.Role(i); {
		case role == ir.CurrentState:
			l.placeState(i)
		case role == ir.NextState || !s.uses(i):
		case role == ir.Temporary:
			l.homes[i] = l.private(i, l.isShared(i))
		case l.fits(i):
			l.homes[i] = l.port(i)
			if len(s.ports[i].Strides) > 0 {
				l.homes[i].element = s.ports[i].Strides[0]
			}
		default:
			l.homes[i] = l.private(i, false)
			copies := map[ir.Role]*[]ir.Loop{ir.SharedInput: &l.first, ir.StepInput: &l.before, ir.StepOutput: &l.after}[role]
			*copies = append(*copies, l.copying(i, i))
		}
	}
	l.byUnits = s.isUnitwise && split.Shares > 1 && len(l.before)+len(l.after) == 0
	return l
}

// isShared reports whether other cores may still be reading a buffer when one has done its step.
func (l *layout) isShared(buffer int) bool {
	return l.Shares > 1 && slices.ContainsFunc(l.products, func(p *scanProduct) bool { return p.Vector == buffer })
}

// placeState has a state's two buffers trade places after each step, unless they can be one.
func (l *layout) placeState(state int) {
	next := l.op.Step.Inputs + state
	isTested := l.op.Scan.Stops && state == condition // by each share, while another may be ahead
	inPlace := l.advancesInPlace(state) && !l.isShared(state) && !isTested
	current := l.private(state, !inPlace)
	l.homes[state] = current
	current.offset += current.flip
	current.flip = -current.flip
	l.homes[next] = current
	if inPlace {
		l.alias[next] = state
	}
	l.first = append(l.first, l.copying(state, state))
	l.last = append(l.last, l.copying(state, next))
}

// fits reports whether the loops can use a port where it is.
func (l *layout) fits(buffer int) bool {
	p := l.ports[buffer]
	switch {
	case slices.Min(p.Rows) < 0 || buffer >= l.op.Step.Inputs && l.isRepeated(p):
		return false
	case l.Across:
		return len(p.Part) <= 1 && p.Rows[l.laneAxis()] <= 1
	}
	return p.IsDense()
}

// isRepeated reports whether several rows have the same part of a port.
func (l *layout) isRepeated(p ir.Port) bool {
	for axis, stride := range p.Rows {
		if stride == 0 && l.extents[axis] > 1 {
			return true
		}
	}
	return false
}

func (l *layout) port(number int) home {
	p, d := l.ports[number], l.buffers[number].DType
	return home{
		dtype:    d,
		isPort:   true,
		isOutput: number >= l.op.Step.Inputs,
		tensor:   p.Tensor,
		offset:   p.Offset * d.Size(),
		step:     p.Step * d.Size(),
		rows:     p.Rows,
		element:  1,
	}
}

// private finds room for a buffer, or for two that take turns.
func (l *layout) private(buffer int, twice bool) home {
	t := l.buffers[buffer]
	h := home{dtype: t.DType, offset: l.privateBytes, rows: make([]int, len(l.box)), element: 1}
	size, lanes := t.Shape.Size(), -1
	varies := l.varies[buffer].has
	switch {
	case l.Across && varies(l.laneAxis()):
		lanes = l.laneAxis()
		h.rows[lanes] = 1
		h.element = l.box[lanes]
		size *= h.element
	case len(l.products) > 0 && (l.Shares > 1 || size*t.DType.Size()%aliasing == 0):
		size = pitch(size*t.DType.Size()) / t.DType.Size()
	}
	for axis, extent := range slices.Backward(l.box) {
		if axis != lanes && varies(axis) {
			h.rows[axis] = size
			size *= extent
		}
	}
	bytes := intmath.RoundUp(size*t.DType.Size(), cacheLine) + cacheLine
	if twice {
		h.flip = bytes
	}
	l.privateBytes += bytes + h.flip
	return h
}

// copying gives a port a home, and returns the loop that copies between it and a buffer.
func (l *layout) copying(buffer, port int) ir.Loop {
	p := l.ports[port]
	inside := ir.Access{Operand: buffer, Strides: p.Part.Strides()}
	outside := ir.Access{Operand: len(l.homes), Strides: p.Strides}
	l.alias = append(l.alias, outside.Operand)
	l.homes = append(l.homes, l.port(port))
	if l.homes[outside.Operand].isOutput {
		return nest.Copy(l.buffers[buffer].DType, p.Part, outside, inside)
	}
	return nest.Copy(l.buffers[buffer].DType, p.Part, inside, outside)
}

// described returns the homes as the loops' compiler takes them.
func (l *layout) described() []nest.Buffer {
	buffers := make([]nest.Buffer, len(l.homes))
	for i, h := range l.homes {
		buffers[i] = nest.Buffer{DType: h.dtype, Ahead: either(l.op.Scan.Reverse, -h.step, h.step)}
	}
	return buffers
}

// origins returns each block's first row. Blocks that share their weights are neighbours.
func (l *layout) origins() [][]int {
	all := [][]int{make([]int, len(l.box))}
	axes := ir.Axes(len(l.box))
	if len(l.products) > 0 {
		axes = append(slices.Delete(axes, l.batchAxis, l.batchAxis+1), l.batchAxis)
	}
	for _, axis := range axes {
		var longer [][]int
		for _, origin := range all {
			for at := 0; at < l.extents[axis]; at += l.box[axis] {
				longer = append(longer, ir.Shape(origin).With(axis, at))
			}
		}
		all = longer
	}
	return all
}

// columnsOf returns each share's columns of a product.
func (l *layout) columnsOf(p *scanProduct) [][]span {
	if l.byUnits {
		return l.columns(p.gates)
	}
	return l.columns([]span{{0, p.Outputs}})
}
