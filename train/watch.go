package train

import (
	"encoding/binary"

	"github.com/volute-ml/volute/internal/runtime/variables"
)

const (
	// stepsPerLook is how often the host looks at the device's count of steps. It may
	// see the count of one look before, so that there is always work in a GPU's queue.
	stepsPerLook = 4
	// remembered is more steps than can be started before a failure is found.
	remembered = 4 * stepsPerLook
)

// watch finds failed steps without waiting for the device. Any failure stops the
// device's count of steps, which then falls behind the host's.
type watch struct {
	count *variables.Variable
	word  [8]byte
	runs  int
	// expected is the host's count at the last look.
	expected int
	// lagging says that the host should wait for the device and ask why.
	lagging bool

	before  [remembered]cursor // each of the last steps, by its number
	setback *setback           // from a failure until the next step
}

// setback is where in the data a step failed.
type setback struct {
	before, after cursor
	lost          int // steps, from that one on
}

// started notes that the step after so many has been started, at a place in the data.
func (w *watch) started(steps int, at cursor) {
	w.before[steps%remembered] = at
	w.runs++
	if w.runs%stepsPerLook != 0 {
		return
	}
	w.lagging = w.glance() < w.expected
	w.expected = steps + 1
}

// glance returns the device's count of steps without waiting for its queue, or -1.
func (w *watch) glance() int {
	if err := w.count.Glance(w.word[:]); err != nil {
		return -1
	}
	return int(binary.NativeEndian.Uint64(w.word[:]))
}

// waited notes that of the steps started, so many had effect. The data is at now.
func (w *watch) waited(started, effective int, now cursor) {
	w.lagging = false
	w.expected = 0
	lost := started - effective
	if lost <= 0 || lost > remembered || w.setback != nil {
		return
	}
	w.setback = &setback{before: w.before[effective%remembered], after: now, lost: lost}
	if lost > 1 {
		w.setback.after = w.before[(effective+1)%remembered]
	}
}
