//go:build !linux && !darwin

package pages

import "math"

// limit leaves it to Map to refuse, as Windows does when it cannot commit.
func limit() int64 { return math.MaxInt64 }

func preferHugePages([]byte) {}
