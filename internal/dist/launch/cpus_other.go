//go:build !linux

package launch

// launcherCPUs returns 0: launchers bind processes to CPUs only on Linux.
func launcherCPUs() int { return 0 }
