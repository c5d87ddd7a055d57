package fused

import (
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// A loop with fewer elements does not repay compiling a chain, and one with fewer links
// has nothing to keep in registers.
const (
	minChainedElements  = 32 << 10
	minRepeatedElements = 1 << 10 // for an op that runs many times
	minLinks            = 2
)

// A chain prefetches so far ahead, if its op reads more than a core's cache holds.
const (
	prefetchedBytes = 4 << 10
	cachedBytes     = 1 << 20
)

// chain is the nodes that vary all over a tile, as one step for the interpreter. That keeps
// their values in registers, and reads all operands side by side.
type chain struct {
	*compiler
	loop      ir.Loop
	registers map[int]int // by node
	results   []value
	buffers   []nest.Buffer // by slot
}

// links marks the nodes of a chain, or returns nil if the loop is better without one.
func (l *loop) links(k *Kernel) []bool {
	// The rows of a register must be equally far apart in every tile.
	if k.vec.Interpreter == nil || l.Shape.Size() < k.chained || l.rows > 1 && l.cols < l.Shape[l.colAxis] {
		return nil
	}
	forms, links, count := make([]form, len(l.nodes)), make([]bool, len(l.nodes)), 0
	for i, n := range l.nodes {
		if len(n.Access.Strides) > 0 {
			forms[i] = l.formOf(n.Access)
		}
		for _, arg := range n.args() {
			forms[i] |= forms[arg]
		}
		if n.uses == 0 || len(n.args()) == 0 || forms[i] != l.fullForm() {
			continue
		}
		if n.Fn < vec.MulAdd && !nest.Interprets(n.Instr, l.nodes[n.Args[0]].DType) {
			return nil
		}
		links[i] = true
		if !l.selectsRows(&n, forms[i], forms[n.Args[0]]) { // which is only a copy without a chain
			count++
		}
	}
	if count < minLinks || l.rows*l.cols < smallTile {
		return nil
	}
	return links
}

// addChain adds the step for the links, and gives those that are stored their values.
func (c *compiler) addChain(links []bool, results []value) {
	h := chain{compiler: c, loop: ir.Loop{Shape: ir.Shape{c.rows, c.cols}}, registers: map[int]int{}, results: results}
	for i, s := range c.Stores {
		if !links[s.Register] || c.values[s.Register].slot != 0 {
			continue
		}
		dst := results[i]
		isStoredTwice := slices.ContainsFunc(c.Stores[i+1:], func(other ir.Store) bool { return other.Register == s.Register })
		if c.Reduced != nil || isStoredTwice || !h.isUnitStep(dst) {
			dst = c.register(c.nodes[s.Register].DType.Compute(), c.full, true)
		}
		c.values[s.Register] = dst
		register := h.register(s.Register, links)
		h.loop.Stores = append(h.loop.Stores, ir.Store{Register: register, Access: h.accessTo(dst)})
	}
	c.chains = nest.NewCompiler(c.kernel.vec, h.buffers)
	plane := c.chains.Plane(h.loop)
	c.other(eachTile, value{}, value{}, func(f *frame) {
		plane.Run(f.worker, f.addresses, nest.Area{Rows: f.counts[alongRows], EndCol: f.counts[alongCols]})
	})
}

func (h *chain) isUnitStep(v value) bool { return !v.strided || v.col == 0 || v.col == v.dtype.Size() }

func (h *chain) accessTo(v value) ir.Access {
	for len(h.buffers) <= int(v.slot) {
		h.buffers = append(h.buffers, nest.Buffer{})
	}
	h.buffers[v.slot].DType = v.dtype
	if h.sizes[v.slot] == 0 && h.kernel.bytes > cachedBytes {
		h.buffers[v.slot].Ahead = prefetchedBytes
	}
	h.pinned = append(h.pinned, v.slot)
	at, size := v.layout(), v.dtype.Size()
	return ir.Access{Operand: int(v.slot), Strides: []int{(at.row + at.perCol*h.cols) / size, at.col / size}}
}

func (h *chain) add(instr ir.Instr) int {
	h.loop.Body = append(h.loop.Body, instr)
	return len(h.loop.Body) - 1
}

func (h *chain) register(node int, links []bool) int {
	if r, found := h.registers[node]; found {
		return r
	}
	n := h.nodes[node]
	switch {
	case n.Fn == ir.Const:
		h.registers[node] = h.add(n.Instr)
	case links[node]:
		for i, arg := range n.args() {
			n.Args[i] = h.register(arg, links)
		}
		h.registers[node] = h.unjoined(n.Instr)
	default:
		h.registers[node] = h.add(ir.Instr{Fn: ir.Load, DType: n.DType.Compute(), Access: h.accessTo(h.leaf(node))})
	}
	return h.registers[node]
}

// leaf returns where the chain finds a value. What a result overwrites goes by that result's slot.
func (h *chain) leaf(node int) value {
	v, n := h.values[node], h.nodes[node]
	if !h.isUnitStep(v) {
		return h.expand(v, v.form)
	}
	for i, s := range h.Stores {
		isSame := n.Fn == ir.Load && n.Access.Offset == s.Access.Offset && slices.Equal(n.Access.Strides, s.Access.Strides)
		if isSame && v.dtype == h.results[i].dtype && h.sizes[v.slot] == 0 && h.overlap(n.Access, s.Access) {
			v.slot = h.results[i].slot
		}
	}
	return v
}

// unjoined adds an instruction, as two if [join] has made it of two.
func (h *chain) unjoined(instr ir.Instr) int {
	a, b, c := instr.Args[0], instr.Args[1], instr.Args[2]
	float := func(fn ir.Fn, args [3]int) int { return h.add(ir.Instr{Fn: fn, DType: ir.Float32, Args: args}) }
	switch instr.Fn {
	case vec.MulAdd:
		return float(ir.Add, [3]int{float(ir.Mul, [3]int{a, b}), c})
	case vec.Clamp:
		return float(ir.Min, [3]int{float(ir.Max, [3]int{a, b}), c})
	case vec.WhereLess:
		less := h.add(ir.Instr{Fn: ir.Less, DType: ir.Bool, Args: [3]int{a, b}})
		return float(ir.Select, [3]int{less, c, float(ir.Const, [3]int{})})
	}
	return h.add(instr)
}
