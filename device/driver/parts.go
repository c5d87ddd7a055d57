package driver

import "sort"

// Part is host memory that stands for the bytes at an offset of a buffer.
type Part struct {
	Offset int
	Data   []byte
}

// End returns the offset after the part.
func (p Part) End() int { return p.Offset + len(p.Data) }

// Parts are in the order of their offsets, and do not overlap.
type Parts []Part

// PartsMover is a [Buffer] that moves many parts as one transfer, without the copy that joining
// them first would take.
type PartsMover interface {
	// WriteParts is [Buffer.Write] for the first size bytes, which are zeros but for the parts.
	WriteParts(size int, parts Parts) error
	// ReadParts is [Buffer.Read] for one part or more.
	ReadParts(parts Parts) error
}

// Span returns where the first of the parts starts and the last ends.
func (parts Parts) Span() (start, end int) { return parts[0].Offset, parts[len(parts)-1].End() }

// Join fills dst, which stands for the bytes from an offset on, with the parts and zeros.
func (parts Parts) Join(dst []byte, offset int) {
	filled := 0
	for _, part := range parts.within(offset, offset+len(dst)) {
		from := max(part.Offset, offset)
		clear(dst[filled : from-offset])
		filled = from - offset + copy(dst[from-offset:], part.Data[from-part.Offset:])
	}
	clear(dst[filled:])
}

// Take copies to the parts what src, which stands for the bytes from an offset on, has of them.
func (parts Parts) Take(src []byte, offset int) {
	for _, part := range parts.within(offset, offset+len(src)) {
		from := max(part.Offset, offset)
		copy(part.Data[from-part.Offset:], src[from-offset:])
	}
}

func (parts Parts) within(start, end int) Parts {
	parts = parts[sort.Search(len(parts), func(i int) bool { return parts[i].End() > start }):]
	return parts[:sort.Search(len(parts), func(i int) bool { return parts[i].Offset >= end })]
}
