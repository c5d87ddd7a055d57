package main

import (
	"bytes"
	"fmt"
	"go/format"
	"math"
	"slices"
)

type matrix [][]float64

func (m matrix) transposed() matrix {
	t := make(matrix, len(m[0]))
	for _, row := range m {
		for j, x := range row {
			t[j] = append(t[j], x)
		}
	}
	return t
}

// transform is a matrix M that takes each tile X to M·X·Mᵀ.
type transform struct {
	name string
	matrix
	final bool // it applies the epilogue, and stops at the image's edge
}

// toomCook returns the transforms of F(m×m, 3×3) for m+1 finite points and infinity,
// in the order of micro.Transform's values.
func toomCook(points ...float64) []transform {
	m := len(points) - 1
	var input, filter, gradient matrix
	for i, p := range points {
		others, scale := slices.Delete(slices.Clone(points), i, i+1), 1.0
		for _, q := range others {
			scale /= p - q
		}
		input = append(input, append(withRoots(others), 0))
		filter = append(filter, powers(p, scale, 3))
		gradient = append(gradient, powers(p, 1, m))
	}
	input = append(input, withRoots(points))
	filter = append(filter, []float64{0, 0, 1})
	gradient = append(gradient, append(make([]float64, m-1), 1))
	return []transform{
		{fmt.Sprint("input", m), input, false},
		{fmt.Sprint("filter", m), filter, false},
		{fmt.Sprint("output", m), gradient.transposed(), true},
		{fmt.Sprint("outputGrad", m), gradient, false},
		{fmt.Sprint("filterGrad", m), filter.transposed(), false},
	}
}

// The points ±1/√2 and ±√2 round several times less than the usual ±1 and ±2.
var transforms = slices.Concat(toomCook(0, 1, -1), toomCook(0, 1/math.Sqrt2, -1/math.Sqrt2, math.Sqrt2, -math.Sqrt2))

func powers(x, scale float64, n int) []float64 {
	row := []float64{scale}
	for len(row) < n {
		row = append(row, row[len(row)-1]*x)
	}
	return row
}

// withRoots returns a monic polynomial's coefficients, lowest first.
func withRoots(roots []float64) []float64 {
	c := []float64{1}
	for _, r := range roots {
		c = slices.Insert(c, 0, 0)
		for i := range len(c) - 1 {
			c[i] -= r * c[i+1]
		}
	}
	return c
}

// rounded returns x as the kernels use it, with no trace of cancellation.
func rounded(x float64) float32 {
	if math.Abs(x) < 1e-12 {
		return 0
	}
	return float32(x)
}

// transformTable returns the Go file with the matrices, and the choice of kernel.
func transformTable() ([]byte, error) {
	var b bytes.Buffer
	fmt.Fprintf(&b, "%s\n\npackage micro\n\n%s\nvar transformMatrices = [...][][]float32{\n", generatedBy, importISA)
	for _, t := range transforms {
		fmt.Fprintf(&b, "{ // %s\n", t.name)
		for _, row := range t.matrix {
			b.WriteString("{")
			for _, x := range row {
				fmt.Fprintf(&b, "%v,", rounded(x))
			}
			b.WriteString("},\n")
		}
		b.WriteString("},\n")
	}
	b.WriteString("}\n\nfunc transform(level isa.Level, index int, p *tiles32) {\nswitch index {\n")
	for i, t := range transforms {
		fmt.Fprintf(&b, "case %d:\n%s(level, p)\n", i, t.name)
	}
	b.WriteString("}\n}\n")
	return format.Source(b.Bytes())
}

func transformKernels() (all []kernel) {
	for _, t := range transforms {
		frameBytes := 2*word + (len(t.matrix)*len(t.matrix[0])+1)*widestVector
		all = append(all, kernel{t.name, "tiles32", frameBytes, func(m machine, field fieldFunc) {
			(&transformer{machine: m, transform: t, field: field}).write()
		}})
	}
	return all
}
