package fusion

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// emitter writes one loop. In its code, iN is the coordinate on axis N, rN is
// register N, xN holds what register N loads and yN what store N writes; j
// counts the points of a vector, and u the unrolled steps.
type emitter struct {
	*mapping
	dialect
	csource.Writer
	index     csource.Indexer
	args      arguments
	patterns  [][]int // the distinct lists of strides
	shared    int     // bytes
	exchanged int     // the bytes of those that folds of rows have kept to themselves
	sharing   bool    // while writing the hoisted work that a team divides
	left      []bool  // unless nil, marks the registers to leave out for now
}

func emit(m *mapping, d dialect) part {
	e := &emitter{mapping: m, dialect: d, Writer: csource.Writer{Depth: 1}}
	e.index = csource.IndexerUpTo(max(m.reach(), m.blocks*m.threads, m.step*(m.unroll+1)))
	switch {
	case m.staged != nil:
		e.transpose()
	case m.Row != nil:
		e.rows()
	case m.Reduced != nil:
		e.reduction()
	default:
		e.elementwise()
	}
	e.args.align(8)
	return part{code: e.function(e), arguments: e.args, blocks: m.blocks, shared: e.shared, work: m.work(), light: m.light()}
}

func (e *emitter) unrolled(variable string, count any, body func()) {
	e.Line("#pragma unroll")
	e.Block(fmt.Sprintf("for (int %s = 0; %[1]s < %v; %[1]s++)", variable, count), body)
}

func (e *emitter) number(name string, n int) string { return e.argument(e.index.I, name, n) }

func (e *emitter) argument(d ir.DType, name string, n int) string {
	return e.args.add(e.typeName(d), name, d.Size(), csource.Number(d, n))
}

func (e *emitter) divisor(name string, n int) string {
	return e.args.add(e.divisorType(e.index.I), name, e.index.I.Size(), e.index.Divisors(n))
}

// coordinates declares those of axes from their flat position, which it uses up.
func (e *emitter) coordinates(position string, axes []int) {
	for i, axis := range slices.Backward(axes) {
		value := position
		if i > 0 {
			value = fmt.Sprintf("peel(%s, %s)", position, e.divisor(fmt.Sprint("extent", axis), e.extent(axis)))
		}
		if axis == e.inner() {
			value += " * V"
		}
		e.Line("const I i%d = %s;", axis, value)
	}
}

// stride returns an access's stride on an axis. Accesses with equal strides
// share their arguments, and so their arithmetic.
func (e *emitter) stride(a ir.Access, axis int) string {
	if s := a.Strides[axis]; s == 0 || s == 1 {
		return fmt.Sprint(s)
	}
	pattern := slices.IndexFunc(e.patterns, func(p []int) bool { return slices.Equal(p, a.Strides) })
	if pattern < 0 {
		pattern, e.patterns = len(e.patterns), append(e.patterns, a.Strides)
	}
	return e.number(fmt.Sprintf("stride%d_%d", pattern, axis), a.Strides[axis])
}

// offset returns the distance from an access's first element to the current.
func (e *emitter) offset(a ir.Access) string {
	terms := []string{}
	for axis, s := range a.Strides {
		if s != 0 {
			terms = append(terms, fmt.Sprintf("i%d * %s", axis, e.stride(a, axis)))
		}
	}
	if len(terms) == 0 {
		return "0"
	}
	return "(" + strings.Join(terms, " + ") + ")"
}

func (e *emitter) address(name string, arrays []array, a ir.Access) string {
	return e.pointer(&e.args, name, arrays[a.Operand], a.Offset) + " + " + e.offset(a)
}

// source returns the address that a load reads at the first point of a vector.
func (e *emitter) source(r int) string {
	in := e.Body[r]
	address := e.address(fmt.Sprint("in", r), e.in, in.Access)
	for i, by := range in.Indirections {
		address += fmt.Sprintf(" + %s * %s", e.inline(by.Register), e.number(fmt.Sprintf("jump%d_%d", r, i), by.Stride))
	}
	return address
}

// inline returns one expression for a register at the first point of a vector. An address
// cannot wait for the registers, since all loads come before those.
func (e *emitter) inline(r int) string {
	switch in := e.Body[r]; in.Fn {
	case ir.Load:
		return e.value(r, fmt.Sprintf("*(%s)", e.source(r)))
	case ir.Index:
		return e.indexAt(r, "0")
	case ir.Const:
		return e.value(r, "")
	default:
		return apply(e.dialect, e.Body, r, e.inline)
	}
}

// vectorAt returns where a vector is loaded from or stored to, given its first address.
func (e *emitter) vectorAt(address string, arrays []array, a ir.Access) vector {
	v := vector{dtype: arrays[a.Operand].dtype, address: address}
	if a.Strides[e.inner()] != 1 {
		v.stride = e.stride(a, e.inner())
	}
	return v
}

func (e *emitter) load(r int) string {
	return e.loadVector(e.vectorAt(e.source(r), e.in, e.Body[r].Access))
}

// indexAt returns the value of an [ir.Index] at a point of a vector.
func (e *emitter) indexAt(r int, point string) string {
	in := e.Body[r]
	start := e.argument(in.DType, fmt.Sprint("start", r), in.Access.Offset)
	return e.callAs("Add", in.DType, start, fmt.Sprintf("%s + %s * %s", e.offset(in.Access), point, e.stride(in.Access, e.inner())))
}

// register returns a register's value at point j.
func (e *emitter) register(r int) string {
	switch {
	case e.varies[r] == perPoint, e.varies[r] == perPlace && e.sharing:
		return fmt.Sprint("r", r)
	case e.sharing, e.isAlongRow():
		return fmt.Sprintf("r%d.at[0]", r)
	}
	return fmt.Sprintf("r%d.at[j]", r)
}

// isAlongRow reports whether a vector lies within a row, so that its points share all that is hoisted.
func (m *mapping) isAlongRow() bool { return m.Row != nil && m.adjacent() }

// value returns the expression that computes a register at point j, given the
// element if it is a load.
func (e *emitter) value(r int, loaded string) string {
	in := e.Body[r]
	switch in.Fn {
	case ir.Load:
		return e.call("widen", e.loadedType(r), loaded)
	case ir.Index:
		return e.indexAt(r, "j")
	case ir.Const:
		return e.constant(r, e.dialect, &e.args)
	default:
		return apply(e.dialect, e.Body, r, e.register)
	}
}

// constant returns the expression for a register that is one. That may add to the arguments.
func (l loop) constant(r int, d dialect, args *arguments) string {
	in := l.Body[r]
	if l.worthCompiling(r) {
		return d.literal(in.DType, in.Bits)
	}
	argument := args.add(d.typeName(in.DType), fmt.Sprint("constant", r), in.DType.Size(), csource.Number(in.DType, int(in.Bits)))
	return d.call("widen", in.DType, argument)
}

// registers returns those that vary in any of the given ways.
func (e *emitter) registers(ways ...variation) []int {
	var found []int
	for r, v := range e.varies {
		if slices.Contains(ways, v) && (e.left == nil || !e.left[r]) {
			found = append(found, r)
		}
	}
	return found
}

func (e *emitter) loads(ways ...variation) []int {
	return slices.DeleteFunc(e.registers(ways...), func(r int) bool { return e.Body[r].Fn != ir.Load })
}

func (e *emitter) registerType(r int) ir.DType { return e.Body[r].DType.Compute() }

func (e *emitter) loadedType(r int) ir.DType { return e.in[e.Body[r].Access.Operand].dtype }

func (e *emitter) storedType(s ir.Store) ir.DType { return e.out[s.Access.Operand].dtype }

// hoist computes registers that stay the same through a sweep.
func (e *emitter) hoist(ways ...variation) {
	for _, r := range e.loads(ways...) {
		e.Line("const %s x%d = %s;", e.inferredPack(e.loadedType(r)), r, e.load(r))
	}
	for _, r := range e.registers(ways...) {
		e.Line("%s r%d;", e.pack(e.registerType(r)), r)
	}
	points := "V"
	if e.isAlongRow() {
		points = "1"
	}
	e.unrolled("j", points, func() {
		for _, r := range e.registers(ways...) {
			e.Line("%s = %s;", e.register(r), e.value(r, fmt.Sprintf("x%d.at[j]", r)))
		}
	})
}

// hoistInTeams has the first members of a team compute the registers of one
// point each, and pass those that the sweep needs through shared memory.
func (e *emitter) hoistInTeams() {
	needed := slices.DeleteFunc(e.registers(perPlace), func(r int) bool { return !e.sweepUses(r) })
	for _, r := range needed {
		d := e.registerType(r)
		e.Line("%s + %s * V;", e.sharedArray(fmt.Sprint("shared", r), d, e.shared), e.ofTeam("index()"))
		e.shared += intmath.RoundUp(e.threads/e.team*e.vector*d.Size(), 16)
	}
	e.sharing = true
	e.Block(e.firstMembers(), func() {
		e.evaluate(perPlace, func(r int) string {
			return fmt.Sprintf("(%s)[j * %s]", e.source(r), e.stride(e.Body[r].Access, e.inner()))
		})
		for _, r := range needed {
			e.Line("shared%d[j] = r%[1]d;", r)
		}
	})
	e.sharing = false
	e.Line("__syncthreads();")
	for _, r := range needed {
		d := e.registerType(r)
		e.Line("const %s r%d = %s;", e.inferredPack(d), r, e.loadVector(vector{dtype: d, address: fmt.Sprint("shared", r), shared: true}))
	}
}

func (e *emitter) sweepUses(r int) bool {
	return slices.ContainsFunc(e.Stores, func(s ir.Store) bool { return s.Register == r }) ||
		slices.ContainsFunc(e.registers(perPoint), func(user int) bool {
			return slices.Contains(e.Body[user].Args[:e.Body[user].Fn.Arity()], r)
		})
}

// evaluate declares one kind of register at point j, given each load's element.
func (e *emitter) evaluate(way variation, element func(r int) string) {
	for _, r := range e.registers(way) {
		var loaded string
		if e.Body[r].Fn == ir.Load {
			loaded = element(r)
		}
		e.Line("const %s r%d = %s;", e.typeName(e.registerType(r)), r, e.value(r, loaded))
	}
}

// compute evaluates each point of a vector, whose loads are in xN followed by the subscript. It
// makes those of the stores that do not reduce, and has take write what else a point needs.
// Unless the condition is empty, nothing is stored or taken without it.
func (e *emitter) compute(subscript, condition string, stores []int, take func()) {
	stores = slices.DeleteFunc(slices.Clone(stores), func(i int) bool { return reduces(e.Stores[i]) })
	for _, i := range stores {
		e.Line("%s y%d;", e.pack(e.storedType(e.Stores[i])), i)
	}
	element := func(r int) string { return fmt.Sprintf("x%d%s.at[j]", r, subscript) }
	defer func(left []bool) { e.left = left }(e.left)
	e.evaluateCommon(element)
	e.unrolled("j", "V", func() {
		e.evaluate(perPoint, element)
		for _, i := range stores {
			s := e.Stores[i]
			e.Line("y%d.at[j] = %s;", i, e.callAs("narrow", e.storedType(s), e.register(s.Register)))
		}
		if take != nil {
			e.provided(condition, take)
		}
	})
	e.provided(condition, func() {
		for _, i := range stores {
			a := e.Stores[i].Access
			e.Line("%s;", e.storeVector(e.vectorAt(e.address(fmt.Sprint("out", i), e.out, a), e.out, a), fmt.Sprint("y", i)))
		}
	})
}

// evaluateCommon declares the registers that are the same for all points of a vector, and leaves
// them out from then on. It does so only if the compiler would not: it repeats maxima and minima.
func (e *emitter) evaluateCommon(element func(r int) string) {
	differs := e.following(e.inner())
	common := slices.DeleteFunc(e.registers(perPoint), func(r int) bool { return differs[r] })
	isRepeated := func(r int) bool { return slices.Contains([]ir.Fn{ir.Max, ir.Min, ir.ReLU}, e.Body[r].Fn) }
	if e.vector == 1 || !slices.ContainsFunc(common, func(r int) bool { return isRepeated(r) && e.Body[r].DType.IsFloat() }) {
		return
	}
	rest := e.registers(perPoint)
	e.only(common)
	e.Line("const int j = 0;")
	e.evaluate(perPoint, element)
	e.only(slices.DeleteFunc(rest, func(r int) bool { return slices.Contains(common, r) }))
}

// only leaves out all other registers.
func (e *emitter) only(registers []int) {
	e.left = slices.Repeat([]bool{true}, len(e.Body))
	for _, r := range registers {
		e.left[r] = false
	}
}

// provided writes code under a condition, which may be empty.
func (e *emitter) provided(condition string, body func()) {
	if condition == "" {
		body()
		return
	}
	e.Block(fmt.Sprintf("if (%s)", condition), body)
}

func (e *emitter) allStores() []int { return ir.Axes(len(e.Stores)) }

// reducing returns the stores that do.
func (e *emitter) reducing() []int {
	return slices.DeleteFunc(e.allStores(), func(i int) bool { return !reduces(e.Stores[i]) })
}
