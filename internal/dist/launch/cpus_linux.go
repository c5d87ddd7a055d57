package launch

import (
	"os"

	"golang.org/x/sys/unix"
)

// launcherCPUs returns how many CPUs the parent process may use, or 0.
func launcherCPUs() int {
	var set unix.CPUSet
	if unix.SchedGetaffinity(os.Getppid(), &set) != nil {
		return 0
	}
	return set.Count()
}
