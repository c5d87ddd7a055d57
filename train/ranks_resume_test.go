//go:build unix

package train_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/train"
)

func TestRanksResumeALoopOfStepAtAnotherBatchSize(t *testing.T) {
	eachLauncher(t, func(t *testing.T, l launcher) {
		run := func(ranks int) weights {
			p := program{Job: job{Steps: 2, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}, OwnLoop: true}
			succeed(t, l.command(t, ranks, &p))
			assert.Contains(t, saved(t, p.Job.Checkpoints.Dir), stepFile(2))
			p.OwnLoop = false
			p.BatchSize = 4
			p.Job.Steps = 8
			assert.Contains(t, succeed(t, l.command(t, ranks, &p)), "resuming from")
			return p.agreed(t, ranks)
		}
		near(t, run(1), run(2), 1e-5)
	})
}

func TestRanksInALoopOfStepHearOfAFailureAndSave(t *testing.T) {
	eachLauncher(t, func(t *testing.T, l launcher) {
		p := program{Job: job{Steps: 40, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}, OwnLoop: true, Fault: "nan"}
		assert.Regexp(t, "stopped after step 3, .*the loss is NaN at step 4", fail(t, l.command(t, 2, &p)))
		assert.Equal(t, []string{stepFile(3)}, saved(t, p.Job.Checkpoints.Dir))
	})
}

func TestEachRankResumesWithItsMemory(t *testing.T) {
	eachLauncher(t, func(t *testing.T, l launcher) {
		p := program{Job: job{Memory: true, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}}
		// The memory counts steps. Those of new ranks, or of other rows, start from zero.
		for _, run := range []struct {
			steps    int
			memories []float64
		}{{2, []float64{2, 2}}, {4, []float64{4, 4}}, {5, []float64{5, 1, 1}}, {7, []float64{7, 3, 3}}} {
			p.Job.Steps = run.steps
			succeed(t, l.command(t, len(run.memories), &p))
			for rank, want := range run.memories {
				values := p.Job.read(t, p.weights(rank))
				assert.Equal(t, []float64{want}, values[len(values)-1].Floats(), "rank %d after step %d", rank, run.steps)
			}
		}
	})
}
