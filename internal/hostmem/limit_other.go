//go:build !linux && !darwin

package hostmem

import "math"

// room leaves it to the system to refuse, as Windows does when it cannot commit.
func room(int64) int64 { return math.MaxInt64 }

func preferHugePages([]byte) {}
