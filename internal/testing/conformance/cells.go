package conformance

import (
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
)

// Scans returns a case for each [ir.FusedScan] or [ir.ImageScan] that training a cell compiles to, the
// forward ones first. A 16-bit type stands for mixed precision.
func Scans(c cells.Cell, size cells.Size, d ir.DType) []Case {
	var options pass.Options
	if d.IsHalf() {
		options.Half = d
	}
	var cases []Case
	for _, n := range ir.Sorted(pass.Optimize(c.ScannedIn(d.Compute(), size, 1).Roots, options)...) {
		op, ok := n.Op.(ir.FusedScan)
		if images, convolves := n.Op.(ir.ImageScan); convolves {
			op = images.FusedScan
		} else if !ok {
			continue
		}
		name := fmt.Sprintf("%s-%dx%dx%d-%d", c.Name, size.Steps, size.Batch, size.Hidden, len(cases))
		cases = append(cases, scanCase(Of(n.Op.(ir.Kernel), ir.Types(n.In)...), op, d).Named("%s", name))
	}
	return cases
}

func scanCase(c Case, op ir.FusedScan, d ir.DType) Case {
	in := c.Task[0].In
	if d.IsHalf() {
		c.Coarsest = d
	}
	var weights []int
	for _, p := range op.Step.Products() {
		weights = append(weights, op.Ports[p.Weights].Tensor)
	}
	// Whatever else a product shares has both signs, or its sums would be large, and rounding
	// them to 16 bits would swamp their differences.
	for i := op.Scan.Shared(); i < len(in); i++ {
		if in[i].DType.IsHalf() && !slices.Contains(weights, i) {
			c = c.drawing(i, -0.5, 0.5)
		}
	}
	if op.Scan.Steps%2 == 0 {
		c = c.Stable(weights...)
	}
	// Most rows run at most steps, or little would be carried from one to the next.
	return c.With(func(rng *rand.Rand, in []ir.Array) {
		for _, a := range in {
			for i := 0; a.DType == ir.Bool && i < a.Shape.Size(); i++ {
				a.SetInt(i, int64(min(rng.IntN(4), 1)))
			}
		}
	})
}

func fixedScans(d ir.DType) (cases []Case) {
	sizes := []cells.Size{
		{Steps: 5, Batch: 3, Input: 3, Hidden: 18},
		{Steps: 4, Batch: 7, Input: 2, Hidden: 10, Reverse: true, Ragged: true},
		{Steps: 3, Batch: 1, Input: 2, Hidden: 32},
	}
	for i, c := range cells.Known {
		for j, size := range sizes {
			// The other types take turns at the sizes.
			if d == ir.Float32 || (i+int(d))%len(sizes) == j {
				cases = append(cases, Scans(c, size, d)...)
			}
		}
	}
	return cases
}

// randomScan returns one of the scans of a random cell.
func randomScan(r random, d ir.DType) Case {
	for {
		size := cells.Size{
			Steps:   r.between(2, 7),
			Batch:   r.extent(9),
			Input:   2,
			Hidden:  1 + r.extent(40),
			Reverse: r.oneIn(2),
			Ragged:  r.oneIn(2),
		}
		if cases := Scans(cells.Random(r.Uint64()), size, d); len(cases) > 0 {
			return pick(r, cases...)
		}
	}
}

// isContested reports whether a task has a composed form for a rival. A device then need not
// run it, and none of its candidates is the trusted one.
func isContested(task driver.Task) bool {
	return slices.ContainsFunc(task, func(call driver.Call) bool {
		_, contested := call.Op.(ir.Contested)
		return contested
	})
}
