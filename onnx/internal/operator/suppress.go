package operator

import (
	"container/heap"
	"math"

	"github.com/volute-ml/volute/internal/ir"
)

// box is a rectangle. It is float32, like the threshold that overlaps are
// compared with, so that one exactly at the threshold is kept.
type box struct{ top, left, bottom, right float32 }

func rectangle(v []float32, centered bool) box {
	b := box{v[0], v[1], v[2], v[3]}
	if centered {
		b = box{v[0] - v[2]/2, v[1] - v[3]/2, v[0] + v[2]/2, v[1] + v[3]/2}
	}
	return box{min(b.top, b.bottom), min(b.left, b.right), max(b.top, b.bottom), max(b.left, b.right)}
}

func (b box) area() float32 { return float32((b.bottom - b.top) * (b.right - b.left)) }

func (b box) meets(c box) bool {
	return c.top < b.bottom && b.top < c.bottom && c.left < b.right && b.left < c.right
}

// overlapsAny reports whether b's intersection with one of others, over their
// union, is above a threshold that is not negative.
func (b box) overlapsAny(others []box, threshold float32) bool {
	for _, c := range others {
		if b.meets(c) {
			shared := box{max(b.top, c.top), max(b.left, c.left), min(b.bottom, c.bottom), min(b.right, c.right)}.area()
			if shared/(b.area()+c.area()-shared) > threshold {
				return true
			}
		}
	}
	return false
}

// shelves holds boxes by their tops, so that a search can pass over most of them.
// Exporters stack the classes' boxes far apart, and keep tens of thousands.
type shelves struct {
	first, height float32
	all           []shelf
}

type shelf struct {
	hull  box // around the boxes
	boxes []box
}

// newShelves makes room for so many boxes with tops from about first to last.
func newShelves(count int, first, last float32) shelves {
	n := int(math.Sqrt(float64(count))) + 1
	return shelves{first, (last - first) / float32(n), make([]shelf, n)}
}

func (s shelves) add(b box) {
	if !b.meets(b) {
		return // it is empty or has a NaN, and so overlaps nothing
	}
	at := &s.all[min(max(int((b.top-s.first)/s.height), 0), len(s.all)-1)]
	if at.boxes == nil {
		at.hull = b
	}
	at.hull = box{min(at.hull.top, b.top), min(at.hull.left, b.left), max(at.hull.bottom, b.bottom), max(at.hull.right, b.right)}
	at.boxes = append(at.boxes, b)
}

func (s shelves) overlap(b box, threshold float32) bool {
	for i := range s.all {
		if at := &s.all[i]; b.meets(at.hull) && b.overlapsAny(at.boxes, threshold) {
			return true
		}
	}
	return false
}

// suppression is the settings of one run of NonMaxSuppression.
type suppression struct {
	centered       bool
	limit          float64
	overlap, floor float32
}

func nonMaxSuppression(n *Node) Bound {
	centered := n.flag("center_point_box", false)
	return Bound{Host: func(in []ir.Array) []ir.Array {
		setting := func(i int, otherwise float64) float64 {
			if i >= len(in) || !in[i].Present() || in[i].Shape.Size() == 0 {
				return otherwise
			}
			return in[i].Float(0)
		}
		s, shape := suppression{centered, setting(2, 0), float32(setting(3, 0)), float32(setting(4, math.Inf(-1)))}, in[1].Shape
		check(len(shape) == 3 && in[0].Shape.Equal(ir.Shape{shape[0], shape[2], 4}),
			"boxes %v and scores %v must be [batch,boxes,4] and [batch,classes,boxes]", in[0].Shape, shape)
		check(0 <= s.overlap && s.overlap <= 1, "iou_threshold is %v, want 0 to 1", s.overlap)
		boxes, scores, classes, count := float32s(in[0]), float32s(in[1]), shape[1], shape[2]
		var selected []int
		for row := 0; row*count < len(scores); row++ {
			for _, i := range s.survivors(boxes[row/classes*count*4:], scores[row*count:][:count]) {
				selected = append(selected, row/classes, row%classes, i)
			}
		}
		return []ir.Array{int64s(selected, len(selected)/3, 3)}
	}}
}

func (s suppression) survivors(boxes, scores []float32) (survivors []int) {
	var queue candidates
	first, last := float32(math.Inf(1)), float32(math.Inf(-1))
	for i, score := range scores {
		if score > s.floor {
			queue = append(queue, candidate{score, i})
			first, last = min(first, boxes[4*i]), max(last, boxes[4*i])
		}
	}
	heap.Init(&queue) // the limit usually leaves most of them unsorted
	kept := newShelves(len(queue), first, last)
	for len(queue) > 0 && float64(len(survivors)) < s.limit {
		i := heap.Pop(&queue).(candidate).index
		if b := rectangle(boxes[4*i:], s.centered); !kept.overlap(b, s.overlap) {
			kept.add(b)
			survivors = append(survivors, i)
		}
	}
	return survivors
}

type candidate struct {
	score float32
	index int
}

// candidates is a [heap.Interface] with the best score first, and of equal ones
// the earliest box.
type candidates []candidate

func (c candidates) Len() int      { return len(c) }
func (c candidates) Swap(i, j int) { c[i], c[j] = c[j], c[i] }
func (c *candidates) Push(x any)   { *c = append(*c, x.(candidate)) }

func (c candidates) Less(i, j int) bool {
	return c[i].score > c[j].score || c[i].score == c[j].score && c[i].index < c[j].index
}

func (c *candidates) Pop() any {
	last := (*c)[len(*c)-1]
	*c = (*c)[:len(*c)-1]
	return last
}
