//go:build unix

package train_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/train"
)

// launcher is the path of an mpirun.
type launcher string

// eachLauncher runs f for each that VOLUTE_MPIRUN lists.
func eachLauncher(t *testing.T, f func(t *testing.T, l launcher)) {
	paths := filepath.SplitList(os.Getenv("VOLUTE_MPIRUN"))
	if len(paths) == 0 {
		t.Skip("set VOLUTE_MPIRUN to the paths of one or more launchers")
	}
	for i, path := range paths {
		t.Run(strconv.Itoa(i), func(t *testing.T) { f(t, launcher(path)) })
	}
}

func (l launcher) command(t *testing.T, ranks int, p *program) *exec.Cmd {
	cmd := p.command(t, string(l), "-n", strconv.Itoa(ranks))
	// The CPU exchanges gradients in one way on one thread, and in another on more.
	cmd.Env = append(cmd.Env, fmt.Sprint("GOMAXPROCS=", map[bool]int{false: 1, true: 2}[ranks > 2 || p.Job.Large]),
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
		"OMPI_MCA_rmaps_base_oversubscribe=1", "PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe",
		"MPIR_CVAR_ENABLE_HEAVY_YIELD=1", "NCCL_SOCKET_IFNAME=lo")
	return cmd
}

// results returns what a rank printed at its end.
func results(t *testing.T, output string, rank int) []float64 {
	found := regexp.MustCompile(fmt.Sprintf(`rank %d ends with (.*)`, rank)).FindStringSubmatch(output)
	require.NotNil(t, found, output)
	numbers := make([]float64, 3)
	_, err := fmt.Sscan(found[1], &numbers[0], &numbers[1], &numbers[2])
	require.NoError(t, err)
	return numbers
}

// agreed checks that all ranks ended with the same bits, and returns those.
func (p *program) agreed(t *testing.T, ranks int) weights {
	first := p.Job.read(t, p.weights(0))
	for rank := 1; rank < ranks; rank++ {
		require.Equal(t, first, p.Job.read(t, p.weights(rank)), "rank %d", rank)
	}
	return first
}

func TestRanksGiveTheWeightsOfOneProcess(t *testing.T) {
	for name, c := range map[string]struct {
		job       job
		ranks     int
		tolerance float64
	}{
		"two":          {job{Steps: 24}, 2, 1e-5},
		"buckets":      {job{Steps: 8, Large: true}, 2, 1e-5},
		"three":        {job{Steps: 24}, 3, 1e-5}, // one has no share of each last batch
		"accumulating": {job{Steps: 24, Accumulate: 3}, 3, 1e-5},
		"scaled":       {job{Steps: 24, Precision: device.F16}, 2, 1e-2},
	} {
		t.Run(name, func(t *testing.T) {
			eachLauncher(t, func(t *testing.T, l launcher) {
				testdevice.Each(t, func(t *testing.T, d *device.Device) {
					alone := program{Job: c.job}
					together := program{Job: c.job, Device: strings.TrimSuffix(d.Info().Name, ":0")}
					if testdevice.IsOpenCL(d) {
						assert.Contains(t, fail(t, l.command(t, c.ranks, &together)), "cannot train together with other processes")
						return
					}
					want, output := succeed(t, alone.command(t)), succeed(t, l.command(t, c.ranks, &together))
					t.Logf("the weights differ by at most %.2g", near(t, alone.agreed(t, 1), together.agreed(t, c.ranks), c.tolerance))
					for rank := range c.ranks {
						assert.InDeltaSlice(t, results(t, want, 0), results(t, output, rank), c.tolerance, "the metrics are global")
					}
					assert.Less(t, results(t, output, 0)[0], 1.05, "it learns")
					assert.Equal(t, 1, strings.Count(output, fmt.Sprintf("step %d/", c.job.Steps)), "one rank logs")
				})
			})
		})
	}
}

func TestRanksShareBatchNormsStatistics(t *testing.T) {
	eachLauncher(t, func(t *testing.T, l launcher) {
		p := program{Job: job{Steps: 1, Norm: true}}
		succeed(t, l.command(t, 2, &p))
		alone := modeltest.Values(t, p.Job.run(t, testdevice.Open(t, "cpu"))...)
		statistics := func(w weights) weights { return w[len(w)-3:] }
		near(t, statistics(alone), statistics(p.agreed(t, 2)), 0.01)
	})
}

func TestACheckpointResumesOnAnyNumberOfRanks(t *testing.T) {
	eachLauncher(t, func(t *testing.T, l launcher) {
		p := program{Job: job{Accumulate: 2, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}}
		for _, ranks := range []int{2, 1, 3} {
			p.Job.Steps += 7
			assert.Equal(t, p.Job.Steps > 7, strings.Contains(succeed(t, l.command(t, ranks, &p)), "resuming from"))
		}
		near(t, modeltest.Values(t, job{Steps: 21, Accumulate: 2}.run(t, testdevice.Open(t, "cpu"))...), p.agreed(t, 3), 1e-5)
	})
}

func TestADeadRankEndsTheJobWhichThenResumesToTheBit(t *testing.T) {
	eachLauncher(t, func(t *testing.T, l launcher) {
		unbroken := program{Job: job{Steps: 16, Dropout: 0.3}}
		succeed(t, l.command(t, 2, &unbroken))
		p := program{Job: unbroken.Job, Fault: "kill"}
		p.Job.Checkpoints = train.Checkpoints{Dir: t.TempDir(), Every: 3}
		fail(t, l.command(t, 2, &p))
		assert.Equal(t, []string{stepFile(3), stepFile(6)}, saved(t, p.Job.Checkpoints.Dir))
		p.Fault = ""
		succeed(t, l.command(t, 2, &p))
		assert.Equal(t, unbroken.agreed(t, 2), p.agreed(t, 2))
	})
}

func TestOneRanksFaultStopsAll(t *testing.T) {
	for fault, c := range map[string]struct {
		message string
		saved   []string
	}{
		"model":  {`the ranks differ: rank 0 has parameter "lstm.weight_ih_l0" .*128.* where rank 1 has .*64`, nil},
		"sum":    {`the loss is no mean`, nil},
		"nan":    {`the loss is NaN at step 4`, []string{stepFile(3)}},
		"data":   {`stopped after step 6, .*the file is unreadable`, []string{stepFile(6)}},
		"token":  {`stopped after step 6, .*1048576 is out of range`, []string{stepFile(6)}},
		"cancel": {`stopped after step 7, .*context canceled`, []string{stepFile(7)}},
		"return": {`one rank is taking the next batch in Fit while another is reporting|of the program's own`, []string{stepFile(6)}},
	} {
		t.Run(fault, func(t *testing.T) {
			eachLauncher(t, func(t *testing.T, l launcher) {
				p := program{Job: job{Steps: 12, Checkpoints: train.Checkpoints{Dir: t.TempDir(), Every: 2, Keep: 1}}, Fault: fault}
				output := fail(t, l.command(t, 2, &p))
				assert.Regexp(t, c.message, output)
				assert.NotContains(t, output, "ends with")
				assert.Equal(t, c.saved, saved(t, p.Job.Checkpoints.Dir))
			})
		})
	}
}

func TestARankWhoseDataEndsEarlyKeepsInStep(t *testing.T) {
	eachLauncher(t, func(t *testing.T, l launcher) {
		p := program{Job: job{Steps: 12}, Fault: "short"}
		assert.Contains(t, succeed(t, l.command(t, 2, &p)), "step 12/12")
		p.agreed(t, 2)
	})
}

func TestWithoutMPIALaunchedProgramDoesNotTrainAlone(t *testing.T) {
	missing := "VOLUTE_MPI_LIBRARY=" + filepath.Join(t.TempDir(), "libmpi.so")
	for name, environment := range map[string][]string{
		"mpirun":  {"OMPI_COMM_WORLD_RANK=1", "OMPI_COMM_WORLD_SIZE=2", "OMPI_COMM_WORLD_LOCAL_RANK=0"},
		"mpiexec": {"PMI_RANK=0", "PMI_SIZE=2", "MPI_LOCALRANKID=0"},
		"srun":    {"SLURM_PROCID=0", "SLURM_STEP_NUM_TASKS=2", "SLURM_LOCALID=0"},
	} {
		p := program{Job: job{Steps: 2}}
		command := func(more ...string) *exec.Cmd {
			cmd := p.command(t)
			cmd.Env = slices.Concat(cmd.Env, environment, more)
			return cmd
		}
		assert.Regexp(t, name+" started 2 processes, but there is no usable MPI library", fail(t, command(missing)))
		assert.NoFileExists(t, p.weights(0))
		succeed(t, command(missing, "VOLUTE_DISTRIBUTED=off"))
	}
}
