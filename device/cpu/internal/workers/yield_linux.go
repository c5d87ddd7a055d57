package workers

import "golang.org/x/sys/unix"

// yieldCore lets another thread have the core, if one is waiting for it. That may
// be the very worker that the spinning is for.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
