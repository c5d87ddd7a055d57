package driver

import (
	"cmp"
	"slices"
)

// Groups have a [Loop] run once for each group of a batch's rows. The groups do not depend on
// each other. Only a device that has [Info.Cores] is given any, and never within another loop.
type Groups struct {
	Count int
	// Inputs are read before a group's iterations, and Outputs written after them, an element
	// for each group.
	Inputs, Outputs []Sequence
}

// written returns the regions that may change from one of a loop's iterations to the next.
func (l *Loop) written() (written []Region) {
	for _, s := range l.States {
		written = append(written, s.Current, s.Next)
	}
	for _, s := range l.Inputs {
		written = append(written, s.Slot)
	}
	for _, s := range l.Body {
		written = append(written, s.Out...)
		written = append(written, s.Workspace)
		if s.Loop != nil {
			written = append(written, s.Loop.written()...)
		}
	}
	return written
}

// own returns the regions that each group needs for itself, all in one buffer and none overlapping.
func (l *Loop) own() (merged []Region) {
	regions := l.written()
	for _, s := range l.Groups.Inputs {
		regions = append(regions, s.Slot)
	}
	regions = slices.DeleteFunc(regions, func(r Region) bool { return r.Size == 0 })
	slices.SortFunc(regions, func(a, b Region) int { return cmp.Compare(a.Offset, b.Offset) })
	for _, r := range regions {
		last := len(merged) - 1
		if last < 0 || r.Offset >= merged[last].Offset+merged[last].Size {
			merged = append(merged, r)
			continue
		}
		merged[last].Size = max(merged[last].Size, r.Offset+r.Size-merged[last].Offset)
	}
	return merged
}

// GroupBytes returns the size of the buffer that [Loop.Group] takes.
func (l *Loop) GroupBytes() (size int) {
	for _, r := range l.own() {
		size += Aligned(r.Size)
	}
	return size
}

// Group returns steps with the effect of the loop on one of its groups, given a kernel that
// copies. They work in the buffer or, for nil, in the loop's own regions.
func (l *Loop) Group(group int, buffer Buffer, copying Kernel) []Step {
	plain := *l
	plain.Groups = Groups{}
	shifted := func(s Sequence) Sequence {
		s.First.Offset += group * s.GroupStride
		return s
	}
	plain.Inputs = mapped(l.Inputs, shifted)
	plain.Outputs = mapped(l.Outputs, shifted)

	var steps []Step
	for _, s := range l.Groups.Inputs {
		steps = append(steps, Step{Kernel: copying, In: []Region{s.At(group)}, Out: []Region{s.Slot}})
	}
	steps = append(steps, Step{Loop: &plain})
	for _, s := range l.Groups.Outputs {
		steps = append(steps, Step{Kernel: copying, In: []Region{s.Slot}, Out: []Region{s.At(group)}})
	}
	if buffer == nil {
		return steps
	}
	var moves relocation
	offset := 0
	for _, r := range l.own() {
		moves = append(moves, move{from: r, to: Region{Buffer: buffer, Offset: offset}})
		offset += Aligned(r.Size)
	}
	return moves.steps(steps)
}
