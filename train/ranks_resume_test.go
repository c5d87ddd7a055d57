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

func TestOnlyRankZeroResumesWithItsMemory(t *testing.T) {
	eachLauncher(t, func(t *testing.T, l launcher) {
		p := program{Job: job{Memory: true, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}}
		for _, steps := range []int{2, 5} {
			p.Job.Steps = steps
			succeed(t, l.command(t, 2, &p))
		}
		for rank, steps := range []float64{5, 3} {
			values := p.Job.read(t, p.weights(rank))
			assert.Equal(t, []float64{steps}, values[len(values)-1].Floats(), "rank %d", rank)
		}
	})
}
