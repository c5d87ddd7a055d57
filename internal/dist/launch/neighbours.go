package launch

import (
	"context"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

// parentsOfRanks names the daemons that have a child for each rank on their machine.
var parentsOfRanks = []string{"mpirun", "mpiexec", "orterun", "orted", "prterun", "prted", "hydra_pmi_proxy", "slurmstepd"}

// AwaitEndOfNeighbour waits until a rank on this machine is known to have been
// missing for some seconds, or until ctx ends. It reports whether one is missing.
func AwaitEndOfNeighbour(ctx context.Context) bool {
	const (
		lookEvery = 500 * time.Millisecond
		looks     = 6 // a launcher takes a moment to start all of a machine's ranks, or to end them
	)
	daemon := Daemon()
	if !slices.Contains(parentsOfRanks, strings.TrimSpace(daemon.read("comm"))) {
		<-ctx.Done()
		return false
	}
	var ranks []Process
	ticks := time.Tick(lookEvery)
	for missed := 0; missed < looks; {
		select {
		case <-ctx.Done():
			return false
		case <-ticks:
		}
		ranks = daemon.childrenAmong(ranks)
		if len(ranks) < Here().LocalSize { // only then is it worth reading about every process
			ranks = daemon.childrenAmong(allProcesses())
		}
		missed++
		if len(ranks) >= Here().LocalSize {
			missed = 0
		}
	}
	return ctx.Err() == nil
}

func (p Process) childrenAmong(others []Process) []Process {
	return slices.DeleteFunc(others, func(other Process) bool { return other.status().parent != p })
}

func allProcesses() []Process {
	folders, _ := filepath.Glob("/proc/[0-9]*")
	all := make([]Process, len(folders))
	for i, folder := range folders {
		number, _ := strconv.Atoi(filepath.Base(folder))
		all[i] = Process(number)
	}
	return all
}
