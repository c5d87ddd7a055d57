package conv

import "github.com/volute-ml/volute/device/cpu/internal/micro"

// newSpread returns the direct algorithm for groups that are narrower than a vector.
// The staged input repeats each channel in the lanes of all the outputs that read it,
// so that one lanewise product serves all groups.
func newSpread[T Float](m Machine[T], d direction, shuffle *micro.Shuffle) Filtering[T] {
	p := newPacker(m, d.trimmed())
	p.channels = channels{groups: 1, depth: p.depth, width: p.to, lanewise: true}
	p.panels = p.channels.panels(m.Panel())
	return planDirect(p, shuffle)
}

// spreading returns the shuffle that stages a pixel for [newSpread], or nil if that
// does not suit. Float64 has no assembly for it.
func (c chooser[T]) spreading() *micro.Shuffle {
	each := c.channels()
	if c.use.FilterGrad || !isSingle[T]() || each.groups == 1 || each.width >= c.Lanes() || each.depth > c.Lanes() {
		return nil
	}
	var columns []int
	for k := range each.depth {
		for j := range c.Whole(c.to) {
			columns = append(columns, min(j/each.width, each.groups-1)*each.depth+k)
		}
	}
	return c.NewShuffle(columns, c.from)
}
