package tuner

import "time"

// effort is how much a kind of device is worth tuning.
type effort struct {
	// smallest is the bytes of operands and results below which a task follows
	// the device's order.
	smallest int
	// heaviest, unless 0, is the bytes of a stable operand above which it does so too. A race
	// would hold those several times over, only to find that all wait for them alike.
	heaviest int
	// The default budget is base, plus perTask for each task to tune, up to most.
	base, perTask, most time.Duration
	// wave is how many candidates are built at once, between measurements.
	wave int
	// A sample is a burst of at least burst runs that lasts at least span.
	burst int
	span  time.Duration
	// The fastest few that take at most reach times the best are compared again,
	// for as long as final.
	reach float64
	final time.Duration
	// margin is the lead that overrules the device's order; less is noise.
	margin float64
}

// On a CPU the candidates are close, other programs disturb them, and measuring
// takes time from our own. On a GPU they differ tenfold, and most of the time
// goes to building.
var (
	directEffort = effort{
		smallest: 64 << 10, heaviest: 32 << 20, base: 3 * time.Second, most: 3 * time.Second,
		wave: 2, burst: 1, span: 200 * time.Microsecond, reach: 3, final: 40 * time.Millisecond, margin: 1.02,
	}
	queuedEffort = effort{
		smallest: 4 << 10, base: 8 * time.Second, perTask: 750 * time.Millisecond, most: 45 * time.Second,
		wave: 8, burst: 3, span: time.Millisecond, reach: 1.5, final: 200 * time.Millisecond, margin: 1.005,
	}
)
