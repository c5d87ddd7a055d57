package ranks

import "sync/atomic"

var together atomic.Bool

// Joined reports whether this process works with others, which it does from the
// first [Join] under a launcher.
func Joined() bool { return together.Load() }
