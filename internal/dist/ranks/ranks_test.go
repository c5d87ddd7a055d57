//go:build linux

package ranks

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/dist/launch"
	"github.com/volute-ml/volute/internal/ir"
)

const roleVariable = "VOLUTE_TEST_ROLE"

// TestMain lets the tests start this program as a rank.
func TestMain(m *testing.M) {
	role := os.Getenv(roleVariable)
	if role == "" {
		m.Run()
	} else if err := play(role); err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func play(role string) error {
	told := launch.Here()
	launch.Daemon() // which is found by the true place
	switch {
	case role == "uninformed":
		launch.Here = func() launch.Place { return launch.Place{Launcher: told.Launcher, Rank: told.Rank} }
	case role == "quitting" && told.Rank == 1:
		return nil
	}
	place := Here()
	w, err := Join()
	if err != nil {
		return err
	}
	if role == "abandoning" && told.Rank == 1 {
		return nil
	}
	if role == "outlived" {
		if err := startChildOfRankOne(w); err != nil {
			return err
		}
	}
	if (role == "failing" || role == "outlived") && told.Rank == 1 {
		return errors.New("rank 1 has failed")
	}
	if role == "lingering" && told.Rank == 1 {
		time.Sleep(longWait)
	}
	own := make([]float32, 3<<20+5) // more than one exchange takes
	for i := range own {
		own[i] = float32(i + w.Rank())
	}
	sum := make([]float32, len(own))
	if err := w.Sum(ir.Float32, ir.AsBytes(sum), ir.AsBytes(own)); err != nil {
		return err
	}
	if err := w.Broadcast(ir.AsBytes(own)); err != nil {
		return err
	}
	for i := range own {
		if sum[i] != float32(2*i+1) || own[i] != float32(i) {
			return fmt.Errorf("element %d has the sum %v and the copy %v", i, sum[i], own[i])
		}
	}
	fmt.Printf("rank %d of %d, local %d of %d\n", place.Rank, place.Size, place.LocalRank, place.LocalSize)
	if err := Leave(); err != nil {
		return err
	}
	switch {
	case role == "returning":
		_, err = Join()
		fmt.Println(err)
	case role == "lingering" && told.Rank == 0:
		time.Sleep(longWait)
	}
	return nil
}

// longWait is longer than a rank may be missing.
const longWait = 4 * time.Second

// startChildOfRankOne starts a process that lives as long as rank 0, and that
// inherits rank 1's socket to the launcher.
func startChildOfRankOne(w *World) error {
	var pipe [2]int
	if err := syscall.Pipe2(pipe[:], syscall.O_CLOEXEC); err != nil {
		return err
	}
	pipeOfRankZero, err := w.Text(fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), pipe[0]), 0)
	if err != nil || w.Rank() != 1 {
		return err
	}
	child := exec.Command("cat")
	if child.Stdin, err = os.Open(pipeOfRankZero); err != nil {
		return err
	}
	return child.Start()
}

// run fails the test if the command does not end by itself.
func run(t *testing.T, environment []string, command ...string) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = slices.Concat(os.Environ(), environment, []string{
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
	})
	cmd.WaitDelay = time.Second
	output, err := cmd.CombinedOutput()
	require.NoError(t, ctx.Err(), "%s", output)
	return string(output), err
}

// eachJob starts two ranks, behind a wrapper script, with each launcher that
// VOLUTE_MPIRUN lists.
func eachJob(t *testing.T, role string, check func(output string, err error)) {
	launchers := filepath.SplitList(os.Getenv("VOLUTE_MPIRUN"))
	if len(launchers) == 0 {
		t.Skip("set VOLUTE_MPIRUN to the paths of one or more launchers")
	}
	for _, launcher := range launchers {
		check(run(t, []string{roleVariable + "=" + role}, launcher, "-n", "2", "sh", "-c", `"$0"; exit`, os.Args[0]))
	}
}

func TestARankThatHasLeftDoesNotGoOnAlone(t *testing.T) {
	eachJob(t, "returning", func(output string, err error) {
		require.NoError(t, err, output)
		assert.Equal(t, 2, strings.Count(output, "keep one open"), output)
	})
}

func TestMPITellsWhatTheLauncherDoesNot(t *testing.T) {
	eachJob(t, "uninformed", func(output string, err error) {
		require.NoError(t, err, output)
		assert.Contains(t, output, "rank 0 of 2, local 0 of 2")
		assert.Contains(t, output, "rank 1 of 2, local 1 of 2")
	})
}

func TestARankThatEndsEarlyLeavesNoneWaiting(t *testing.T) {
	for _, role := range []string{"quitting", "failing"} {
		eachJob(t, role, func(output string, err error) { assert.Error(t, err, "%s: %s", role, output) })
	}
	// Where a rank that has joined exits with 0, MPICH's own status depends on which process it reaps first.
	eachJob(t, "abandoning", func(output string, _ error) { assert.NotContains(t, output, "rank 0 of") })
}

func TestAJobEndsThoughItsLauncherMissesARanksEnd(t *testing.T) {
	eachJob(t, "outlived", func(output string, err error) {
		require.Error(t, err, output)
		assert.Contains(t, output, "rank 1 has failed")
	})
}

func TestARankMayWaitForAnotherAndOutliveIt(t *testing.T) {
	eachJob(t, "lingering", func(output string, err error) { require.NoError(t, err, output) })
}

func TestARankOfAJobOfUnknownSizeDoesNotGoOnAlone(t *testing.T) {
	missing := "VOLUTE_MPI_LIBRARY=" + filepath.Join(t.TempDir(), "libmpi.so")
	for _, rank := range []string{"PMIX_RANK=0", "PMI_RANK=0", "PALS_RANKID=1", "JSM_NAMESPACE_RANK=0"} {
		output, err := run(t, []string{roleVariable + "=plain", rank, missing}, os.Args[0])
		require.Error(t, err, rank)
		assert.Contains(t, output, "started a job, but there is no usable MPI library", rank)
	}
}
