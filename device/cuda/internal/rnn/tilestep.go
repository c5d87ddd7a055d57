package rnn

import (
	"reflect"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// way is how an axis of a loop is spread over a grid of threads.
type way uint8

const (
	down    way = iota
	across      // the lanes are neighbours
	inSlots     // each thread has all of the axis

	ways = 2
)

// tiledStep is a step that is all loops, with a way for each axis. Any choice of ways computes
// the same. With a good one, each thread reads what it has written itself.
type tiledStep struct {
	loops   []tiledLoop
	buffers []ir.Type
	ports   []ir.Port
	extents [ways]int // of the largest loop
}

type tiledLoop struct {
	ir.Loop
	ways  []way
	stage int
}

func (l tiledLoop) reduces(w way) bool {
	axis := slices.Index(l.ways, w)
	return axis >= 0 && l.Reduced != nil && l.Reduced[axis]
}

// accesses returns the places of the loop's loads and stores.
func (l tiledLoop) accesses() (all []*ir.Access) {
	for r, instr := range l.Body {
		if instr.Fn == ir.Load {
			all = append(all, &l.Body[r].Access)
		}
	}
	for i := range l.Stores {
		all = append(all, &l.Stores[i].Access)
	}
	return all
}

func tiledStepOf(op ir.FusedScan) *tiledStep {
	s := &tiledStep{buffers: op.Step.Buffers, ports: slices.Clone(op.Ports)}
	for number, stage := range op.Step.Stages {
		loops := stage.Loops
		if stage.Product != nil {
			loops = []ir.Loop{productLoop(stage.Product, s.buffers)}
		}
		for _, loop := range loops {
			loop.Body = slices.Clone(loop.Body)
			loop.Stores = slices.Clone(loop.Stores)
			s.loops = append(s.loops, tiledLoop{Loop: loop, stage: number})
		}
	}
	for buffer := op.Step.States; buffer < op.Step.Inputs; buffer++ {
		s.untranspose(buffer)
		s.mergeWithTwin(buffer, op.Step.States)
	}
	s.chooseWays(op.Step)
	return s
}

// productLoop returns a product as a sum, for weights that fit a row's registers.
func productLoop(p *ir.RowProduct, buffers []ir.Type) ir.Loop {
	loop := ir.Loop{Shape: ir.Shape{p.Blocks, p.Outputs, p.Inputs}, Reduced: []bool{false, false, true}}
	weights := []int{p.Inputs * p.Outputs, 1, p.Outputs}
	if p.Transposed {
		weights = []int{p.Inputs * p.Outputs, p.Inputs, 1}
	}
	d := buffers[p.Result].DType
	loop.Body = []ir.Instr{
		{Fn: ir.Load, DType: d, Access: ir.Access{Operand: p.Vector, Offset: p.Offset, Strides: []int{p.Inputs, 0, 1}}},
		{Fn: ir.Load, DType: d, Access: ir.Access{Operand: p.Weights, Strides: weights}},
		{Fn: ir.Mul, DType: d, Args: [3]int{0, 1}},
	}
	loop.Stores = []ir.Store{{Register: 2, Reduce: ir.Add, Access: ir.Access{Operand: p.Result, Strides: []int{p.Outputs, 1, 0}}}}
	return loop
}

// untranspose has the loops read a transposed matrix as it lies in memory, if all read it whole.
func (s *tiledStep) untranspose(buffer int) {
	port := s.ports[buffer]
	if len(port.Part) != 2 || !slices.Equal(port.Strides, []int{1, port.Part[0]}) {
		return
	}
	var reads []*ir.Access
	for _, loop := range s.loops {
		for _, a := range loop.accesses() {
			if a.Operand != buffer {
				continue
			}
			if !slices.Equal(loop.Shape, port.Part) || !slices.Equal(a.Strides, port.Part.Strides()) {
				return
			}
			reads = append(reads, a)
		}
	}
	for _, a := range reads {
		a.Strides = port.Strides
	}
	s.ports[buffer].Part = ir.Shape{port.Part.Size()}
	s.ports[buffer].Strides = []int{1}
}

// mergeWithTwin has the loops read an earlier input in place of one that lies at the same place.
func (s *tiledStep) mergeWithTwin(buffer, first int) {
	twin := first + slices.IndexFunc(s.ports[first:], func(p ir.Port) bool { return reflect.DeepEqual(p, s.ports[buffer]) })
	for _, loop := range s.loops {
		for _, a := range loop.accesses() {
			if a.Operand == buffer {
				a.Operand = twin
			}
		}
	}
}

// chooseWays lays each matrix across along its memory, and each vector as the loops that meet it do.
func (s *tiledStep) chooseWays(step *ir.RowStep) {
	s.extents = [ways]int{1, 1}
	for i := range s.loops {
		if loop := &s.loops[i]; len(loop.Shape) > 1 {
			loop.ways = matrixWays(*loop)
			extents := [ways]int{loop.Shape[slices.Index(loop.ways, down)], loop.Shape[slices.Index(loop.ways, across)]}
			if extents[down]*extents[across] > s.extents[down]*s.extents[across] {
				s.extents = extents
			}
		}
	}
	for i := range s.loops {
		switch loop := &s.loops[i]; {
		case loop.ways != nil:
		case loop.Shape[0] == 1:
			loop.ways = []way{inSlots}
		case s.extents[down] == 1:
			s.extents[across] = max(s.extents[across], loop.Shape[0])
		case loop.Shape[0] == s.extents[down]*s.extents[across]:
			loop.unflatten(s.extents)
		}
	}

	// Inputs can be read either way. A state is known by its next value.
	laid := map[int]way{}
	note := func(loop tiledLoop) (found []way) {
		for _, a := range loop.accesses() {
			buffer := a.Operand
			if buffer < step.States {
				buffer += step.Inputs
			}
			axis := slices.Index(a.Strides, 1)
			if buffer < step.Inputs || axis < 0 || loop.Shape[axis] == 1 {
				continue
			}
			if w, known := laid[buffer]; known {
				found = append(found, w)
			} else if loop.ways != nil && loop.ways[axis] != inSlots {
				laid[buffer] = loop.ways[axis]
			}
		}
		return found
	}
	for {
		for _, loop := range s.loops {
			note(loop)
		}
		next := slices.IndexFunc(s.loops, func(l tiledLoop) bool { return l.ways == nil && len(note(l)) > 0 })
		if next >= 0 {
			s.loops[next].ways = note(s.loops[next])[:1]
			continue
		}
		if next = slices.IndexFunc(s.loops, func(l tiledLoop) bool { return l.ways == nil }); next < 0 {
			return
		}
		s.loops[next].ways = []way{across}
	}
}

// matrixWays returns the ways of a loop with several axes, of which the last two are spread.
func matrixWays(loop tiledLoop) []way {
	all := slices.Repeat([]way{inSlots}, len(loop.Shape))
	last := len(all) - 1
	all[last-1] = down
	all[last] = across
	for _, a := range loop.accesses() {
		if a.Strides[last-1] == 0 || a.Strides[last] == 0 {
			continue
		}
		if a.Strides[last-1] == 1 {
			slices.Reverse(all[last-1:])
		}
		break
	}
	return all
}

// unflatten gives a loop over all of a matrix its two axes again.
func (l *tiledLoop) unflatten(extents [ways]int) {
	l.Shape = extents[:]
	l.ways = []way{down, across}
	if l.Reduced != nil {
		l.Reduced = slices.Repeat(l.Reduced, ways)
	}
	split := func(a *ir.Access) { a.Strides = []int{a.Strides[0] * extents[across], a.Strides[0]} }
	for r, instr := range l.Body {
		if instr.Fn == ir.Index {
			split(&l.Body[r].Access)
		}
	}
	for _, a := range l.accesses() {
		split(a)
	}
}
