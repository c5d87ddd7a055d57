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

// transform is a matrix M that takes each tile X to M·X·Mᵀ, or each flat one to X·Mᵀ.
type transform struct {
	name string
	matrix
	flat  bool
	final bool // it applies the epilogue, and stops at the image's edge
}

// scheme is F(tile, taps) on one axis or on two.
type scheme struct {
	tile, taps int
	flat       bool
}

var schemes = []scheme{{2, 3, false}, {4, 3, false}, {2, 5, false}, {2, 3, true}, {2, 5, true}}

// finitePoints holds the points for each side of a spectrum. ±1/√2 and ±√2 round
// several times less than the usual ±1 and ±2.
var finitePoints = map[int][]float64{4: {0, 1, -1}, 6: {0, 1 / math.Sqrt2, -1 / math.Sqrt2, math.Sqrt2, -math.Sqrt2}}

// transforms derives the matrices by Toom and Cook's method, in the order of
// micro.Transform's values.
func (s scheme) transforms() []transform {
	side := s.tile + s.taps - 1
	points := finitePoints[side]
	var input, filter, gradient matrix
	for i, p := range points {
		others, scale := slices.Delete(slices.Clone(points), i, i+1), 1.0
		for _, q := range others {
			scale /= p - q
		}
		input = append(input, append(withRoots(others), 0))
		filter = append(filter, powers(p, scale, s.taps))
		gradient = append(gradient, powers(p, 1, s.tile))
	}
	// The last point is infinity, which picks the highest power.
	input = append(input, withRoots(points))
	filter = append(filter, append(make([]float64, s.taps-1), 1))
	gradient = append(gradient, append(make([]float64, s.tile-1), 1))
	of := func(kind string, m matrix) transform {
		shape := map[bool]string{false: "Square", true: "Flat"}[s.flat]
		return transform{fmt.Sprintf("%s%dto%d%s", kind, len(m[0]), len(m), shape), m, s.flat, kind == "output"}
	}
	return []transform{
		of("input", input), of("filter", filter), of("output", gradient.transposed()),
		of("outputGrad", gradient), of("filterGrad", filter.transposed()),
	}
}

// transforms holds each scheme's, without repeats.
var transforms = func() (all []transform) {
	for _, s := range schemes {
		for _, t := range s.transforms() {
			if t.indexIn(all) < 0 {
				all = append(all, t)
			}
		}
	}
	return all
}()

func (t transform) indexIn(all []transform) int {
	return slices.IndexFunc(all, func(u transform) bool { return u.name == t.name })
}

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
	fmt.Fprintf(&b, "%s\n\npackage micro\n\n%s\n", generatedBy, importISA)
	b.WriteString("// Schemes lists the schemes that have kernels.\nvar Schemes = []Scheme{\n")
	for _, s := range schemes {
		fmt.Fprintf(&b, "{%d, %d, %t, [...]int{", s.tile, s.taps, s.flat)
		for _, t := range s.transforms() {
			fmt.Fprintf(&b, "%d,", t.indexIn(transforms))
		}
		b.WriteString("}},\n")
	}
	b.WriteString("}\n\nvar transformMatrices = [...][][]float32{\n")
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
