package fused

import (
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// value is where a tile of some quantity lies.
type value struct {
	slot  slot
	dtype ir.DType // as stored, so perhaps a 16-bit float
	form  form
	// moving says that the value changes along the line. If not, it is computed
	// once for all the line's tiles.
	moving bool
	// strided says that the value is not laid out as a register is, but with these
	// strides in bytes.
	strided  bool
	row, col int
}

// compiler turns a loop into a program.
type compiler struct {
	*program
	kernel  *Kernel
	shared  *Scratch
	tensors [][]byte
	full    form // the axes on which a tile is longer than 1

	values   []value // by node
	expanded map[expansion]value
	sizes    map[slot]int // of the registers, in bytes
	pinned   []slot       // those that a chain uses
}

type expansion struct {
	slot slot
	form form
}

func (k *Kernel) compile(l *loop, shared *Scratch, tensors [][]byte) *program {
	c := &compiler{
		program: &program{loop: l, addresses: []unsafe.Pointer{nil}}, kernel: k, shared: shared, tensors: tensors,
		values: make([]value, len(l.nodes)), expanded: map[expansion]value{}, sizes: map[slot]int{},
	}
	c.full = l.fullForm()
	results := make([]value, len(l.Stores))
	for i, s := range l.Stores {
		results[i] = c.access(s.Access)
	}
	for i := range l.nodes {
		if l.nodes[i].uses > 0 && (l.chained == nil || !l.chained[i]) {
			c.values[i] = c.evaluate(i, results)
		}
	}
	if l.chained != nil {
		c.addChain(l.chained, results)
	}
	for i, s := range l.Stores {
		if l.Reduced != nil {
			c.reduce(results[i], s)
		} else {
			c.store(eachTile, results[i], c.values[s.Register])
		}
	}
	c.prefetch()
	c.allocate()
	return c.program
}

func (c *compiler) newSlot(address unsafe.Pointer) slot {
	c.addresses = append(c.addresses, address)
	return slot(len(c.addresses) - 1)
}

func (c *compiler) register(d ir.DType, f form, moving bool) value {
	// Rows lie one after another, so what has columns is laid out afresh when the
	// line's last tile has fewer.
	moving = moving || c.tiles == 1 || f&alongCols != 0 && c.line().axis == c.colAxis
	v := value{slot: c.newSlot(nil), dtype: d, form: f, moving: moving}
	c.sizes[v.slot] = d.Size() * [...]int{scalar: 1, alongCols: c.cols, alongRows: c.rows, matrix: c.rows * c.cols}[f]
	return v
}

func (v value) section() section {
	if v.moving {
		return eachTile
	}
	return lineStart
}

func (c *compiler) constant(s ir.Scalar) value {
	return value{slot: c.newSlot(c.shared.constant(s)), dtype: s.DType}
}

// follow adds a cursor, and returns the value that it points to.
func (c *compiler) follow(a ir.Access, base unsafe.Pointer, size int) value {
	v := value{slot: c.newSlot(nil), moving: stride(a, c.line().axis) != 0}
	v.form = c.formOf(a)
	if v.form&alongRows != 0 {
		v.row = stride(a, c.rowAxis) * size
	}
	if v.form&alongCols != 0 {
		v.col = stride(a, c.colAxis) * size
	}
	strides := make([]int, len(c.walk))
	for i, leg := range c.walk {
		strides[i] = a.Strides[leg.axis] * leg.step * size
	}
	c.cursors = append(c.cursors, cursor{v.slot, base, a.Offset * size, strides})
	return v
}

// access returns an operand's or a result's tile, where it lies.
func (c *compiler) access(a ir.Access) value {
	d := c.kernel.types[a.Operand].DType
	size := d.Size()
	c.checkBounds(a, size)
	v := c.follow(a, vec.At(c.tensors[a.Operand]), size)
	v.dtype = d
	switch v.form {
	case alongCols:
		v.strided = v.col != size
	case alongRows:
		v.strided = v.row != size
	case matrix:
		v.strided = v.col != size || v.row != c.cols*size || c.cols != c.Shape[c.colAxis]
	}
	return v
}

// checkBounds panics if an access leaves its tensor, which the kernels would not
// notice.
func (c *compiler) checkBounds(a ir.Access, size int) {
	first, last := a.Offset, a.Offset
	for axis, s := range a.Strides {
		reach := s * (c.Shape[axis] - 1)
		first, last = first+min(reach, 0), last+max(reach, 0)
	}
	if first < 0 || (last+1)*size > len(c.tensors[a.Operand]) {
		panic("fused: a loop reaches outside " + c.kernel.types[a.Operand].String())
	}
}

// evaluate adds the steps for a node. A load takes none until it is used.
func (c *compiler) evaluate(i int, results []value) value {
	n := &c.nodes[i]
	switch n.Fn {
	case ir.Const:
		return c.constant(ir.Scalar{DType: n.DType, Bits: n.Bits})
	case ir.Index:
		return c.index(n)
	case ir.Load:
		v := c.access(n.Access)
		if n.lastUse == len(c.nodes) && slices.ContainsFunc(c.Stores, func(s ir.Store) bool { return c.overlap(n.Access, s.Access) }) {
			saved := c.register(v.dtype, v.form, v.moving) // or one store would spoil another's value
			return c.move(saved.section(), saved, v)
		}
		return v
	}

	var shape value
	for _, arg := range n.args() {
		shape.form |= c.values[arg].form
	}
	selectsRows := c.selectsRows(n, shape.form, c.values[n.Args[0]].form)
	args := make([]value, len(n.args()))
	for j, arg := range n.args() {
		if selectsRows {
			args[j] = c.operand(arg, c.values[arg].form)
		} else {
			args[j] = c.operand(arg, shape.form)
		}
		shape.moving = shape.moving || args[j].moving
	}
	shape.dtype = n.DType
	var apply vec.Map
	switch n.Fn {
	case ir.Cast:
		if n.DType.IsHalf() {
			args[0] = c.cast(args[0], ir.Float32)
		}
		apply = c.kernel.vec.Cast(n.DType, args[0].dtype)
	case ir.Select:
		apply = c.kernel.vec.Map(n.Fn, n.DType)
	default:
		apply = c.kernel.vec.Map(n.Fn, args[0].dtype)
	}
	dst := c.destination(i, shape, results)
	switch {
	case selectsRows:
		return c.selectRows(dst, args)
	case n.Fn == ir.Select && args[condition].form == dst.form && c.overwrites(i, n.Args[whereTrue]):
		return c.selectInPlace(apply, dst, args)
	default:
		return c.apply(dst.section(), apply, dst, args...)
	}
}

// overwrites reports whether a node is stored over what another loads.
func (c *compiler) overwrites(node, other int) bool {
	load := &c.nodes[other]
	return load.Fn == ir.Load && slices.ContainsFunc(c.Stores, func(s ir.Store) bool {
		return s.Register == node && c.overlap(load.Access, s.Access)
	})
}

// destination returns the result that a node can be computed straight into, or
// else a register.
func (c *compiler) destination(i int, shape value, results []value) value {
	for j, s := range c.Stores {
		r := results[j]
		if s.Register != i || c.Reduced != nil || r.strided || r.dtype != shape.dtype || r.form != shape.form {
			continue
		}
		stillNeeded := func(n node) bool { return n.Fn == ir.Load && n.lastUse > i && c.overlap(n.Access, s.Access) }
		if !slices.ContainsFunc(c.nodes, stillNeeded) {
			r.moving = true
			return r
		}
	}
	return c.register(shape.dtype, shape.form, shape.moving)
}

func (c *compiler) overlap(a, b ir.Access) bool {
	x, y := c.tensors[a.Operand], c.tensors[b.Operand]
	p, q := uintptr(vec.At(x)), uintptr(vec.At(y))
	return p < q+uintptr(len(y)) && q < p+uintptr(len(x))
}

// operand returns a node's value as a kernel can read it: dense, not a 16-bit
// float, and a scalar or of the given form.
func (c *compiler) operand(node int, f form) value {
	v := c.values[node]
	if v.dtype.IsHalf() {
		v = c.cast(v, ir.Float32)
		c.values[node] = v
	}
	if v.form == scalar {
		return v
	}
	return c.expand(v, f)
}

// expand returns v densely in a form that includes its own.
func (c *compiler) expand(v value, f form) value {
	if v.form == f && !v.strided {
		return v
	}
	key := expansion{v.slot, f}
	if _, done := c.expanded[key]; !done {
		dst := c.register(v.dtype, f, v.moving)
		c.expanded[key] = c.move(dst.section(), dst, v)
	}
	return c.expanded[key]
}

func (c *compiler) cast(v value, to ir.DType) value {
	if v.dtype == to {
		return v
	}
	dst := c.register(to, v.form, v.moving)
	return c.apply(dst.section(), c.kernel.vec.Cast(to, v.dtype), dst, c.expand(v, v.form))
}

// store writes v, whose compute type is the result's, to a result.
func (c *compiler) store(when section, result, v value) {
	if v.slot == result.slot {
		return
	}
	if v.dtype != result.dtype && v.dtype.IsHalf() {
		v = c.cast(v, ir.Float32)
	}
	if v.dtype != result.dtype {
		narrow := result
		if result.strided || result.form != v.form {
			narrow = c.register(result.dtype, v.form, true)
		}
		v = c.apply(when, c.kernel.vec.Cast(result.dtype, v.dtype), narrow, c.expand(v, v.form))
	}
	if v.slot != result.slot {
		c.move(when, result, v)
	}
}

// reduce adds the steps of a store that reduces. A group's tiles are first
// combined element by element, and the one tile left is folded.
func (c *compiler) reduce(result value, s ir.Store) {
	v := c.expand(c.operand(s.Register, c.full), c.full)
	when := eachTile
	if c.chain > 1 {
		total := c.register(v.dtype, c.full, true)
		c.move(groupStart, total, c.constant(vec.Identity(s.Reduce, v.dtype)))
		v, when = c.apply(eachTile, c.kernel.vec.Map(s.Reduce, v.dtype), total, total, v), groupEnd
	}
	kept := c.full
	if c.reduces(c.rowAxis) {
		kept &^= alongRows
	}
	if c.reduces(c.colAxis) {
		kept &^= alongCols
	}
	if kept != c.full {
		folded := result
		if result.strided || result.dtype != v.dtype {
			folded = c.register(v.dtype, kept, true)
		}
		v = c.fold(when, s.Reduce, folded, v)
	}
	c.store(when, result, v)
}
