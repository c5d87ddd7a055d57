package fusion

import (
	"fmt"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
)

// emitter writes one loop. In its code, iN is the coordinate on axis N, rN is
// register N, xN holds what register N loads and yN what store N writes; j
// counts the points of a vector, and u the unrolled steps.
type emitter struct {
	*mapping
	index    ir.DType
	code     strings.Builder
	depth    int
	args     arguments
	patterns [][]int // the distinct lists of strides
	varies   []bool  // whether each register depends on the swept axes
	shared   int
}

func emit(m *mapping) part {
	e := &emitter{mapping: m, index: IndexType(max(m.reach(), m.blocks*m.threads, m.step*(m.unroll+1))), depth: 1}
	for _, in := range m.Body {
		varies := m.staged != nil || (in.Fn == ir.Load || in.Fn == ir.Index) && moves(in.Access, m.swept)
		for _, arg := range in.Args[:in.Fn.Arity()] {
			varies = varies || e.varies[arg]
		}
		e.varies = append(e.varies, varies)
	}
	switch {
	case m.staged != nil:
		e.transpose()
	case m.Reduced != nil:
		e.reduction()
	default:
		e.elementwise()
	}
	e.args.align(8)
	code := fmt.Sprintf("typedef %s I;\nconstexpr int V = %d;\nstruct alignas(8) Args { %s };\nINLINE void run(const Args& a, u32 block) {\n%s}\n",
		CType(e.index), m.vector, strings.Join(e.args.fields, " "), &e.code)
	return part{code: code, arguments: e.args, blocks: m.blocks, shared: e.shared}
}

func (e *emitter) line(format string, args ...any) {
	e.code.WriteString(strings.Repeat("  ", e.depth))
	fmt.Fprintf(&e.code, format+"\n", args...)
}

func (e *emitter) block(head string, body func()) {
	e.line("%s {", head)
	e.depth++
	body()
	e.depth--
	e.line("}")
}

func (e *emitter) unrolled(variable string, count any, body func()) {
	e.line("#pragma unroll")
	e.block(fmt.Sprintf("for (int %s = 0; %[1]s < %v; %[1]s++)", variable, count), body)
}

func (e *emitter) number(name string, n int) string { return e.args.number(e.index, name, n) }

func (e *emitter) divisor(name string, n int) string {
	return e.args.add("Divisor<I>", name, e.index.Size(), Divisor(e.index, n))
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
		e.line("const I i%d = %s;", axis, value)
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

// vectorAt returns the leading arguments of a load or store of a vector.
func (e *emitter) vectorAt(name string, arrays []array, a ir.Access) string {
	address := e.args.pointer(name, arrays[a.Operand], a.Offset) + " + " + e.offset(a)
	if a.Strides[e.inner()] == 1 {
		return address
	}
	return address + ", " + e.stride(a, e.inner())
}

func (e *emitter) load(r int) string {
	return fmt.Sprintf("load<V>(%s)", e.vectorAt(fmt.Sprint("in", r), e.in, e.Body[r].Access))
}

// register returns a register's value at point j.
func (e *emitter) register(r int) string {
	if e.varies[r] {
		return fmt.Sprint("r", r)
	}
	return fmt.Sprintf("r%d[j]", r)
}

// value returns the expression that computes a register at point j. A load's
// vector must be at hand under the given name.
func (e *emitter) value(r int, loaded string) string {
	in := e.Body[r]
	switch in.Fn {
	case ir.Load:
		return fmt.Sprintf("widen(%s.at[j])", loaded)
	case ir.Index:
		start := e.args.number(in.DType, fmt.Sprint("start", r), in.Access.Offset)
		return fmt.Sprintf("Add<%s>(%s, %s + j * %s)", CType(in.DType), start, e.offset(in.Access), e.stride(in.Access, e.inner()))
	case ir.Const:
		if e.worthCompiling(r) {
			return fmt.Sprintf("widen(from_bits<%s>(%#xull))", CType(in.DType), in.Bits)
		}
		return fmt.Sprintf("widen(%s)", e.args.number(in.DType, fmt.Sprint("constant", r), int(in.Bits)))
	case ir.Cast:
		return fmt.Sprintf("Cast<%s>(%s)", CType(in.DType), e.register(in.Args[0]))
	default:
		args := make([]string, in.Fn.Arity())
		for i := range args {
			args[i] = e.register(in.Args[i])
		}
		return fmt.Sprintf("%v(%s)", in.Fn, strings.Join(args, ", "))
	}
}

// worthCompiling reports whether knowing a constant saves the compiler's code
// much work. Others are arguments, since they often follow from a shape.
func (e *emitter) worthCompiling(r int) bool {
	return e.Body[r].Bits == 0 || slices.ContainsFunc(e.Body, func(user ir.Instr) bool {
		slow := user.Fn == ir.Pow || user.DType.IsInt() && (user.Fn == ir.Div || user.Fn == ir.Rem)
		return slow && user.Args[1] == r
	})
}

// loads returns the registers that load and do, or do not, vary.
func (e *emitter) loads(varying bool) []int {
	var registers []int
	for r, in := range e.Body {
		if in.Fn == ir.Load && e.varies[r] == varying {
			registers = append(registers, r)
		}
	}
	return registers
}

func (e *emitter) loadedType(r int) ir.DType { return e.in[e.Body[r].Access.Operand].dtype }

func (e *emitter) storedType(s ir.Store) ir.DType { return e.out[s.Access.Operand].dtype }

// hoist computes the registers that stay the same through a sweep.
func (e *emitter) hoist() {
	if !slices.Contains(e.varies, false) {
		return
	}
	for _, r := range e.loads(false) {
		e.line("const auto x%d = %s;", r, e.load(r))
	}
	for r, in := range e.Body {
		if !e.varies[r] {
			e.line("%s r%d[V];", CType(in.DType.Compute()), r)
		}
	}
	e.unrolled("j", "V", func() {
		for r := range e.Body {
			if !e.varies[r] {
				e.line("r%d[j] = %s;", r, e.value(r, fmt.Sprint("x", r)))
			}
		}
	})
}

// compute evaluates the varying registers at each point of a vector, and hands
// each store's value to use. The loads are in xN followed by the subscript.
func (e *emitter) compute(subscript string, use func(store int, value string)) {
	e.unrolled("j", "V", func() {
		for r, in := range e.Body {
			if e.varies[r] {
				e.line("const %s r%d = %s;", CType(in.DType.Compute()), r, e.value(r, fmt.Sprint("x", r, subscript)))
			}
		}
		for i, s := range e.Stores {
			use(i, e.register(s.Register))
		}
	})
}

func (e *emitter) computeAndStore(subscript string) {
	for i, s := range e.Stores {
		e.line("Pack<%s, V> y%d;", CType(e.storedType(s)), i)
	}
	e.compute(subscript, func(i int, value string) {
		e.line("y%d.at[j] = narrow<%s>(%s);", i, CType(e.storedType(e.Stores[i])), value)
	})
	for i, s := range e.Stores {
		e.line("store(%s, y%d);", e.vectorAt(fmt.Sprint("out", i), e.out, s.Access), i)
	}
}
