package rnn

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/cell"
)

// Scan is an [ir.FusedScan] as the kernels take it, however they divide it.
type Scan struct {
	op    ir.FusedScan
	dtype ir.DType // of the products
	// extents and ports have one more row axis than the op's, in front, of a single row.
	extents ir.Shape
	ports   []ir.Port
	// batchAxis is the longest row axis along which all weights are shared.
	batchAxis int

	buffers  []ir.Type
	loops    [][]ir.Loop // before each product, and after the last
	products []*scanProduct
	// varies holds, for each buffer, the row axes along which it differs.
	varies []axisSet
	// isUnitwise says that a core can take its units of every loop, and meet the other cores
	// only in the products.
	isUnitwise bool
}

// scanProduct is a product whose result, in a step that is unitwise, is cut into gates.
type scanProduct struct {
	ir.RowProduct
	gates []span
}

// TakesScan reports whether there are kernels for a scan.
func TakesScan(op ir.FusedScan) bool {
	d := productType(op.Step)
	isOther := func(p *ir.RowProduct) bool { return op.Step.Buffers[p.Result].DType != d }
	if !d.IsFloat() || slices.ContainsFunc(op.Step.Products(), isOther) {
		return false
	}
	return !op.Scan.Stops || NewScan(op).isOneBlock()
}

func productType(step *ir.RowStep) ir.DType {
	if products := step.Products(); len(products) > 0 {
		return step.Buffers[products[0].Result].DType
	}
	return ir.Float32
}

// NewScan prepares a scan that [TakesScan] has accepted.
func NewScan(op ir.FusedScan) *Scan {
	s := &Scan{op: op, dtype: productType(op.Step), extents: slices.Concat(ir.Shape{1}, op.Rows), ports: slices.Clone(op.Ports)}
	for i, p := range s.ports {
		s.ports[i].Rows = slices.Concat([]int{0}, p.Rows)
	}
	if !s.takeFormula() {
		s.takeStages()
	}
	for axis, extent := range s.extents {
		differs := func(p *scanProduct) bool { return s.ports[p.Weights].Rows[axis] != 0 }
		if extent > s.extents[s.batchAxis] && !slices.ContainsFunc(s.products, differs) {
			s.batchAxis = axis
		}
	}
	s.findVariation()
	return s
}

// takeFormula joins the step's loops into as few as can be, if they are unitwise.
func (s *Scan) takeFormula() bool {
	step := s.op.Step
	f, err := cell.Unitwise(step)
	if err != nil {
		return false
	}
	staged := f.Stage(step.Buffers, s.dtype)
	s.buffers = staged.Buffers
	s.loops = staged.Loops
	isSingle := func(l ir.Loop) bool { return l.Shape[0] == 1 }
	s.isUnitwise = !slices.ContainsFunc(slices.Concat(s.loops...), isSingle)
	for i, original := range step.Products() {
		p := &scanProduct{RowProduct: *original}
		p.Vector = staged.Operands[i].Buffer
		p.Offset = staged.Operands[i].Offset
		p.Result = staged.Results[i]
		for _, leaf := range ir.Permute(f.Leaves, f.Phases[i].Results) {
			p.gates = append(p.gates, span{leaf.Offset, leaf.Offset + leaf.Width})
			s.isUnitwise = s.isUnitwise && leaf.Width > 0
		}
		s.products = append(s.products, p)
	}
	return true
}

// takeStages takes the step as it is, but widens the products' vectors.
func (s *Scan) takeStages() {
	s.buffers = slices.Clone(s.op.Step.Buffers)
	var loops []ir.Loop
	for _, stage := range s.op.Step.Stages {
		loops = append(loops, stage.Loops...)
		if stage.Product == nil {
			continue
		}
		p := &scanProduct{RowProduct: *stage.Product}
		if s.buffers[p.Vector].DType != s.dtype {
			wide := ir.TypeOf(s.dtype, p.Blocks*p.Inputs)
			to := ir.Access{Operand: len(s.buffers), Strides: []int{1}}
			loops = append(loops, nest.Copy(s.dtype, wide.Shape, to, ir.Access{Operand: p.Vector, Offset: p.Offset, Strides: []int{1}}))
			s.buffers = append(s.buffers, wide)
			p.Vector = to.Operand
			p.Offset = 0
		}
		s.loops = append(s.loops, loops)
		s.products = append(s.products, p)
		loops = nil
	}
	s.loops = append(s.loops, loops)
}

// uses reports whether a loop reads or writes a buffer, or a product takes it as its vector or result.
func (s *Scan) uses(buffer int) bool {
	for _, l := range slices.Concat(s.loops...) {
		if slices.ContainsFunc(nest.Accesses(l), func(a ir.Access) bool { return a.Operand == buffer }) {
			return true
		}
	}
	return slices.ContainsFunc(s.products, func(p *scanProduct) bool { return p.Vector == buffer || p.Result == buffer })
}

// advancesInPlace reports whether a state's next value can overwrite it.
func (s *Scan) advancesInPlace(state int) bool {
	next := s.op.Step.Inputs + state
	overwritten := false
	for i, loops := range s.loops {
		for _, l := range loops {
			writes := slices.ContainsFunc(l.Stores, func(store ir.Store) bool { return store.Access.Operand == next })
			for _, instr := range l.Body {
				if instr.Fn != ir.Load || instr.Access.Operand != state {
					continue
				}
				isAlike := func(store ir.Store) bool {
					a := store.Access
					return a.Operand == next && a.Offset == instr.Access.Offset && slices.Equal(a.Strides, instr.Access.Strides)
				}
				if overwritten || writes && (l.Reduced != nil || !slices.ContainsFunc(l.Stores, isAlike)) {
					return false
				}
			}
			overwritten = overwritten || writes
		}
		if overwritten && i < len(s.products) && s.products[i].Vector == state {
			return false
		}
	}
	return true
}
