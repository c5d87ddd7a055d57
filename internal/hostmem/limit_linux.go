package hostmem

import (
	"math"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

var (
	system  = os.DirFS("/")
	cgroups = sync.OnceValue(func() []cgroup { return findCgroups(system) })
)

// room returns how much more a process that holds own bytes may have.
func room(own int64) int64 {
	least := int64(math.MaxInt64)
	var info unix.Sysinfo_t
	if unix.Sysinfo(&info) == nil {
		least = int64(info.Totalram+info.Totalswap)*int64(info.Unit) - own
	}
	for _, g := range cgroups() {
		least = min(least, g.room(system, own))
	}
	return least
}

// preferHugePages spares kernels with long strides most of their TLB misses.
func preferHugePages(b []byte) {
	_ = unix.Madvise(b, unix.MADV_HUGEPAGE) // only a hint
}
