package lower

import (
	"slices"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/view"
)

// space is the points of one loop that does the sweeps of several jobs. All go through their
// elements in the same order.
type space struct {
	shape   ir.Shape
	cluster int // as in [program]
	// row, unless nil, marks the axes of the reductions that become an [ir.Fold].
	row []bool
	// gains is false if the sweeps would share a loop anyway.
	gains bool
}

// isStraight reports whether s goes through all of its tensors along their memory.
func (s *sweep) isStraight() bool {
	if len(s.axes) == 0 {
		return false
	}
	inner := s.axes[len(s.axes)-1]
	strays := func(e *expr) bool { return !isUnit(e.view.Strides[inner]) }
	return isUnit(s.at.Strides[inner]) && !slices.ContainsFunc(s.loads, strays)
}

// cuts returns the numbers of points after which some view of s jumps.
func (s *sweep) cuts() []int {
	views := []view.View{s.at}
	s.value.walk(func(e *expr) {
		if e.isIndexed() {
			views = append(views, e.view)
		}
	})
	cuts := []int{s.shape.Size()}
	for i := 1; i < len(s.axes); i++ {
		jumps := func(v view.View) bool { return v.Strides[s.axes[i-1]] != v.Strides[s.axes[i]]*s.shape[i] }
		if slices.ContainsFunc(views, jumps) {
			cuts = append(cuts, s.shape[i:].Size())
		}
	}
	return cuts
}

// placed returns a view of s as one of the space.
func (p space) placed(s *sweep, v view.View) view.View {
	v, _ = view.View{Offset: v.Offset, Strides: s.strides(v)}.Reshape(s.shape, p.shape)
	return v
}

// folded marks the axes that s reduces.
func (p space) folded(s *sweep) []bool {
	if s.reduce == 0 {
		return nil
	}
	marks := make([]bool, len(p.shape))
	for axis, stride := range p.placed(s, s.at).Strides {
		marks[axis] = stride == 0
	}
	return marks
}

// spaceOf returns the space of some jobs, if one loop does them well.
func spaceOf(jobs []*job) (space, bool) {
	p := space{shape: commonShape(jobs), cluster: jobs[0].owner.cluster}
	if p.shape == nil {
		return p, false
	}
	var foldings [][]bool // the distinct ones
	stores := false
	for _, j := range jobs {
		s := j.sweeps[0]
		marks := p.folded(s)
		if marks == nil {
			stores = true
		} else if !slices.ContainsFunc(foldings, func(other []bool) bool { return slices.Equal(other, marks) }) {
			foldings = append(foldings, marks)
		}
		for _, e := range s.loads {
			if writer := writerOf(e, jobs); writer != nil && !p.forward(writer, s, e) {
				return p, false
			}
		}
	}
	switch len(foldings) {
	case 0:
		return p, true
	case 1:
		marks := foldings[0]
		if p.row != nil {
			return p, p.rowsFit(p.row)
		}
		p.gains = p.gains || stores
		return p, !stores || p.isLarge() || marks[len(marks)-1] && p.rowsFit(marks)
	case 2:
		p.gains = true
		return p, p.takeRowsAndColumns(foldings[0], foldings[1])
	}
	return p, false
}

// commonShape returns the shape with the fewest axes in which the views of all jobs have
// strides, or nil.
func commonShape(jobs []*job) ir.Shape {
	cuts := []int{1}
	for _, j := range jobs {
		cuts = append(cuts, j.link.cuts...)
	}
	slices.Sort(cuts)
	cuts = slices.Compact(cuts)
	var shape ir.Shape
	for i := len(cuts) - 1; i > 0; i-- {
		if cuts[i]%cuts[i-1] != 0 {
			return nil
		}
		shape = append(shape, cuts[i]/cuts[i-1])
	}
	return shape
}

// writerOf returns the sweep of the job, among some, that fills what e loads, or nil.
func writerOf(e *expr, jobs []*job) *sweep {
	for _, j := range jobs {
		if j.sweeps[0].target == e.buffer {
			return j.sweeps[0]
		}
	}
	return nil
}

// forward reports whether a reader's load can take a writer's value at the same point, and
// notes the row that it takes.
func (p *space) forward(writer, reader *sweep, e *expr) bool {
	written, read := p.placed(writer, writer.at), p.placed(reader, e.view)
	if !e.isLeaf() || written.Offset != read.Offset || !slices.Equal(written.Strides, read.Strides) {
		return false
	}
	p.gains = true
	marks := p.folded(writer)
	if p.row == nil {
		p.row = marks
	}
	return marks == nil || slices.Equal(p.row, marks)
}

// isLarge reports whether sparing a pass is worth having the stores wait for a reduction that
// is split among many threads.
func (p space) isLarge() bool { return p.shape.Size() >= 2*large }

// takeRowsAndColumns reports whether one loop can reduce in two ways.
func (p *space) takeRowsAndColumns(a, b []bool) bool {
	for axis := range a {
		if a[axis] == b[axis] {
			return false
		}
	}
	row := a
	if !row[len(row)-1] {
		row = b
	}
	if p.row != nil && !slices.Equal(p.row, row) {
		return false
	}
	p.row = row
	return p.isLarge() && p.isContiguous(row) && p.rowLength(row) <= ir.MaxHeldRow
}

func (p space) rowLength(row []bool) int {
	length := 1
	for axis, folded := range row {
		if folded {
			length *= p.shape[axis]
		}
	}
	return length
}

// run returns how many points of a row follow one another.
func (p space) run(row []bool) int {
	run := 1
	for axis := len(row) - 1; axis >= 0 && row[axis]; axis-- {
		run *= p.shape[axis]
	}
	return run
}

func (p space) isContiguous(row []bool) bool { return p.run(row) == p.rowLength(row) }

// rowsFit reports whether groups of threads that each have rows to themselves are about as fast
// as all of a GPU's threads would be.
func (p space) rowsFit(row []bool) bool {
	const (
		line       = 64      // neighbours that one group should read
		few        = 1 << 15 // points for each group, however few groups there are
		many       = 1 << 18
		manyGroups = 128
	)
	points := p.rowLength(row)
	run := p.run(row)
	if !p.isContiguous(row) {
		points *= max(line/run, 1)
	}
	cluster := p.cluster
	if run == 1 { // columns, such as batch norm's, are summed faster in a launch of their own
		cluster = 1
	}
	return points <= few*max(cluster/2, 1) || points <= many && cluster*p.shape.Size() >= manyGroups*points
}

// followsRows reports whether t is a little arithmetic on the totals of rows. Whatever reads
// it should do that itself, so as to share the loop that makes the totals.
func (l *lowerer) followsRows(t tensor) bool {
	const mostSteps = 48
	if !l.richLoops || t.Shape.Size() == 1 {
		return false
	}
	var totals, alongRows, afterKernel bool
	for _, e := range t.loads() {
		if !l.made(e.buffer) {
			continue
		}
		sweeps := e.buffer.writer.sweeps
		afterKernel = afterKernel || sweeps == nil
		if len(sweeps) != 1 || sweeps[0].reduce == 0 || !sweeps[0].isStraight() {
			continue
		}
		p := space{shape: sweeps[0].shape, cluster: l.cluster}
		row := sweeps[0].reduced()
		if p.shape.Size() > t.Shape.Size() && p.rowsFit(row) {
			totals = true
			alongRows = alongRows || p.run(row) > 1
		}
	}
	// Should the loops not join, a vector across rows would repeat the arithmetic for each point.
	return totals && (alongRows || !afterKernel) && t.steps() <= mostSteps
}

// sweeps returns those of a chain's jobs in the space. None loads what another makes, and
// those that nothing else needs are gone.
func (p space) sweeps(jobs []*job) []*sweep {
	var sweeps []*sweep
	values := map[*Buffer]*expr{}
	for _, j := range jobs {
		old := j.sweeps[0]
		s := &sweep{axes: ir.Axes(len(p.shape)), shape: p.shape, target: old.target, at: p.placed(old, old.at), reduce: old.reduce, row: p.row}
		s.value = old.value.withLeaves(func(leaf *expr) {
			if value := values[leaf.buffer]; value != nil {
				*leaf = *value
			} else {
				leaf.view = p.placed(old, leaf.view)
			}
		})
		d := s.target.Type.DType
		if p.row != nil && slices.Equal(p.row, p.folded(old)) {
			s.value = &expr{fn: ir.Fold, dtype: d.Compute(), args: []*expr{s.value}, reduce: s.reduce}
			s.reduce = 0
		}
		values[s.target] = s.value
		if d.IsHalf() && (s.value.fn != ir.Cast || s.value.dtype != d) {
			values[s.target] = applied(ir.Cast, d, s.value) // as its store rounds
		}
		if j.link.escapes || j == jobs[len(jobs)-1] {
			sweeps = append(sweeps, s)
		}
	}
	return sweeps
}
