package cell

import (
	"maps"
	"slices"

	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Group is the step of a scan that is not fused, for one of several equal groups of its rows.
// The rows lie on the first axis of each state and output, and of each input that is smaller
// here than in the scan's own body.
type Group struct {
	Body  *ir.Body
	Count int
}

// Divide returns the scan's step for the groups that best fill so many cores, each of which then
// goes through all steps without waiting for the others. It reports false if the rows meet, or
// if the cores do better by sharing each kernel.
func Divide(op ir.Scan, cores int) (Group, bool) {
	if cores < 2 || op.Stops || op.Carried == 0 || slices.ContainsFunc(slices.Concat(op.Body.In, op.Body.Out), isEmpty) {
		return Group{}, false
	}
	r, err := search{kernels: true}.rows(op.Body.In[:op.Carried], op.Body.Out)
	if err != nil || len(r.extents) == 0 {
		return Group{}, false
	}
	maps.DeleteFunc(r.of, func(_ axis, row int) bool { return row > 0 })
	count := groupsFor(r.extents[0], cores)
	r.extents = ir.Shape{count}

	comesLater := func(v *ir.Value) bool { return r.along(v)[0] > 0 }
	isNotFirst := func(v *ir.Value) bool { return r.along(v)[0] != 0 }
	if count < 2 || slices.ContainsFunc(op.Body.In, comesLater) || slices.ContainsFunc(op.Body.Out, isNotFirst) {
		return Group{}, false
	}
	body := r.part(op.Body, nil)
	return Group{Body: body, Count: count}, gainsByGroups(op, body)
}

func isEmpty(v *ir.Value) bool { return v.Shape.Size() == 0 }

// groupsFor returns the fewest equal groups of rows that leave the cores idle for no more than
// a fifth of the time, or 1.
func groupsFor(rows, cores int) int {
	const (
		leastUse   = 0.8
		mostRounds = 3
	)
	for count := 2; count <= min(rows, mostRounds*cores); count++ {
		rounds := intmath.CeilDiv(count, cores)
		if rows%count == 0 && float64(count) >= leastUse*float64(rounds*cores) {
			return count
		}
	}
	return 1
}

// gainsByGroups reports whether a group has work enough for a core, and is not held up by
// reading all the weights at each step.
func gainsByGroups(op ir.Scan, group *ir.Body) bool {
	const (
		leastBytes      = 256 << 10 // that a group computes in all steps
		cachedWeights   = 3 << 19
		weightsPerBytes = 2
	)
	computed, weights := 0, 0
	for _, n := range ir.SortedAfter(group.In, group.Out) {
		if !ir.IsMovement(n.Op) {
			computed += n.Out[0].Bytes()
		}
	}
	for _, v := range group.In[op.Shared():] {
		weights += v.Bytes()
	}
	return op.Steps*computed >= leastBytes && weights <= max(cachedWeights, weightsPerBytes*computed)
}
