package launch

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPlaceIsReadFromEachLauncher(t *testing.T) {
	const srun = "SLURM_PROCID=7 SLURM_STEP_NUM_TASKS=9 SLURM_LOCALID=1 SLURM_STEP_TASKS_PER_NODE=2(x3),3 SLURM_NODEID=3"
	const mpirun = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2"
	alone := Place{Size: 1, LocalSize: 1}
	for environment, want := range map[string]Place{
		"":                  alone,
		mpirun:              {OpenMPI, 3, 4, 1, 2},
		srun:                {Slurm, 7, 9, 1, 3},
		srun + " " + mpirun: {OpenMPI, 3, 4, 1, 2},
		"PMI_RANK=2 PMI_SIZE=3 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1":                                       {Hydra, 2, 3, 0, 1},
		"PMI_RANK=7 PMI_SIZE=9 " + srun:                                                                   {Slurm, 7, 9, 1, 3},
		"SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_LOCALID=0":                                                   alone, // a batch script
		"PALS_RANKID=5 PMI_RANK=5 PMI_SIZE=8 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4":                       {PALS, 5, 8, 1, 4},
		"PALS_RANKID=5 PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=4":                                             {PALS, 5, 0, 1, 4},
		"PMI_RANK=5 PMI_SIZE=8 PMI_LOCAL_RANK=1 PMI_LOCAL_SIZE=4":                                         {PMI, 5, 8, 1, 4},
		"PMI_RANK=5 PMI_SIZE=8":                                                                           {PMI, 5, 8, 0, 0},
		"PMI_RANK=0 PMI_SIZE=1":                                                                           {PMI, 0, 1, 0, 1},
		"PMIX_RANK=5":                                                                                     {PMIx, 5, 0, 0, 0},
		"FLUX_TASK_RANK=5 FLUX_JOB_SIZE=8 FLUX_TASK_LOCAL_ID=1 FLUX_JOB_NNODES=2 " + srun:                 {Flux, 5, 8, 1, 4},
		"JSM_NAMESPACE_RANK=5 JSM_NAMESPACE_SIZE=8 JSM_NAMESPACE_LOCAL_RANK=1 JSM_NAMESPACE_LOCAL_SIZE=4": {JSM, 5, 8, 1, 4},
		"VOLUTE_DISTRIBUTED=off " + mpirun:                                                                alone,
	} {
		variables := map[string]string{}
		for setting := range strings.FieldsSeq(environment) {
			name, value, _ := strings.Cut(setting, "=")
			variables[name] = value
		}
		assert.Equal(t, want, Find(func(name string) string { return variables[name] }), environment)
	}
}

func TestSharesCoverABatchEvenly(t *testing.T) {
	for size := 1; size < 6; size++ {
		for n := range 12 {
			next := 0
			for rank := range size {
				start, end := Place{Rank: rank, Size: size}.Share(n)
				assert.Equal(t, next, start)
				assert.Contains(t, []int{n / size, (n + size - 1) / size}, end-start)
				next = end
			}
			assert.Equal(t, n, next)
		}
	}
}

func TestRanksDivideTheCores(t *testing.T) {
	four := Place{LocalSize: 4}
	assert.Equal(t, 4, four.threads(16, 16, 16), "not bound")
	assert.Equal(t, 4, four.threads(8, 8, 16), "bound to a socket")
	assert.Equal(t, 1, four.threads(1, 1, 16), "bound to a core")
	assert.Equal(t, 2, four.threads(8, 16, 16), "under a container's quota")
	assert.Equal(t, 1, four.threads(2, 2, 2), "oversubscribed")
}
