package conv

import (
	"github.com/volute-ml/volute/device/cpu/internal/micro"
	"github.com/volute-ml/volute/internal/intmath"
)

// blockPixels bounds a block's tables.
const blockPixels = 1024

// division cuts a pass into items: a block of pixels by a share of the panels.
type division struct {
	blocking
	shares, threads int
}

// blockWork is a pass as an implicit product of matrices.
type blockWork struct {
	grid               grid
	rows, columns      int // of the filter, as far as the time goes
	panels, panelWidth int
	pixelLen           int
	maxInput           int // the elements that a block should read at most
}

// total returns the time of one core, counted in multiply-adds.
func (w blockWork) total() int { return w.grid.output().size() * (w.rows + copyCost) * w.columns }

// divide picks the blocks and shares by a model of the slowest core's time.
func (w blockWork) divide(threads int) division {
	const itemCost = 8000 // of the calls
	var best cheapest[division]
	for b := range blockings(w.grid.output()) {
		pixels := b.shape.size()
		input := w.grid.footprint(b.shape) * w.pixelLen
		if pixels > blockPixels || input > w.maxInput && pixels > 8*micro.TileRows || input > 16*w.maxInput && pixels > 1 {
			continue
		}
		for shares := 1; shares <= min(threads, w.panels); shares++ {
			width := min(intmath.CeilDiv(w.panels, shares)*w.panelWidth, w.columns)
			item := (pixels+fetchRows)*w.rows*width + input*copyCost + itemCost
			best.offer(division{b, shares, threads}, float64(intmath.CeilDiv(b.count()*shares, threads))*float64(item))
		}
	}
	return best.choice
}
