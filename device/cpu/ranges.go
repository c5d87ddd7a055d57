package cpu

import (
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
)

// rangeLoop is work on n independent items, done a range at a time.
type rangeLoop struct {
	n           int
	nanoseconds int // that one core would take over them all
	scratch     int // bytes that each worker needs
	// scratchPerItem is more bytes, for each item of a range.
	scratchPerItem int
	// bind returns the function that does the items in [lo, hi).
	bind func(m *memory) func(scratch []byte, lo, hi int)
}

// ranged returns the kernel that shares out a loop.
func (d *device) ranged(l rangeLoop) *kernel {
	team := min(d.pool.Workers(l.nanoseconds), l.n)
	l.scratch += l.scratchPerItem * intmath.CeilDiv(l.n, team)
	scratch := driver.Aligned(l.scratch)
	return &kernel{workspace: team * scratch, bind: func(m *memory) (func(), error) {
		do := l.bind(m)
		body := func(worker, part int) {
			lo, hi := workers.Split(l.n, team, part)
			do(m.work[worker*scratch:][:l.scratch], lo, hi)
		}
		return func() { d.pool.For(team, team, body) }, nil
	}}
}
