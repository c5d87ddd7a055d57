package cell

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
)

// rows are the axes along which a step's elements never meet, such as a batch's. A row
// axis may be the outer factor of a tensor's axis.
type rows struct {
	extents ir.Shape
	of      map[axis]int // which row axis a tensor's axis begins with
}

// axis is one axis of one value.
type axis struct {
	value  *ir.Value
	number int
}

// along returns the value's axis for each row axis, or -1.
func (r rows) along(v *ir.Value) []int {
	axes := slices.Repeat([]int{-1}, len(r.extents))
	for number := range v.Shape {
		if row, ok := r.of[axis{v, number}]; ok {
			axes[row] = number
		}
	}
	return axes
}

// share returns the shape of one row's part of v.
func (r rows) share(v *ir.Value) ir.Shape {
	shape := slices.Clone(v.Shape)
	for row, number := range r.along(v) {
		if number >= 0 {
			shape[number] /= r.extents[row]
		}
	}
	return shape
}

// part returns a body for one row. The rule, unless nil, may replace further nodes.
func (r rows) part(body *ir.Body, rule rewriter) *ir.Body {
	part := &ir.Body{}
	for i, v := range body.In {
		part.In = append(part.In, ir.Apply(ir.Input{Index: i, Type: ir.Type{DType: v.DType, Shape: r.share(v)}})[0])
	}
	part.Out = ir.Rewrite(body.Out, func(n *ir.Node, in []*ir.Value) []*ir.Value {
		switch op := n.Op.(type) {
		case ir.Input:
			return part.In[op.Index : op.Index+1]
		case ir.Reshape:
			return ir.Apply(ir.Reshape{Shape: r.share(n.Out[0])}, in...)
		case ir.Broadcast:
			return ir.Apply(ir.Broadcast{Shape: r.share(n.Out[0])}, in...)
		}
		if rule == nil {
			return nil
		}
		return rule(n, in)
	})
	return part
}

// search says how to look for rows.
type search struct {
	// given, unless nil, marks the values to take as they are, whatever makes them.
	given func(*ir.Value) bool
	// kernels allows those that no recurrent kernel holds.
	kernels bool
	// parallel allows what only a device with many threads holds in a recurrent kernel.
	parallel bool
}

// rows returns the rows of the largest state. The first roots are the states' next values.
func (how search) rows(states, roots []*ir.Value) (rows, error) {
	s := axisSets{leader: map[axis]axis{}}
	var all []*ir.Value
	seen := map[*ir.Node]bool{}
	var visit func(values []*ir.Value) error
	visit = func(values []*ir.Value) error {
		for _, v := range values {
			if v == nil || seen[v.Node] {
				continue
			}
			seen[v.Node] = true
			all = append(all, v.Node.Out...)
			if how.given != nil && how.given(v) {
				continue
			}
			if err := visit(v.Node.In); err != nil {
				return err
			}
			if held := s.relate(v.Node) || how.kernels && s.relateKernel(v.Node) || how.parallel && s.relateParallel(v.Node); !held {
				return fmt.Errorf("no recurrent kernel holds a %s", v.Node.Op.Name())
			}
		}
		return nil
	}
	if err := visit(slices.Concat(states, roots)); err != nil {
		return rows{}, err
	}
	for i, state := range states {
		s.align(state, roots[i])
	}
	if len(states) == 0 {
		return rows{}, nil
	}
	largest := slices.MaxFunc(states, func(a, b *ir.Value) int { return a.Shape.Size() - b.Shape.Size() })
	r := s.rowsOf(largest, all)
	for _, root := range roots {
		s.adopt(r, root, largest, all)
	}
	return r, nil
}

// axisSets sorts axes into sets that run in step. Those along which elements meet are all
// in the set of the zero axis.
type axisSets struct{ leader map[axis]axis }

var mixed axis

func (s axisSets) find(a axis) axis {
	leader, follows := s.leader[a]
	if !follows {
		return a
	}
	leader = s.find(leader)
	s.leader[a] = leader
	return leader
}

func (s axisSets) union(a, b axis) {
	for _, each := range []axis{a, b} {
		if each != mixed && each.value.Shape[each.number] == 1 {
			return
		}
	}
	a, b = s.find(a), s.find(b)
	if a == mixed {
		a, b = b, a
	}
	if a != b {
		s.leader[a] = b
	}
}

// align relates the axes of v to those of a result that it broadcasts to.
func (s axisSets) align(v, result *ir.Value) {
	for number := range v.Shape {
		s.union(axis{v, number}, axis{result, number + result.Rank() - v.Rank()})
	}
}

// mix notes that elements meet along some of v's axes.
func (s axisSets) mix(v *ir.Value, numbers ...int) {
	for _, number := range numbers {
		s.union(axis{v, number}, mixed)
	}
}

// relate reports whether a recurrent kernel can hold n, and if so relates its axes.
func (s axisSets) relate(n *ir.Node) bool {
	out := n.Out[0]
	alignAll := func(result *ir.Value) {
		for _, v := range n.In {
			if v != nil {
				s.align(v, result)
			}
		}
	}
	switch op := n.Op.(type) {
	case ir.Input, ir.Scalar, ir.Variable:
	case ir.Iota:
		s.mix(out, 0)
	case ir.Map, ir.Broadcast, ir.Identity:
		alignAll(out)
	case ir.Reduce:
		alignAll(out)
		s.mix(n.In[0], op.Axes...)
	case ir.Normalize:
		alignAll(out)
		s.align(n.Out[1], out)
		s.align(n.Out[2], out)
		s.mix(out, op.Axes...)
	case ir.Slice:
		alignAll(out)
		s.mix(n.In[0], op.Axis)
	case ir.Concat:
		alignAll(out)
		s.mix(out, op.Axis)
	case ir.Transpose:
		for number, from := range op.Perm {
			s.union(axis{out, number}, axis{n.In[0], from})
		}
	case ir.Reshape:
		s.reshape(n.In[0], out)
		s.reshape(out, n.In[0])
	case ir.MatMul:
		s.product(op, n.In[0], n.In[1], out)
		for _, v := range n.In[ir.BiasOperand:] {
			if v != nil {
				s.align(v, out)
			}
		}
	default:
		return false
	}
	return true
}

// relateParallel does the same for running totals, and for convolutions as if their pixels never met.
func (s axisSets) relateParallel(n *ir.Node) bool {
	_, cumulates := n.Op.(ir.Cumulate)
	if !cumulates && !isPixelwise(n) {
		return false
	}
	x, y := n.In[0], n.Out[0]
	s.align(x, y)
	if cumulates {
		s.mix(y, 1)
		return true
	}
	s.mix(x, x.Rank()-1)
	s.mix(y, y.Rank()-1)
	s.mix(n.In[1], ir.Axes(n.In[1].Rank())...)
	return true
}

// relateKernel does the same for the kernels that take a batch on their first axis.
func (s axisSets) relateKernel(n *ir.Node) bool {
	var weights []*ir.Value
	switch n.Op.(type) {
	case ir.Conv, ir.ConvDataGrad:
		weights = n.In[1:min(ir.ResidualOperand, len(n.In))]
	case ir.Pool, ir.PoolGrad, ir.Cumulate, ir.ArgSort, ir.CrossEntropy:
	default:
		return false
	}
	for _, v := range slices.Concat(n.In, n.Out) {
		if v == nil || !v.Present() {
			continue
		}
		s.mix(v, ir.Axes(v.Rank())[1:]...)
		if slices.Contains(weights, v) {
			s.mix(v, 0)
		}
		if !slices.Contains(weights, v) || v == n.In[0] {
			s.union(axis{v, 0}, axis{n.Out[0], 0})
		}
	}
	return true
}

// reshape relates each axis of from to the axis of to that begins at the same element.
func (s axisSets) reshape(from, to *ir.Value) {
	for number := range from.Shape {
		partner := mixed
		for other, extent := range to.Shape {
			if extent > 1 && to.Shape[:other].Size() == from.Shape[:number].Size() {
				partner = axis{to, other}
			}
		}
		s.union(axis{from, number}, partner)
	}
}

func (s axisSets) product(op ir.MatMul, a, b, out *ir.Value) {
	last := out.Rank() - 1
	if last == 2 {
		s.union(axis{a, 0}, axis{out, 0})
		s.union(axis{b, 0}, axis{out, 0})
	}
	rows, depthOfA := last-1, last
	if op.TransA {
		rows, depthOfA = depthOfA, rows
	}
	depthOfB, columns := last-1, last
	if op.TransB {
		depthOfB, columns = columns, depthOfB
	}
	s.union(axis{a, rows}, axis{out, last - 1})
	s.union(axis{b, columns}, axis{out, last})
	s.union(axis{a, depthOfA}, mixed)
	s.union(axis{b, depthOfB}, mixed)
}

// rowsOf returns the sets that a state's axes are in, and in which elements never meet.
func (s axisSets) rowsOf(state *ir.Value, all []*ir.Value) rows {
	r := rows{of: map[axis]int{}}
	for number, extent := range state.Shape {
		leader := s.find(axis{state, number})
		members, common := s.members(leader, all)
		extent = gcd(extent, common)
		if leader == mixed || extent == 1 {
			continue
		}
		for _, member := range members {
			r.of[member] = len(r.extents)
		}
		r.extents = append(r.extents, extent)
	}
	return r
}

// members returns the axes in a set, and the most rows that all can be divided into.
func (s axisSets) members(leader axis, all []*ir.Value) (members []axis, rows int) {
	for _, v := range all {
		before := len(members)
		for number, extent := range v.Shape {
			if s.find(axis{v, number}) == leader {
				members = append(members, axis{v, number})
				rows = gcd(rows, extent)
			}
		}
		if len(members) > before+1 { // as in an outer product of a vector with itself
			rows = 1
		}
	}
	return members, rows
}

// adopt shares among the rows a result that meets no state but has a state's axes. Every row
// would otherwise compute all of it.
func (s axisSets) adopt(r rows, result, state *ir.Value, all []*ir.Value) {
	for row, number := range r.along(state) {
		if number >= result.Rank() || result.Shape[number] != state.Shape[number] {
			continue
		}
		own := axis{result, number}
		if _, isRow := r.of[own]; isRow || s.find(own) == mixed {
			continue
		}
		members, common := s.members(s.find(own), all)
		hasRow := func(a axis) bool { return r.along(a.value)[row] >= 0 }
		if common%r.extents[row] != 0 || slices.ContainsFunc(members, hasRow) {
			continue
		}
		for _, member := range members {
			r.of[member] = row
		}
	}
}

func gcd(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}
