package hostmem

import (
	"math"

	"golang.org/x/sys/unix"
)

// room returns how much more a process that holds own bytes may have.
func room(own int64) int64 {
	total, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return math.MaxInt64
	}
	return int64(total) - own
}

func preferHugePages([]byte) {}
