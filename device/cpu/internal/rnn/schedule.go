package rnn

import (
	"cmp"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/ir"
)

// schedule says where each step's rows lie once the padding is left out. Rows
// are numbered from the longest to the shortest, so those at work come first.
type schedule struct {
	given   []int32 // the lengths, or nil
	order   []int   // each row's place in the batch
	lengths []int
	starts  []int // each step's first row, and then the number of all
	longest int
}

func newSchedule(steps, batch int, lengths []int32) schedule {
	s := schedule{given: lengths, order: ir.Axes(batch), lengths: slices.Repeat([]int{steps}, batch), starts: make([]int, steps+1)}
	s.count()
	return s
}

// update reads the lengths anew.
func (s *schedule) update() {
	if s.given == nil {
		return
	}
	length := func(place int) int { return min(max(int(s.given[place]), 0), len(s.starts)-1) }
	slices.SortFunc(s.order, func(a, b int) int { return cmp.Or(length(b)-length(a), a-b) })
	for r, place := range s.order {
		s.lengths[r] = length(place)
	}
	s.count()
}

func (s *schedule) count() {
	s.longest = s.lengths[0]
	active := len(s.lengths)
	for t := range len(s.starts) - 1 {
		for active > 0 && s.lengths[active-1] <= t {
			active--
		}
		s.starts[t+1] = s.starts[t] + active
	}
}

// active returns the number of rows at work in a step, which may be out of range.
func (s *schedule) active(t int) int {
	if t < 0 || t >= s.longest {
		return 0
	}
	return s.starts[t+1] - s.starts[t]
}

// total returns the number of rows in all steps.
func (s *schedule) total() int { return s.starts[s.longest] }

// compactor returns the function that copies a padded sequence to its place in
// the schedule.
func compactor[T ir.Element](s *schedule, pool *workers.Pool, dst, padded rows[T], cols int) func() {
	return eachStep(s, pool, cols, func(t int) {
		for r, place := range s.order[:s.active(t)] {
			copy(dst.row(s.starts[t]+r, 0, cols), padded.row(t*len(s.order)+place, 0, cols))
		}
	})
}

// padder returns the function that undoes a compactor's, padding with zeros.
func padder[T ir.Element](s *schedule, pool *workers.Pool, padded, src rows[T], cols int) func() {
	return eachStep(s, pool, cols, func(t int) {
		for r, place := range s.order {
			if row := padded.row(t*len(s.order)+place, 0, cols); r < s.active(t) {
				copy(row, src.row(s.starts[t]+r, 0, cols))
			} else {
				clear(row)
			}
		}
	})
}

func eachStep(s *schedule, pool *workers.Pool, cols int, do func(t int)) func() {
	steps := len(s.starts) - 1
	team := pool.Workers(steps * len(s.order) * cols / 4)
	body := func(_, t int) { do(t) }
	return func() { pool.For(steps, team, body) }
}
