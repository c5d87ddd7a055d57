package fused

import (
	"slices"
	"unsafe"
)

// prefetch has a long body fetch its next tile while it computes, if its op's data
// is too large for the caches. A short body does better without: it never stops
// reading for long enough to stall the processor's own prefetching.
func (c *compiler) prefetch() {
	const uncachedBytes, longBody, piecesPerTile = 32 << 20, 8, 2
	fetch, steps := c.kernel.vec.Prefetch, c.steps[eachTile]
	if fetch == nil || c.kernel.bytes < uncachedBytes || len(steps) < longBody || c.tiles == 1 || c.chained != nil {
		return
	}
	var fetches []step
	var seen []unsafe.Pointer
	for _, stream := range c.cursors {
		next := stream.strides[len(c.walk)-1]
		lines := next / piecesPerTile / cacheLine
		if dense := next <= c.rows*c.cols*8; stream.base == nil || lines < 1 || !dense || slices.Contains(seen, stream.base) {
			continue
		}
		seen = append(seen, stream.base)
		for piece := range piecesPerTile {
			ahead := uintptr(next + piece*lines*cacheLine)
			fetches = append(fetches, step{other: func(f *frame) { fetch(uintptr(f.addresses[stream.slot])+ahead, lines) }})
		}
	}
	c.steps[eachTile] = nil
	for i, s := range steps {
		c.steps[eachTile] = append(append(c.steps[eachTile], fetches[len(fetches)*i/len(steps):len(fetches)*(i+1)/len(steps)]...), s)
	}
}
