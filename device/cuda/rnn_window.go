package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// window is a stretch of time that a sweep runs in one launch.
type window struct {
	origin, steps int
	first, last   bool // in the order of running
	backward      bool
}

// windows cuts the sequence, in the order in which a sweep goes through it.
func (st *rnnStack) windows(count int, backward bool) []window {
	var list []window
	size := intmath.CeilDiv(st.steps, max(count, 1))
	for origin := 0; origin < st.steps; origin += size {
		list = append(list, window{origin: origin, steps: min(size, st.steps-origin), backward: backward})
	}
	if backward != (st.Direction == ir.Reverse) {
		slices.Reverse(list)
	}
	list[0].first, list[len(list)-1].last = true, true
	return list
}

// from returns a window's part of a tensor that has n elements for each token.
func (st *rnnStack) from(w window, p cu.Ptr, n int) cu.Ptr {
	if p == 0 {
		return 0
	}
	return p.Add(st.bytes(w.origin * st.batch * n))
}

// carries finds each layer room for its states between windows.
func (st *rnnStack) carries(work *layout, windows []window) []int {
	offsets := make([]int, st.Layers)
	for layer := range offsets {
		if len(windows) > 1 {
			offsets[layer] = work.take(2 * 4 * st.batch * st.Span())
		}
	}
	return offsets
}

// scratches finds each layer its sweep's scratch memory, which layers share unless they overlap.
func (st *rnnStack) scratches(work *layout, s sweep) []int {
	offsets := slices.Repeat([]int{work.take(s.scratch)}, st.Layers)
	for layer := 1; layer < st.Layers && s.windows > 1; layer++ {
		offsets[layer] = work.take(s.scratch)
	}
	return offsets
}

// wavefront records stages for each window, in a grid where each follows the
// stage before it and its own turn at the window before. It returns where each
// stage ends.
func wavefront(s *stream, stages, windows int, record func(stage, window int) error) ([]mark, error) {
	start, ends := s.mark(), make([]mark, stages)
	for w := range windows {
		for stage := range stages {
			switch {
			case stage > 0:
				s.after(ends[stage-1], ends[stage])
			case w > 0:
				s.after(ends[stage])
			default:
				s.after(start)
			}
			if err := record(stage, w); err != nil {
				return nil, err
			}
			ends[stage] = s.mark()
		}
	}
	return ends, nil
}
