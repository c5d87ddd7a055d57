//go:build !linux

package launch

// cpus returns 0: launchers bind processes to CPUs only on Linux.
func (Process) cpus() int { return 0 }
