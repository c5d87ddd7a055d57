package compose

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
)

const ellipsis = "..."

var equationSyntax = func() *regexp.Regexp {
	const term = `[a-zA-Z]*(\.\.\.)?[a-zA-Z]*`
	return regexp.MustCompile(`^` + term + `(,` + term + `)*(->` + term + `)?$`)
}()

// labelled is a tensor with a name for each axis. The axes of an ellipsis get
// negative names, counted from its end as broadcasting aligns them.
type labelled struct {
	*ir.Value
	labels []rune
}

// Equation is a sum of products in Einstein's notation.
type Equation struct {
	terms  []string
	result string
}

// ParseEquation reads an equation of so many operands, such as "bij,bjk->bik".
func ParseEquation(text string, operands int) (Equation, error) {
	text = strings.ReplaceAll(text, " ", "")
	left, result, explicit := strings.Cut(text, "->")
	terms := strings.Split(left, ",")
	if !equationSyntax.MatchString(text) || len(terms) != operands {
		return Equation{}, fmt.Errorf("%q is not an equation of %d inputs", text, operands)
	}
	if !explicit {
		result = implicitResult(left)
	}
	return Equation{terms, result}, nil
}

// Of evaluates the equation, contracting the operands from left to right.
func (e Equation) Of(in ...*ir.Value) *ir.Value {
	operands := make([]labelled, len(e.terms))
	unnamed := 0
	for i, term := range e.terms {
		extra := max(in[i].Rank()-len(strings.ReplaceAll(term, ellipsis, "")), 0)
		operands[i] = labelled{in[i], labelsOf(term, extra)}
		check(len(operands[i].labels) == in[i].Rank(), "the term %q does not fit %v", term, in[i].Shape)
		unnamed = max(unnamed, extra)
	}
	return contractAll(operands, labelsOf(e.result, unnamed))
}

// implicitResult lists the labels that occur once, in alphabetical order.
func implicitResult(left string) string {
	once := slices.DeleteFunc([]rune(left), func(r rune) bool { return r == '.' || r == ',' || strings.Count(left, string(r)) > 1 })
	slices.Sort(once)
	return ellipsis + string(once)
}

func labelsOf(term string, unnamed int) []rune {
	before, after, found := strings.Cut(term, ellipsis)
	labels := []rune(before)
	for i := unnamed; found && i > 0; i-- {
		labels = append(labels, rune(-i))
	}
	return append(labels, []rune(after)...)
}

func contractAll(operands []labelled, result []rune) *ir.Value {
	x := operands[0].diagonal()
	for i, next := range operands[1:] {
		wanted := slices.Clone(result)
		for _, later := range operands[i+2:] {
			wanted = append(wanted, later.labels...)
		}
		x = contract(x, next.diagonal(), wanted)
	}
	x = x.keeping(result)
	check(len(x.labels) == len(result), "the result repeats a label, or has one that no input has")
	return x.arranged(result)
}

// diagonal merges the axes that share a label.
func (x labelled) diagonal() labelled {
	for second, label := range x.labels {
		if first := slices.Index(x.labels, label); first < second {
			check(x.Shape[first] == x.Shape[second], "label %c names extents %d and %d", label, x.Shape[first], x.Shape[second])
			positions := Positions(ir.Int64, x.Shape, first)
			merged := Squeeze(TakeAlong(x.Value, positions, second, ""), second)
			return labelled{merged, slices.Delete(slices.Clone(x.labels), second, second+1)}.diagonal()
		}
	}
	return x
}

// keeping sums over the labels that are not wanted.
func (x labelled) keeping(wanted []rune) labelled {
	var axes []int
	for axis, label := range x.labels {
		if !slices.Contains(wanted, label) {
			axes = append(axes, axis)
		}
	}
	return labelled{Squeeze(Sum(x.Value, axes...), axes...), among(x.labels, wanted, true)}
}

func (x labelled) arranged(order []rune) *ir.Value {
	perm := make([]int, len(order))
	for i, label := range order {
		perm[i] = slices.Index(x.labels, label)
	}
	return x.Transpose(perm...)
}

// among returns the labels that are, or are not, in a set.
func among(labels, set []rune, in bool) []rune {
	return slices.DeleteFunc(slices.Clone(labels), func(label rune) bool { return slices.Contains(set, label) != in })
}

// contract multiplies two tensors as a batch of matrices.
func contract(a, b labelled, wanted []rune) labelled {
	a = a.keeping(slices.Concat(wanted, b.labels))
	b = b.keeping(slices.Concat(wanted, a.labels))
	shared := among(a.labels, b.labels, true)
	batch, inner := among(shared, wanted, true), among(shared, wanted, false)
	rows, columns := among(a.labels, shared, false), among(b.labels, shared, false)
	left, right := a.arranged(slices.Concat(rows, batch, inner)), b.arranged(slices.Concat(columns, batch, inner))
	common, err := ir.BroadcastShapes(left.Shape[len(rows):], right.Shape[len(columns):])
	check(err == nil, "a label names different extents: %w", err)
	outer := common[:len(batch)]
	matrices := func(v *ir.Value, own ir.Shape) *ir.Value {
		return v.Broadcast(slices.Concat(own, common)...).Reshape(own.Size(), outer.Size(), common[len(batch):].Size())
	}
	m, n := left.Shape[:len(rows)], right.Shape[:len(columns)]
	product := MatMul(matrices(left, m).Transpose(1, 0, 2), matrices(right, n).Transpose(1, 2, 0))
	return labelled{product.Reshape(slices.Concat(outer, m, n)...), slices.Concat(batch, rows, columns)}
}
