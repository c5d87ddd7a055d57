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
func spreading[T Float](m Machine[T], d direction) *micro.Shuffle {
	c := d.channels()
	if !isSingle[T]() || c.groups == 1 || c.width >= m.Lanes() || c.depth > m.Lanes() {
		return nil
	}
	var columns []int
	for k := range c.depth {
		for j := range m.Whole(d.to) {
			columns = append(columns, min(j/c.width, c.groups-1)*c.depth+k)
		}
	}
	return m.NewShuffle(columns, d.from)
}
