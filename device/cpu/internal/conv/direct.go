package conv

import (
	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
)

// segmentRows is about the most rows of the filter in one product.
const segmentRows = 512

// direct multiplies each pixel's window by the filter, as an implicit product of
// matrices.
type direct[T Float] struct {
	packer[T]
	plans   []directPass[T]
	shuffle *micro.Shuffle // that stages a pixel, or nil
}

func newDirect[T Float](m Machine[T], s Shape, transposed bool) Filtering[T] {
	return planDirect(newPacker(m, newDirection(s, transposed).trimmed()), nil)
}

func planDirect[T Float](f packer[T], shuffle *micro.Shuffle) Filtering[T] {
	d := &direct[T]{packer: f, shuffle: shuffle}
	row := 0
	for _, p := range d.passes {
		for _, zone := range p.zones(d.depth * d.groups * d.Whole(d.width)) {
			plan := d.plan(zone, d.Whole)
			plan.segments = d.segments(&plan, row)
			d.plans = append(d.plans, plan)
		}
		row += len(p.taps) * d.depth
	}
	return d
}

// directPass divides a pass into items: a block of pixels by a share of the panels.
type directPass[T Float] struct {
	pass
	division
	stage    stage[T]
	in, out  []int // where each pixel of a block starts
	segments []segment
	runStep  int // from one element of a run to the next
}

// segment is a stretch of the filter's rows, and the input that it multiplies.
type segment struct {
	row, depth int
	runs       []int
}

// end returns the row after the segment's last.
func (s segment) end() int { return s.row + s.depth*len(s.runs) }

// plan divides a pass whose products take as long as if they had paidFor columns.
func (d *direct[T]) plan(p pass, paidFor func(columns int) int) directPass[T] {
	plan := directPass[T]{pass: p, division: d.divide(p, paidFor), runStep: 1}
	plan.stage = newStage(d.Kernels, p.grid, plan.shape, d.from, d.pixelLen(), d.pixelLen() != d.from || d.shuffle != nil)
	plan.stage.shuffle = d.shuffle
	plan.in = plan.shape.offsets(plan.stage.outStep)
	plan.out = plan.shape.offsets(p.step)
	for i := range plan.out {
		plan.out[i] *= d.to
	}
	return plan
}

// segments joins a zone's taps into runs, and then groups short runs and cuts long ones.
// The filter has the whole pass's taps from a row on.
func (d *direct[T]) segments(p *directPass[T], firstRow int) []segment {
	kernel, joined := p.grid.kernel(), 1
	if d.lanewise {
		p.runStep = d.Whole(d.to)
	}
	if step := p.stage.tapStep[last]; step == d.depth*p.runStep || d.depth == 1 {
		joined = kernel[last]
		kernel[last] = 1
		p.runStep = step / d.depth
	}
	depth := joined * d.depth
	runs := kernel.offsets(p.stage.tapStep)
	together := gemm.EvenStep(len(runs), max(segmentRows/depth, 1), 1)
	piece := gemm.EvenStep(depth, segmentRows, gemm.Line)
	var all []segment
	for i, run := range runs {
		row := firstRow + p.taps[i*joined]*d.depth
		if n := len(all) - 1; n >= 0 && len(all[n].runs) < together && all[n].end() == row {
			all[n].runs = append(all[n].runs, run)
			continue
		}
		for k := 0; k < depth; k += piece {
			all = append(all, segment{row + k, min(piece, depth-k), []int{run + k*p.runStep}})
		}
	}
	return all
}

func (d *direct[T]) divide(p pass, paidFor func(int) int) division {
	work := blockWork{
		grid: p.grid, pixelLen: d.pixelLen(), maxInput: d.blockInput(),
		rows: len(p.taps) * d.depth, columns: d.groups * paidFor(d.width),
		panels: len(d.panels), panelWidth: paidFor(d.panels[0].cols),
	}
	if d.lanewise {
		work.rows *= 2 // it is bound by loads
	}
	return work.divide(d.threadsFor(work.total()))
}

func (d *direct[T]) ScratchLen() (n int) {
	for i := range d.plans {
		n = max(n, d.plans[i].threads*d.plans[i].stage.size)
	}
	return n
}

func (d *direct[T]) Bind(dst, src, prepared []T, ep gemm.Epilogue[T], scratch []T) func() {
	return d.bind(dst, src, prepared, ep, scratch, d.multiply)
}

// blockFunc computes some panels of a block.
type blockFunc[T Float] func(p *directPass[T], panels []panel, pixels int, dst, in, prepared []T, ep gemm.Epilogue[T])

func (d *direct[T]) bind(dst, src, prepared []T, ep gemm.Epilogue[T], scratch []T, multiply blockFunc[T]) func() {
	var p *directPass[T]
	body := func(worker, item int) {
		origin, shape := p.block(item % p.count())
		in := p.stage.view(src, origin, shape, scratch[worker*p.stage.size:])
		at := (p.start + origin.dot(p.step)) * d.to
		lo, hi := workers.Split(len(d.panels), p.shares, item/p.count())
		multiply(p, d.panels[lo:hi], shape.size(), dst[at:], in, prepared, ep.From(0, at))
	}
	return func() {
		if d.gaps {
			clear(dst)
		}
		for i := range d.plans {
			p = &d.plans[i]
			d.Pool.For(p.count()*p.shares, p.threads, body)
		}
	}
}

func (d *direct[T]) multiply(p *directPass[T], panels []panel, pixels int, dst, in, prepared []T, ep gemm.Epilogue[T]) {
	product := micro.Product[T]{Rows: pixels, ARows: p.in, AStep: p.runStep, CRows: p.out}
	for _, panel := range panels {
		product.Cols, product.BStride = panel.cols, d.Whole(panel.cols)
		product.A, product.C = in[panel.in:], dst[panel.out:]
		filter := d.panelOf(prepared, panel)
		for i, s := range p.segments {
			stage := ep.From(panel.out, panel.out).Stage(product.C, i == 0, i == len(p.segments)-1)
			product.Bias, product.Add, product.Rectifier = stage.Bias, stage.Add, stage.Rectifier
			product.Runs, product.Depth, product.B = s.runs, s.depth, filter[s.row*product.BStride:]
			if d.lanewise {
				d.MultiplyLanes(&product)
				continue
			}
			size := len(s.runs) * s.depth * product.BStride
			if d.pairs {
				product.B = filter[s.row/2*product.BStride:]
				d.Prefetch(&product, product.B[size/2:], size/2)
				d.MultiplyPairs(&product)
				continue
			}
			d.Prefetch(&product, product.B[size:], size)
			d.Multiply(&product)
		}
	}
}
