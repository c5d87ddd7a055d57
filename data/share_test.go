package data_test

import (
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/data"
)

// The test starts a copy of itself, as srun would.
func TestAProcessThatDoesNotTrainGetsWholeBatches(t *testing.T) {
	const childVariable = "VOLUTE_TEST_LAUNCHED"
	if os.Getenv(childVariable) != "" {
		want := [][]int{{0, 1, 2, 3}, {4}}
		assert.Equal(t, want, indices(t, data.Collate(data.Group(count(5), 4), indexBatch)))
		assert.Equal(t, want, indices(t, data.Loader{Examples: 5, BatchSize: 4, Collate: indexBatch}.All()))
		return
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), childVariable+"=1", "SLURM_PROCID=1", "SLURM_STEP_NUM_TASKS=2", "SLURM_LOCALID=1")
	output, err := child.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
