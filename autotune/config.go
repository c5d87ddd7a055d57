package autotune

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/volute-ml/volute/device/driver"
)

// Config steers the choice of kernels. The zero value tunes.
type Config struct {
	Mode Mode
	// Deterministic rules out kernels that round differently from run to run.
	// It also rules out timing, so that every process makes the same choice: the
	// first candidate in the device's order that gives the right result.
	Deterministic bool
	// Budget bounds the time spent on one graph, but for the candidates under
	// way when it runs out. With 0 it is 3 s on a CPU, and on a GPU 8 to 45 s by
	// the size of the graph.
	Budget time.Duration
	// WorkspaceLimit, if not 0, is the most bytes of scratch memory that one
	// kernel may use.
	WorkspaceLimit int
	// Deny lists candidates never to use. An entry is a name, as in a [Report],
	// or the start of one followed by "*". It may begin with an op's name and a
	// colon, to apply to that op alone: "LSTM:cudnn/persist-*".
	Deny []string
	// Force lists candidates in the same way. A task that has any of them uses no
	// other, and fails if none of them can run it.
	Force []string
	// CacheDir is the folder that choices are kept in. If it is empty, that is
	// "tuning" under $VOLUTE_CACHE or under "volute" in the user's cache folder.
	CacheDir string
	// Shipped holds choices that [Tuner.Export] wrote, such as an embedded file.
	// They serve wherever the cache has none.
	Shipped []byte
}

// Mode says whether a tuner may measure.
type Mode int

// The modes.
const (
	On        Mode = iota // measure what the cache does not hold
	Off                   // follow the device's order, and leave the cache alone
	CacheOnly             // follow the cache, and otherwise the device's order
)

var modeNames = []string{"on", "off", "cache-only"}

func (m Mode) String() string {
	if m < 0 || int(m) >= len(modeNames) {
		return fmt.Sprintf("Mode(%d)", int(m))
	}
	return modeNames[m]
}

// MarshalText returns "on", "off" or "cache-only".
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText accepts what [Mode.MarshalText] returns.
func (m *Mode) UnmarshalText(text []byte) error {
	i := slices.Index(modeNames, string(text))
	if i < 0 {
		return fmt.Errorf("unknown tuning mode %q; want one of %s", text, strings.Join(modeNames, ", "))
	}
	*m = Mode(i)
	return nil
}

func (c Config) check() error {
	if c.Budget < 0 || c.WorkspaceLimit < 0 {
		return fmt.Errorf("the budget, %v, and the workspace limit, %d, must not be negative", c.Budget, c.WorkspaceLimit)
	}
	return new(Mode).UnmarshalText([]byte(c.Mode.String()))
}

// forbidden returns the notes that rule a candidate out.
func (c Config) forbidden(r Request) driver.Notes {
	notes := driver.DownConverts
	if !r.TF32 {
		notes |= driver.TF32
	}
	if c.Deterministic {
		notes |= driver.Nondeterministic
	}
	return notes
}

const denied = "on the deny list"

// screen returns a trial for each candidate, refused if the policy rules it out.
func (c Config) screen(r Request, candidates []driver.Candidate) []Trial {
	op := r.Task[0].Op.Name()
	forced := func(candidate driver.Candidate) bool { return matches(c.Force, op, candidate.Name) }
	forcing := slices.ContainsFunc(candidates, forced)
	trials := make([]Trial, len(candidates))
	for i, candidate := range candidates {
		trials[i].Name = candidate.Name
		switch notes := candidate.Notes & c.forbidden(r); {
		case notes != 0:
			trials[i].Refusal = "not allowed: " + notes.String()
		case matches(c.Deny, op, candidate.Name):
			trials[i].Refusal = denied
		case forcing && !forced(candidate):
			trials[i].Refusal = "another is forced"
		}
	}
	return trials
}

func matches(patterns []string, op, name string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		pattern, open := strings.CutSuffix(strings.TrimPrefix(pattern, op+":"), "*")
		return name == pattern || open && strings.HasPrefix(name, pattern)
	})
}

// effort is how much a kind of device is worth tuning.
type effort struct {
	// smallest is the bytes of operands and results below which a task follows
	// the device's order.
	smallest int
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
		smallest: 64 << 10, base: 3 * time.Second, most: 3 * time.Second,
		wave: 2, burst: 1, span: 200 * time.Microsecond, reach: 3, final: 40 * time.Millisecond, margin: 1.02,
	}
	queuedEffort = effort{
		smallest: 4 << 10, base: 8 * time.Second, perTask: 750 * time.Millisecond, most: 45 * time.Second,
		wave: 8, burst: 3, span: time.Millisecond, reach: 1.5, final: 200 * time.Millisecond, margin: 1.005,
	}
)
