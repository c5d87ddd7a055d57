package autotune

import (
	"fmt"
	"slices"
	"strings"
	"time"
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
