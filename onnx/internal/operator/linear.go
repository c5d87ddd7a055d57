package operator

import (
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
)

var linearOperators = []Operator{
	op("MatMul", 1, 2, 2, plain(func(c *Call) *ir.Value { return compose.MatMul(c.in[0], c.in[1]) })),
	op("Gemm", 7, 2, 3, gemm),
	op("Einsum", 12, 1, many, einsum),
}

func gemm(n *Node) Bound {
	alpha, beta := n.float("alpha", 1), n.float("beta", 1)
	transposed := []bool{n.flag("transA", false), n.flag("transB", false)}
	return single(func(c *Call) *ir.Value {
		factors := slices.Clone(c.in[:2])
		for i, factor := range factors {
			if checkRank("a factor", factor, 2); transposed[i] {
				factors[i] = factor.Transpose(1, 0)
			}
		}
		y := compose.MatMul(factors[0], factors[1])
		check(y.DType.IsFloat() || alpha == math.Trunc(alpha) && beta == math.Trunc(beta), "alpha and beta must be whole for %v", y.DType)
		addend := c.optional(2)
		if addend == nil || beta == 0 {
			return times(y, alpha)
		}
		sum := ir.Add.Of(times(y, alpha), times(addend, beta))
		check(sum.Shape.Equal(y.Shape), "C %v does not broadcast to %v", addend.Shape, y.Shape)
		return sum
	})
}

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

func einsum(n *Node) Bound {
	equation := strings.ReplaceAll(n.text(n.needs("equation"), ""), " ", "")
	left, right, explicit := strings.Cut(equation, "->")
	terms := strings.Split(left, ",")
	if !equationSyntax.MatchString(equation) || len(terms) != len(n.proto.Inputs) {
		n.failf("%q is not an equation of %d inputs", equation, len(n.proto.Inputs))
	} else if !explicit {
		right = implicitResult(left)
	}
	return single(func(c *Call) *ir.Value {
		operands, unnamed := make([]labelled, len(terms)), 0
		for i, term := range terms {
			extra := max(c.in[i].Rank()-len(strings.ReplaceAll(term, ellipsis, "")), 0)
			operands[i], unnamed = labelled{c.in[i], labelsOf(term, extra)}, max(unnamed, extra)
			check(len(operands[i].labels) == c.in[i].Rank(), "the term %q does not fit %v", term, c.in[i].Shape)
		}
		return contractAll(operands, labelsOf(right, unnamed))
	})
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
			positions := compose.Positions(ir.Int64, x.Shape, first)
			merged := compose.Squeeze(compose.TakeAlong(x.Value, positions, second, ""), second)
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
	return labelled{compose.Squeeze(compose.Sum(x.Value, axes...), axes...), among(x.labels, wanted, true)}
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
	a, b = a.keeping(slices.Concat(wanted, b.labels)), b.keeping(slices.Concat(wanted, a.labels))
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
	product := compose.MatMul(matrices(left, m).Transpose(1, 0, 2), matrices(right, n).Transpose(1, 2, 0))
	return labelled{product.Reshape(slices.Concat(outer, m, n)...), slices.Concat(batch, rows, columns)}
}
