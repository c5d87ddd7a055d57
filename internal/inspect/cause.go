package inspect

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// Cause is why a step failed. All but Text may be empty.
type Cause struct {
	Place
	// Parameter has the gradient or the statistic that failed, if the loss was finite.
	Parameter string
	// Sources are the parameters and inputs that hold the bad number or, if the op made it,
	// the nearest that it is computed from.
	Sources []string
	// Text says all of that.
	Text string
}

// Place is one run of an op that the user called.
type Place struct {
	Op, Site string
	Backward bool
	Steps    []int // of the scans that it lies within, outermost first, from 0
	// before says that the op's own line is not known, and Site is that of the next op.
	before bool
}

func (p Place) String() string {
	text := p.Op
	switch {
	case p.Site != "" && p.before:
		text += " before " + p.Site
	case p.Site != "":
		text += " at " + p.Site
	}
	if p.Backward {
		text += ", in the backward pass,"
	} else {
		text += ", in the forward pass,"
	}
	for _, step := range p.Steps {
		text += fmt.Sprintf(" at step %d of its scan,", step)
	}
	return text
}

// place returns where a node runs. Next is the op that uses its result.
func (r *replay) place(f *frame, n *ir.Node, next Place) Place {
	p := Place{Steps: f.steps}
	p.Op, p.Site = nodes.SplitSite(n.Site)
	outermost := n
	for ; f.outer != nil; f = f.outer {
		outermost = f.owner
		if p.Op == "" {
			p.Op, p.Site = nodes.SplitSite(outermost.Site)
		}
	}
	p.Op = cmp.Or(p.Op, n.Op.Name())
	p.Backward = !r.forward[outermost]
	if p.Site == "" {
		p.Site = next.Site
		p.before = true
	}
	return p
}

// guilt orders the origins of numbers that are not finite. Several may meet in a failure.
type guilt int

const (
	given     guilt = iota + 1 // an infinity that the user has put there, as in a mask
	maybeMask                  // a -∞ that an op has made, as the logarithm of a mask does
	made
	held // a bad number in the batch, a weight or a constant, before any op
)

// origin is an element that is not finite, though all that it comes from is.
type origin struct {
	frame   *frame
	value   *ir.Value
	element int
	place   Place
	guilt   guilt
}

func (r *replay) blame(o origin) {
	if o.guilt >= r.culprit.guilt {
		r.culprit = o
	}
}

func (r *replay) blameOp(o origin, g grade) {
	o.guilt = made
	if g == minusInfinity {
		o.guilt = maybeMask
	}
	r.blame(o)
}

func (r *replay) blameSource(f *frame, v *ir.Value, s *suspects) {
	_, isInput := v.Node.Op.(ir.Input)
	isTrained := slices.ContainsFunc(r.Trained, func(p nodes.Parameter) bool { return p.Storage() == ir.StorageOf(v.Node) })
	a := f.value(v)
	for i, suspect := range slices.Backward(s.marked) {
		if !suspect {
			continue
		}
		o := origin{frame: f, value: v, element: i, place: s.user, guilt: given}
		if g := gradeOf(a.Float(i)); g == notANumber || isTrained || isInput && g == plusInfinity {
			o.guilt = held
		}
		r.blame(o)
	}
}

// explain describes the culprit. The parameter is that of the result that failed, if any.
func (r *replay) explain(parameter string) Cause {
	o := r.culprit
	c := Cause{Place: o.place, Parameter: parameter}
	x := o.frame.value(o.value).Float(o.element)
	source, p := r.source(o.value)
	index := indexOf(o.element, o.value.Shape)
	if p != nil && p.Order() != nil {
		index = ir.Permute(index, ir.Inverse(p.Order()))
	}
	element := fmt.Sprint(x)
	if len(index) > 0 {
		element += fmt.Sprint(" at ", index)
	}
	if source != "" {
		c.Sources = []string{source}
	}
	source = cmp.Or(source, "a constant")

	spoiled := r.spoiler.Op != "" && !math.IsNaN(x)
	switch {
	case o.guilt == given && spoiled:
		c.Place = r.spoiler
		c.Text = fmt.Sprintf("%v made NaN of the %v in %s", c.Place, x, source)
	case o.place.Op == "":
		c.Text = fmt.Sprintf("%s holds %s", source, element)
	case o.guilt == given:
		c.Text = fmt.Sprintf("%v lets through the %v in %s", c.Place, x, source)
	case o.guilt == held:
		c.Text = fmt.Sprintf("%s holds %s, and %v is the first to use it", source, element, c.Place)
	default:
		c.Sources = r.sourcesNear(o.frame, o.value.Node)
		c.Text = fmt.Sprintf("%v made %s%s%s", c.Place, element, o.formula(), computedFrom(c.Sources))
	}
	if spoiled && o.guilt != given {
		c.Text += fmt.Sprintf("; then %v made NaN of it", r.spoiler)
	}
	if parameter != "" {
		c.Text += fmt.Sprintf("; it reaches the %s of %q", r.roleOf(parameter), parameter)
	}
	return c
}

func (r *replay) roleOf(parameter string) string {
	if slices.ContainsFunc(r.Statistics, func(p nodes.Parameter) bool { return p.Name() == parameter }) {
		return "new value"
	}
	return "gradient"
}

func computedFrom(sources []string) string {
	if len(sources) == 0 {
		return ""
	}
	return ", from " + strings.Join(sources, " and ")
}

// formula shows the numbers that an elementwise op was given.
func (o origin) formula() string {
	n := o.value.Node
	if _, isMap := n.Op.(ir.Map); !isMap {
		return ""
	}
	index := indexOf(o.element, o.value.Shape)
	var operands []string
	for _, v := range n.In {
		operands = append(operands, fmt.Sprintf("%.4g", o.frame.value(v).Float(placeIn(stretched(v, o.value), index))))
	}
	return fmt.Sprintf(" as %s(%s)", n.Op.Name(), strings.Join(operands, ", "))
}

func indexOf(element int, shape ir.Shape) []int {
	index := make([]int, len(shape))
	for axis, stride := range shape.Strides() {
		index[axis] = element / stride % shape[axis]
	}
	return index
}

func placeIn(v view.View, index []int) int {
	place := v.Offset
	for axis, i := range index {
		place += i * v.Strides[axis]
	}
	return place
}

// source names a value of the step's own frame that is an input or a parameter.
func (r *replay) source(v *ir.Value) (string, nodes.Parameter) {
	if input, isInput := v.Node.Op.(ir.Input); isInput {
		return fmt.Sprint("input ", input.Index), nil
	}
	for _, p := range r.used {
		if p.Storage() == ir.StorageOf(v.Node) {
			return fmt.Sprintf("parameter %q", p.Name()), p
		}
	}
	return "", nil
}

// maxSources is how many an explanation names.
const maxSources = 3

// sourcesNear names the inputs and parameters that lie the fewest ops before a node.
func (r *replay) sourcesNear(f *frame, n *ir.Node) (names []string) {
	type located struct {
		frame *frame
		value *ir.Value
	}
	seen := map[*ir.Value]bool{}
	var next []located
	var visit func(f *frame, v *ir.Value)
	visit = func(f *frame, v *ir.Value) {
		if v == nil || seen[v] {
			return
		}
		seen[v] = true
		input, isInput := v.Node.Op.(ir.Input)
		switch name, _ := r.source(v); {
		case isInput && f.outer != nil:
			visit(f.outer, f.owner.In[input.Index])
		case name != "" && !slices.Contains(names, name):
			names = append(names, name)
		case isAlias(v.Node.Op) || ir.IsMovement(v.Node.Op):
			visit(f, v.Node.In[0])
		default:
			for _, operand := range v.Node.In {
				next = append(next, located{f, operand})
			}
		}
	}
	for _, operand := range n.In {
		next = append(next, located{f, operand})
	}
	for len(names) == 0 && len(next) > 0 {
		level := next
		next = nil
		for _, l := range level {
			visit(l.frame, l.value)
		}
	}
	return names[:min(len(names), maxSources)]
}

const (
	maxFloat16 = 65504
	// hugeGradient is where the squares of a large tensor begin to overflow float32.
	hugeGradient = 1e15
)

// explainFinite describes a step whose results are all finite when it runs again.
func (r *replay) explainFinite(whole *plan, trained []nodes.Parameter, gradients []ir.Array) Cause {
	if r.Float16 {
		if c, found := r.beyondFloat16(&frame{plan: whole, inputs: r.Batch}); found {
			return c
		}
	}
	var c Cause
	most := hugeGradient
	for i, gradient := range gradients {
		if x := largest(gradient); x > most {
			most = x
			c.Parameter = trained[i].Name()
		}
	}
	c.Text = fmt.Sprintf("the gradient of %q is finite but reaches %.3g, and the squares overflow", c.Parameter, most)
	if c.Parameter == "" {
		c.Text = "on this process's batch the step is finite when it runs again, on the CPU and in full precision"
	}
	return c
}

// beyondFloat16 finds the first op that would read or write 16 bits that cannot hold its numbers.
func (r *replay) beyondFloat16(f *frame) (Cause, bool) {
	for _, n := range f.nodes {
		op, narrows := n.Op.(ir.Narrower)
		if !narrows || len(n.In) == 0 || op.Narrowing(ir.Types(n.In), 0) != ir.Narrows {
			continue
		}
		for _, v := range slices.Concat(n.In, n.Out) {
			if v == nil || v.DType != ir.Float32 {
				continue
			}
			if x := largest(f.value(v)); x > maxFloat16 {
				c := Cause{Place: r.place(f, n, Place{}), Sources: r.sourcesNear(f, n)}
				c.Text = fmt.Sprintf("%v reaches %.3g%s, which float16 cannot hold; BF16 can", c.Place, x, computedFrom(c.Sources))
				return c, true
			}
		}
	}
	return Cause{}, false
}
