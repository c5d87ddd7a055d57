package pages

import (
	"math"

	"golang.org/x/sys/unix"
)

func limit() int64 {
	total, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return math.MaxInt64
	}
	return int64(total)
}

func preferHugePages([]byte) {}
