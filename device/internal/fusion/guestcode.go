package fusion

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

// guestWriter writes a guest's struct. The names in its code are those of an [emitter].
type guestWriter struct {
	*Guest
	cuda
	csource.Writer
}

func (g *Guest) write() {
	w := guestWriter{Guest: g}
	w.Struct("alignas(8) "+string(g.side), func() {
		w.Line("static constexpr bool PRESENT = true, SAMPLED = %t;", g.IsSampled())
		w.Line("static constexpr int SUMS = %d;", len(g.Sums()))
		w.writeChannel()
		w.writeFetch()
		w.writeRun()
		w.Line("struct { %s } a;", strings.Join(g.arguments.fields, " "))
	})
	g.arguments.align(8)
	g.code = w.Text()
}

func (w *guestWriter) writeChannel() {
	w.Struct(fmt.Sprintf("alignas(%d) Channel", w.channelAlignment()), func() {
		for _, r := range w.hoisted() {
			w.Line("alignas(%d) %s r%d;", wordBytes, w.typeName(w.Body[r].DType.Compute()), r)
		}
	})
	w.Line("static_assert(sizeof(Channel) == %d);", w.ChannelBytes())
	w.Block("INLINE Channel channel(int c, float sample) const", func() {
		w.declare(everywhere, nil)
		w.declare(ofChannel, func(r int) string {
			if w.isGiven(r) {
				return "sample"
			}
			a := w.Body[r].Access
			stride := w.arguments.add("int", fmt.Sprint("stride", r), wordBytes, csource.Number(ir.Int32, a.Strides[w.inner()]))
			return fmt.Sprintf("widen(%s[c * %s])", w.source(r), stride)
		})
		w.Line("Channel shared;")
		for _, r := range w.hoisted() {
			w.Line("shared.r%d = r%[1]d;", r)
		}
		w.Line("return shared;")
	})
}

func (w *guestWriter) writeFetch() {
	w.Line("template <int V>")
	w.Struct("Loaded", func() {
		for _, r := range w.fetched() {
			w.Line("Raw<%s, V> x%d;", w.loadedType(r), r)
		}
	})
	w.Block("template <int V> INLINE Loaded<V> fetch(u32 at, bool present) const", func() {
		w.Line("Loaded<V> loaded;")
		for _, r := range w.fetched() {
			at := "at"
			if w.isOfImage(w.Body[r].Access) {
				extents := csource.Indexer{I: ir.Int32}.Divisors(w.channels, w.Shape[1])
				at = fmt.Sprintf("in_row_of_image(at, %s)", w.arguments.add("Images", "images", wordBytes, extents))
			}
			w.Line("loaded.x%d = read_raw<V>(%s + %s, present);", r, w.source(r), at)
		}
		w.Line("return loaded;")
	})
}

func (w *guestWriter) writeRun() {
	const head = "template <class T, int V> INLINE void run(Raw<T, V>& passed, const Loaded<V>& loaded, " +
		"const Channel (&channels)[V], u32 at, bool present, Pack<float, V>* sums) const"
	stores := slices.DeleteFunc(slices.Clone(w.Stores), reduces)
	w.Block(head, func() {
		w.declare(everywhere, nil)
		for _, r := range w.registers(ofElement) {
			if w.isGiven(r) {
				w.Line("const auto x%d = widened<T, V>(passed);", r)
			} else if w.Body[r].Fn == ir.Load {
				w.Line("const auto x%d = widened<%s, V>(loaded.x%[1]d);", r, w.loadedType(r))
			}
		}
		for i := range stores {
			w.Line("Pack<float, V> y%d;", i)
		}
		w.Line("#pragma unroll")
		w.Block("for (int j = 0; j < V; j++)", func() { w.writeElement(stores) })
		for i, s := range stores {
			w.writeStore(i, s)
		}
	})
}

func (w *guestWriter) writeElement(stores []ir.Store) {
	for _, r := range w.hoisted() {
		w.Line("const auto r%d = channels[j].r%[1]d;", r)
	}
	w.declare(ofElement, func(r int) string { return fmt.Sprintf("x%d.at[j]", r) })
	for i, s := range stores {
		w.Line("y%d.at[j] = r%d;", i, s.Register)
	}
	for i, s := range w.Sums() {
		term := Register(s.Register)
		if in := w.Body[s.Register]; in.Fn == ir.Mul {
			term = Register(in.Args[0]) + ", " + Register(in.Args[1])
		}
		w.Line("add_if(present, sums[%d].at[j], %s);", i, term)
	}
}

func (w *guestWriter) writeStore(i int, s ir.Store) {
	to := w.out[s.Access.Operand]
	value := fmt.Sprintf("narrowed<%s>(y%d)", w.typeName(to.dtype), i)
	if w.side == before && s.Access.Operand == w.passed {
		w.Line("passed = %s;", value)
		if !w.keeps {
			return
		}
		value = "passed"
	}
	w.Line("write_raw<V>(%s + at, %s, present);", w.pointer(&w.arguments, fmt.Sprint("out", i), to, s.Access.Offset), value)
}

// declare computes the registers of a reach, given the value of each load.
func (w *guestWriter) declare(of reach, loaded func(r int) string) {
	for _, r := range w.registers(of) {
		var value string
		switch w.Body[r].Fn {
		case ir.Load:
			value = loaded(r)
		case ir.Const:
			value = w.constant(r, w.cuda, &w.arguments)
		default:
			value = cmp.Or(w.asBound(r), apply(w.cuda, w.Body, r, Register))
		}
		w.Line("const %s r%d = %s;", w.typeName(w.Body[r].DType.Compute()), r, value)
	}
}

// asBound returns a choice between a float and a constant that it is compared with as one instruction,
// or else nothing. They differ only in the sign of a zero.
func (w *guestWriter) asBound(r int) string {
	in := w.Body[r]
	if in.Fn != ir.Select || in.DType != ir.Float32 {
		return ""
	}
	condition := w.Body[in.Args[0]]
	bound, x := in.Args[1], in.Args[2]
	if condition.Fn != ir.Less || !isNumber(w.Body[bound]) {
		return ""
	}
	switch [2]int(condition.Args[:2]) {
	case [2]int{x, bound}:
		return w.call("Max", ir.Float32, Register(x), Register(bound))
	case [2]int{bound, x}:
		return w.call("Min", ir.Float32, Register(x), Register(bound))
	default:
		return ""
	}
}

// isNumber reports whether an instruction is a float32 constant other than NaN.
func isNumber(in ir.Instr) bool {
	return in.Fn == ir.Const && in.DType == ir.Float32 && !math.IsNaN(float64(math.Float32frombits(uint32(in.Bits))))
}

// source returns the address of a load's first element.
func (w *guestWriter) source(r int) string {
	a := w.Body[r].Access
	return w.pointer(&w.arguments, fmt.Sprint("in", r), w.in[a.Operand], a.Offset)
}

func (w *guestWriter) loadedType(r int) string {
	return w.typeName(w.in[w.Body[r].Access.Operand].dtype)
}
