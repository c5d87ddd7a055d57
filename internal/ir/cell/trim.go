// Package cell compiles a scan's body, whoever wrote it, into what devices make kernels of.
//
// [Trim] moves all that need not wait for the step before out of the loop. [Fuse] then
// finds the independent rows in what is left, and describes one step of one row.
package cell

import (
	"math"
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/batch"
)

// Simplifier merges equal nodes and drops idle ones. It keeps the nodes of inputs.
type Simplifier func(roots []*ir.Value) []*ir.Value

// Trimming says how to trim.
type Trimming struct {
	Simplify Simplifier
	// OnCores says that the device has few cores. A loop then keeps them as busy as any op does,
	// and work leaves it only to be done better, not to be done in parallel.
	OnCores bool
}

// Trim returns a scan's results by a scan that holds little but its recurrence. Heavy
// work on the sequences alone becomes large ops before it, and heavy work that no state
// needs, such as the weights' gradients, large ops after it.
func Trim(op ir.Scan, in []*ir.Value, how Trimming) []*ir.Value {
	op, in = absorbSlices(op, in)
	op.Body = &ir.Body{In: op.Body.In, Out: how.Simplify(op.Body.Out)}
	op = regroup(op, how)
	t := &trimmer{
		Scan:    op,
		in:      in,
		onCores: how.OnCores,
		survey:  surveyOf(op),
		costly:  map[*ir.Value]bool{},
		steps:   batch.Steps{Count: op.Steps, Stacked: map[*ir.Value]*ir.Value{}, Shared: map[*ir.Value]*ir.Value{}},
	}
	t.bulk = bulkOf(op, t.state)
	t.convolves = Convolves(op)
	t.holdBack()
	if how.OnCores {
		t.keepGates()
	}
	for i := op.Carried; i < len(in); i++ {
		if i < op.Shared() {
			t.steps.Stacked[op.Body.In[i]] = in[i]
		} else {
			t.steps.Shared[op.Body.In[i]] = in[i]
		}
	}
	return t.results()
}

// absorbSlices has the body cut its sequences itself, where they are parts of wider ones.
func absorbSlices(op ir.Scan, in []*ir.Value) (ir.Scan, []*ir.Value) {
	in = slices.Clone(in)
	inputs, seen := slices.Clone(op.Body.In), slices.Clone(op.Body.In)
	for i := op.Carried; i < op.Shared(); i++ {
		slice, ok := in[i].Node.Op.(ir.Slice)
		if !ok || slice.Axis == 0 {
			continue
		}
		in[i] = in[i].Node.In[0]
		inputs[i] = ir.Apply(ir.Input{Index: i, Type: ir.Type{DType: in[i].DType, Shape: in[i].Shape[1:]}})[0]
		slice.Axis--
		seen[i] = ir.Apply(slice, inputs[i])[0]
	}
	op.Body = &ir.Body{In: inputs, Out: op.Body.On(seen...)}
	return op, in
}

// holdBack counts as recurrent what only a loop can compute. So it does a reduction that is
// compared with its terms, since a kernel may round those differently.
func (t *trimmer) holdBack() {
	for _, n := range ir.SortedAfter(t.Body.In, t.Body.Out) {
		waits := slices.ContainsFunc(n.In, func(v *ir.Value) bool { return t.paces[v] == ir.Recurrent })
		_, reduces := n.Op.(ir.Reduce)
		compared := reduces && slices.ContainsFunc(t.users[n.Out[0]], func(user *ir.Node) bool {
			return user != nil && user.Op == ir.Op(ir.Map{Fn: ir.Equal})
		})
		if waits || t.varies(n.Out[0]) && (compared || t.bulk.touches(n) || !batch.Speeds(n, t.varies)) {
			for _, v := range n.Out {
				t.paces[v] = ir.Recurrent
			}
		}
	}
}

// keepGates counts as recurrent the costly values that the loop computes from its sequences, so
// that it yields what follows from them too. That would otherwise be another pass over memory,
// which computed them again. It leaves alone a value that expands the sequences that it is made of,
// since what follows from that is cheaper to compute than to store.
func (t *trimmer) keepGates() {
	var fed []*ir.Value
	for _, v := range t.Body.Out[:t.Carried] {
		if t.feeds[v] {
			fed = append(fed, v)
		}
	}
	read := t.sequences(fed)
	early := map[*ir.Node]bool{}
	for _, n := range ir.Sorted(read...) {
		early[n] = true
	}
	wide := map[*ir.Value]bool{} // whether a value is made of a sequence that is as large as the state
	for _, v := range read {
		wide[v] = v.Shape.Size() >= t.state.Size()
	}
	for _, n := range ir.Sorted(fed...) {
		v := n.Out[0]
		if _, isRead := wide[v]; !isRead {
			wide[v] = slices.ContainsFunc(n.In, func(operand *ir.Value) bool { return wide[operand] })
		}
		if !early[n] && wide[v] && t.isCostly(v) && v.Shape.Size() == t.state.Size() {
			t.paces[v] = ir.Recurrent
		}
	}
	t.holdBack()
}

// bulk is the size from which a value stays in a loop over chunks: that of all a chunk's
// states. Outside it would be stored for all steps after all.
type bulk int

const noBulk bulk = math.MaxInt

func bulkOf(op ir.Scan, state ir.Shape) bulk {
	for _, n := range ir.Sorted(op.Body.Out...) {
		if chunk, ok := n.Op.(ir.Scan); ok && op.Chunked && chunk.Chunked {
			return bulk(chunk.Steps * state.Size())
		}
	}
	return noBulk
}

func (b bulk) touches(n *ir.Node) bool {
	return slices.ContainsFunc(slices.Concat(n.In, n.Out), func(v *ir.Value) bool { return v != nil && v.Shape.Size() >= int(b) })
}

type trimmer struct {
	ir.Scan
	survey
	in        []*ir.Value
	onCores   bool
	convolves bool
	late      map[*ir.Value]bool // computed after the loop
	costly    map[*ir.Value]bool
	bulk      bulk
	steps     batch.Steps

	states  []state     // of the new loop
	yielded []*ir.Value // its outputs, as the body has them
	// standIns stand for what is computed from the new loop's results, until it is built.
	standIns []*ir.Value
	resolve  []func(last []*ir.Value) *ir.Value
}

// state is one of a loop's states: outside, and before and after a step.
type state struct{ first, current, next *ir.Value }

func (t *trimmer) results() []*ir.Value {
	uses := ir.Uses(ir.Sorted(t.Body.Out...), t.Body.Out)
	results := make([]*ir.Value, len(t.Body.Out))
	for i := range t.Carried {
		if t.Body.Out[i] == t.Body.In[i] && uses.Get(t.Body.In[i]) == 1 {
			results[i] = t.in[i]
		} else if termOf(t.Scan, i, uses) == nil {
			results[i] = t.carry(state{t.in[i], t.Body.In[i], t.Body.Out[i]})
		}
	}
	t.markLate()
	summer := batch.Summer{Stacked: t.stacked, Total: t.total, Stops: t.stopsSums, Varies: t.varies, Once: t.steps.Once}
	for i, v := range t.Body.Out {
		switch {
		case i >= t.Carried:
			results[i] = t.stacked(v)
		case results[i] == nil:
			results[i] = ir.Add.Of(t.in[i], summer.Sum(termOf(t.Scan, i, uses)))
		}
	}
	last := t.loop()
	resolved := make([]*ir.Value, len(t.standIns))
	for i, resolve := range t.resolve {
		resolved[i] = resolve(last)
	}
	return ir.Substitute(results, slices.Concat(t.standIns, t.in), slices.Concat(resolved, t.in))
}

func (t *trimmer) standIn(typ ir.Type, resolve func(last []*ir.Value) *ir.Value) *ir.Value {
	v := ir.Apply(ir.Input{Type: typ})[0]
	t.standIns = append(t.standIns, v)
	t.resolve = append(t.resolve, resolve)
	return v
}

// carry adds a state to the new loop, and returns its last value.
func (t *trimmer) carry(s state) *ir.Value {
	at := len(t.states)
	t.states = append(t.states, s)
	return t.standIn(s.first.Type, func(last []*ir.Value) *ir.Value { return last[at] })
}

// stacked returns a value of the body for each step.
func (t *trimmer) stacked(v *ir.Value) *ir.Value {
	t.yield(v, map[*ir.Value]bool{})
	return t.standIn(t.Sequence(v.Type), func([]*ir.Value) *ir.Value { return t.steps.Of(v) })
}

// yield has the new loop yield what it takes to compute v after it.
func (t *trimmer) yield(v *ir.Value, seen map[*ir.Value]bool) {
	if v == nil || seen[v] || t.paces[v] != ir.Recurrent {
		return
	}
	seen[v] = true
	if !t.late[v] && !t.addsNothing(v) {
		if !slices.Contains(t.yielded, v) {
			t.yielded = append(t.yielded, v)
		}
		return
	}
	for _, operand := range v.Node.In {
		t.yield(operand, seen)
	}
}

// scalesAnother reports whether v is a multiple of a value that the loop yields anyway.
func (t *trimmer) scalesAnother(v *ir.Value) bool {
	in := v.Node.In
	return v.Node.Op == ir.Op(ir.Map{Fn: ir.Mul}) && !t.varies(in[1]) && slices.Contains(t.yielded, in[0])
}

// addsNothing reports whether v is a light function of what is no larger to store.
func (t *trimmer) addsNothing(v *ir.Value) bool {
	recurrent := 0
	for _, operand := range v.Node.In {
		if t.paces[operand] == ir.Recurrent {
			recurrent += operand.Shape.Size()
		}
	}
	return rearranges(v.Node.Op) || ir.IsLight(v.Node.Op) && recurrent < v.Shape.Size()
}

// stopsSums reports whether n's result is cheaper to add up over the steps than its operand.
func (t *trimmer) stopsSums(n *ir.Node) bool {
	_, reduces := n.Op.(ir.Reduce)
	return t.bulk.touches(n) || reduces && t.shown[n]
}

// A sum over the steps stays in the loop, with a total for each row, unless that would be
// much larger than what it is made from or have too many terms for float32.
const (
	maxTotalInStates = 8
	maxTotalSteps    = 4096
)

// total returns v's sum over the steps as a state of the new loop, or nil.
func (t *trimmer) total(v *ir.Value) *ir.Value {
	wasteful := v.Shape.Size() > maxTotalInStates*t.state.Size() && t.addsNothing(v)
	if t.paces[v] != ir.Recurrent || t.late[v] || wasteful || t.Steps > maxTotalSteps {
		return nil
	}
	sum := ir.Apply(ir.Input{Type: v.Type})[0]
	return t.carry(state{ir.Zeros(v.Type), sum, ir.Add.Of(sum, v)})
}

func (t *trimmer) varies(v *ir.Value) bool { return t.paces[v] != ir.Invariant }

// loop builds the new loop, notes its outputs as stacked, and returns its last states.
func (t *trimmer) loop() []*ir.Value {
	var inside, outside, roots []*ir.Value
	for _, s := range t.states {
		inside = append(inside, s.current)
		outside = append(outside, s.first)
		roots = append(roots, s.next)
	}
	t.yielded = slices.DeleteFunc(slices.Clone(t.yielded), t.scalesAnother)
	roots = append(roots, t.yielded...)
	if len(roots) == 0 {
		return nil
	}
	for _, v := range t.sequences(roots) {
		inside = append(inside, v)
		outside = append(outside, t.steps.Of(t.inFloat32(v)))
	}
	op := t.Scan
	op.Carried = len(t.states)
	op.Sliced = len(inside) - op.Carried
	op.Body = ir.Enclose(slices.Concat(inside, t.Body.In[t.Shared():]), roots)
	out := ir.Apply(op, slices.Concat(outside, t.in[t.Shared():])...)
	for i, v := range t.yielded {
		t.steps.Stacked[v] = out[op.Carried+i]
	}
	return out[:op.Carried]
}

// sequences returns the values that the loop reads at each step to compute roots.
func (t *trimmer) sequences(roots []*ir.Value) (read []*ir.Value) {
	seen := map[*ir.Value]bool{}
	var visit func(values []*ir.Value)
	visit = func(values []*ir.Value) {
		for _, v := range values {
			switch {
			case v == nil || seen[v]:
			case t.paces[v] == ir.Sequential && (len(v.Node.In) == 0 || t.isEarly(v)):
				read = append(read, v)
			default:
				visit(v.Node.In)
			}
			seen[v] = true
		}
	}
	visit(roots)
	return read
}
