// Package launch reads a process's place in a job from what its launcher put in
// the environment. It loads no library.
package launch

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
)

// Launcher is a program that starts jobs.
type Launcher string

// The launchers.
const (
	None    Launcher = ""
	OpenMPI Launcher = "Open MPI's mpirun"
	Hydra   Launcher = "MPICH's mpiexec"
	Slurm   Launcher = "srun"
	PMI     Launcher = "a PMI launcher"
)

// Place is where a process stands in its job, and among those on its machine.
type Place struct {
	Launcher             Launcher
	Rank, Size           int
	LocalRank, LocalSize int
}

// Here returns this process's place.
var Here = sync.OnceValue(func() Place { return Find(os.Getenv) })

// launchers has srun late, since the others use it to reach a cluster's machines
// and their processes inherit its variables. Those of a batch script, which runs
// once, have no STEP in their names.
var launchers = []struct {
	name                             Launcher
	rank, size, localRank, localSize string
}{
	{OpenMPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
	{Hydra, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
	{Slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", "SLURM_STEP_TASKS_PER_NODE"},
	{PMI, "PMI_RANK", "PMI_SIZE", "", ""},
}

// Find returns the place that an environment describes.
func Find(getenv func(string) string) Place {
	if getenv("VOLUTE_DISTRIBUTED") == "off" {
		return Place{Size: 1, LocalSize: 1}
	}
	number := func(name string) int {
		n, _ := strconv.Atoi(getenv(name))
		return n
	}
	for _, l := range launchers {
		p := Place{l.name, number(l.rank), number(l.size), number(l.localRank), number(l.localSize)}
		if p.Rank < 0 || p.Rank >= p.Size || p.LocalRank < 0 || l.localRank != "" && getenv(l.localRank) == "" {
			continue
		}
		if l.name == Slurm {
			p.LocalSize = tasksOnNode(getenv(l.localSize), number("SLURM_NODEID"))
		}
		p.LocalSize = max(p.LocalSize, p.LocalRank+1)
		return p
	}
	return Place{Size: 1, LocalSize: 1}
}

// tasksOnNode reads Slurm's list, in which "2(x3),1" is three nodes with two tasks
// and then one with one.
func tasksOnNode(list string, node int) int {
	for run := range strings.SplitSeq(list, ",") {
		tasks, times, _ := strings.Cut(strings.TrimSuffix(run, ")"), "(x")
		nodes, _ := strconv.Atoi(times)
		if node -= max(nodes, 1); node < 0 {
			n, _ := strconv.Atoi(tasks)
			return n
		}
	}
	return 0
}

// Share returns the part of n examples that falls to this rank.
func (p Place) Share(n int) (start, end int) {
	at := func(rank int) int { return rank*(n/p.Size) + min(rank, n%p.Size) }
	return at(p.Rank), at(p.Rank + 1)
}

// Threads returns how many threads this process should compute on.
func Threads() int {
	if Here().LocalSize == 1 || os.Getenv("GOMAXPROCS") != "" {
		return runtime.GOMAXPROCS(0)
	}
	return Here().threads(runtime.GOMAXPROCS(0), runtime.NumCPU(), launcherCPUs())
}

// threads divides a machine among its ranks. Go allows this process so many
// threads, on its own CPUs, out of all that the launcher had.
func (p Place) threads(allowed, own, all int) int {
	if own < all { // it is bound, perhaps to a socket that other ranks share
		return max(min(allowed, all/p.LocalSize), 1)
	}
	return max(allowed/p.LocalSize, 1)
}
