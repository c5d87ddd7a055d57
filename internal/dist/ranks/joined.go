package ranks

import "sync/atomic"

var (
	together atomic.Bool
	apart    atomic.Int32
)

// Joined reports whether this process shares its work with others, which it does from
// the first [Join] under a launcher, except within [Apart].
func Joined() bool { return together.Load() && apart.Load() == 0 }

// Apart calls work, for which the process is to have all the data.
func Apart(work func()) {
	apart.Add(1)
	defer apart.Add(-1)
	work()
}
