// Package launch reads a process's place in a job from what its launcher put in
// the environment. It loads no library.
package launch

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"

	"github.com/volute-ml/volute/internal/intmath"
)

// Launcher is a program that starts jobs.
type Launcher string

// The launchers.
const (
	None    Launcher = ""
	OpenMPI Launcher = "Open MPI's mpirun"
	Hydra   Launcher = "MPICH's mpiexec"
	MVAPICH Launcher = "mpirun_rsh"
	PALS    Launcher = "Cray PALS"
	JSM     Launcher = "jsrun"
	Flux    Launcher = "Flux"
	Slurm   Launcher = "srun"
	ALPS    Launcher = "aprun"
	PMI     Launcher = "a PMI launcher"
	PMIx    Launcher = "a PMIx launcher"
)

// Place is where a process stands in its job, and among those on its machine.
// Size is 0 if the launcher does not tell it, and LocalSize if it does not tell
// the local rank.
type Place struct {
	Launcher             Launcher
	Rank, Size           int
	LocalRank, LocalSize int
}

var alone = Place{Size: 1, LocalSize: 1}

// Here returns this process's place, as far as the environment tells it.
var Here = sync.OnceValue(func() Place { return Find(os.Getenv) })

// variables names what a launcher sets. Only rank is always there.
type variables struct {
	launcher                         Launcher
	rank, size, localRank, localSize string
}

// launchers has srun late, since the others use it to reach a cluster's machines
// and their processes inherit its variables. Those of a batch script, which runs
// once, have no STEP in their names. Last come the variables that many set.
var launchers = []variables{
	{OpenMPI, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"},
	{Hydra, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"},
	{MVAPICH, "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"},
	{PALS, "PALS_RANKID", "PMI_SIZE", "PALS_LOCAL_RANKID", "PALS_LOCAL_SIZE"},
	{JSM, "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE", "JSM_NAMESPACE_LOCAL_RANK", "JSM_NAMESPACE_LOCAL_SIZE"},
	{Flux, "FLUX_TASK_RANK", "FLUX_JOB_SIZE", "FLUX_TASK_LOCAL_ID", ""},
	{Slurm, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID", ""},
	{PMI, "PMI_RANK", "PMI_SIZE", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"},
	{PMIx, "PMIX_RANK", "", "", ""},
	{ALPS, "ALPS_APP_PE", "", "", ""},
}

// environment looks up variables.
type environment func(name string) string

// number returns a variable that is a count or a rank, or else 0 and false.
func (e environment) number(name string) (int, bool) {
	n, err := strconv.ParseUint(e(name), 10, 31)
	if err != nil {
		return 0, false
	}
	return int(n), true
}

// Find returns the place that an environment describes.
func Find(getenv func(string) string) Place {
	if getenv("VOLUTE_DISTRIBUTED") == "off" {
		return alone
	}
	for _, v := range launchers {
		p, ok := v.read(getenv)
		if !ok {
			continue
		}
		if p.Launcher == Slurm && p.Rank == 0 && typedIntoShell(getenv) {
			return alone
		}
		return p
	}
	return alone
}

// read reports whether this launcher made the environment.
func (v variables) read(env environment) (Place, bool) {
	rank, ranked := env.number(v.rank)
	size, sized := env.number(v.size)
	localRank, placed := env.number(v.localRank)
	switch {
	case !ranked, sized && rank >= size:
		return Place{}, false
	case v.launcher == Hydra && !placed, v.launcher == Slurm && !sized:
		return Place{}, false // it is another launcher, or a batch script
	}
	p := Place{Launcher: v.launcher, Rank: rank, Size: size, LocalRank: localRank}
	if placed || size == 1 {
		p.LocalSize = max(v.ranksOnMachine(env, size), localRank+1)
	}
	return p, true
}

// ranksOnMachine returns 0 if it cannot tell.
func (v variables) ranksOnMachine(env environment, size int) int {
	switch v.launcher {
	case Slurm:
		node, _ := env.number("SLURM_NODEID")
		return tasksOnNode(env("SLURM_STEP_TASKS_PER_NODE"), node)
	case Flux: // which spreads them evenly unless told otherwise
		nodes, _ := env.number("FLUX_JOB_NNODES")
		nodes = max(nodes, 1)
		return intmath.CeilDiv(size, nodes)
	default:
		n, _ := env.number(v.localSize)
		return n
	}
}

// tasksOnNode reads Slurm's list, in which "2(x3),1" is three nodes with two tasks
// and then one with one.
func tasksOnNode(list string, node int) int {
	for run := range strings.SplitSeq(list, ",") {
		tasks, times, _ := strings.Cut(strings.TrimSuffix(run, ")"), "(x")
		nodes, _ := strconv.Atoi(times)
		node -= max(nodes, 1)
		if node < 0 {
			n, _ := strconv.Atoi(tasks)
			return n
		}
	}
	return 0
}

// typedIntoShell reports whether the process was started from the shell of
// "srun --pty bash". That shell is one of several tasks, but no other runs what is
// typed into it. A further srun passes the terminal's variable on to real tasks,
// so the task itself is looked at.
func typedIntoShell(env environment) bool {
	if env("SLURM_PTY_PORT") == "" {
		return false
	}
	task, known := env.number("SLURM_TASK_PID")
	return !known || isInteractive(task)
}

// Share returns the part of n examples that falls to this rank.
func (p Place) Share(n int) (start, end int) {
	at := func(rank int) int { return rank*(n/p.Size) + min(rank, n%p.Size) }
	return at(p.Rank), at(p.Rank + 1)
}

// Threads returns how many threads this process should compute on.
func (p Place) Threads() int {
	if p.LocalSize <= 1 || os.Getenv("GOMAXPROCS") != "" {
		return runtime.GOMAXPROCS(0)
	}
	return p.threads(runtime.GOMAXPROCS(0), runtime.NumCPU(), Daemon().cpus())
}

// threads divides a machine among its ranks. Go allows this process so many
// threads, on its own CPUs, out of all that the launcher had.
func (p Place) threads(allowed, own, all int) int {
	if own < all { // it is bound, perhaps to a socket that other ranks share
		return max(min(allowed, all/p.LocalSize), 1)
	}
	return max(allowed/p.LocalSize, 1)
}
