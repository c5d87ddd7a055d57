package launch

import "golang.org/x/sys/unix"

// cpus returns how many CPUs the process may use, or 0.
func (p Process) cpus() int {
	var set unix.CPUSet
	if unix.SchedGetaffinity(int(p), &set) != nil {
		return 0
	}
	return set.Count()
}
