//go:build unix

package train_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/distributed"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

// fitEpochs is a program with all that decides something between epochs.
func (p *program) fitEpochs(ctx context.Context, dev *device.Device) error {
	m, loss := p.Job.model()
	var history []float64
	config := p.Job.config()
	config.Progress = os.Stdout
	config.Average = 0.8
	config.State = &history
	config.InspectEvery = 5
	config.ReportEvery = 4
	config.Monitors = []train.Monitor{&train.TensorBoard{Dir: p.Out}}
	config.Groups = []train.Group{{Parameters: m.Sub("embed").Parameters(), Optimizer: train.Adam{Rate: 0.05}, FrozenFor: 6}}
	trainer, err := train.New(dev, m.Parameters(), func(in []node) []node {
		return []node{loss(in[0], in[1], in[2]), ops.Watch("length", in[1])}
	}, config)
	if err != nil {
		return err
	}
	defer trainer.Close()
	best, err := trainer.FitEpochs(ctx, p.augmented(ctx), train.Validation{
		Batches:     overfittable(),
		Measure:     countExamples,
		Patience:    5,
		Plateau:     train.Plateau{Patience: 2, Factor: 0.5},
		RestoreBest: true,
		After: func(e train.Epoch) error {
			history = append(history, e.Scores["loss"])
			return nil
		},
	})
	if err != nil {
		return err
	}
	fmt.Printf("rank %d has the best %v of %v\n", distributed.Rank(), best, history)
	return checkpoint.Save(p.weights(distributed.Rank()), m.Parameters())
}

func countExamples(context.Context) (map[string]float64, error) {
	examples := 0
	for batch, err := range tagged(1).All() {
		if err != nil {
			return nil, err
		}
		examples += batch[1].Size()
	}
	return map[string]float64{"examples": float64(examples)}, nil
}

// overfittable has other labels for every third word, so its loss soon stops falling.
func overfittable() data.Batches {
	loader := tagged(1)
	collate := loader.Collate
	loader.Collate = func(indices []int) (data.Batch, error) {
		batch, err := collate(indices)
		if err != nil {
			return nil, err
		}
		labels := batch[2].Data().([]int32)
		for i, word := range batch[0].Data().([]int32) {
			if word >= 8 && labels[i] != ops.Ignore {
				labels[i] = (labels[i] + 1) % 3
			}
		}
		return batch, nil
	}
	return loader.All()
}

// augmented replaces a word of some sentences at random.
func (p *program) augmented(ctx context.Context) data.Loader {
	loader := tagged(data.Forever)
	collate := loader.Collate
	batches := 0
	loader.Prefetch = 0
	loader.Collate = nil
	loader.Augment = func(indices []int, random func(int) *rand.Rand) (data.Batch, error) {
		batches++
		if p.Pause > 0 {
			fmt.Println("stepped")
		}
		if batches == p.Pause {
			<-ctx.Done()
		}
		batch, err := collate(indices)
		if err != nil {
			return nil, err
		}
		firstWords := batch[0].Data().([]int32)
		for row, index := range indices {
			if r := random(index); r.IntN(4) == 0 {
				firstWords[row] = r.Int32N(12)
			}
		}
		return batch, nil
	}
	return loader
}

func outcome(t *testing.T, output string, rank int) string {
	found := regexp.MustCompile(fmt.Sprintf("rank %d has the best (.*)", rank)).FindStringSubmatch(output)
	require.NotNil(t, found, output)
	return found[1]
}

func TestEpochsThatAreKilledAtRandomEndTheSameToTheBit(t *testing.T) {
	unbroken := program{Job: job{Accumulate: 2, Dropout: 0.3, Norm: true}, Epochs: true}
	want := succeed(t, unbroken.command(t))
	require.Contains(t, want, "the learning rate falls")
	require.Contains(t, want, "stopped early")
	var bestStep int
	_, err := fmt.Sscanf(outcome(t, want, 0), "{%d %d", new(int), &bestStep)
	require.NoError(t, err)
	lastStep := bestStep + 5*tagged(1).PerEpoch()

	p := unbroken
	p.Pause = 9
	p.Job.Checkpoints = train.Checkpoints{Dir: t.TempDir(), Every: 1, Keep: 1}
	random := rand.New(rand.NewPCG(3, 4))
	kills := 0
	for reached := 0; reached < lastStep-p.Pause; kills++ {
		cmd := p.command(t)
		watch(t, cmd, 3+random.IntN(p.Pause-3))
		time.Sleep(time.Duration(random.Int64N(int64(4 * time.Millisecond))))
		require.NoError(t, cmd.Process.Kill())
		require.ErrorContains(t, cmd.Wait(), "killed")
		for _, name := range saved(t, p.Job.Checkpoints.Dir) {
			_, _ = fmt.Sscanf(name, "step-%d.", &reached) // the best has no number
		}
	}
	t.Logf("%d kills", kills)
	p.Pause = 0
	for range 2 { // the second finds all done
		assert.Equal(t, outcome(t, want, 0), outcome(t, succeed(t, p.command(t)), 0))
		assert.Equal(t, unbroken.agreed(t, 1), p.agreed(t, 1))
	}
}

func TestRanksValidateAndStopTogether(t *testing.T) {
	eachLauncher(t, func(t *testing.T, l launcher) {
		alone := program{Epochs: true}
		want := succeed(t, alone.command(t))
		const ranks = 3 // one has no share of each last batch
		p := program{Job: job{Steps: 8, Checkpoints: train.Checkpoints{Dir: t.TempDir()}}, Epochs: true}
		succeed(t, l.command(t, ranks, &p))
		p.Job.Steps = 0
		output := succeed(t, l.command(t, ranks, &p))
		assert.Contains(t, output, "resuming from")
		assert.Contains(t, outcome(t, output, 0), fmt.Sprint("examples:", tagged(1).Examples), "Measure sees all the data")
		for rank := range ranks {
			assert.Equal(t, outcome(t, output, 0), outcome(t, output, rank))
		}
		near(t, alone.agreed(t, 1), p.agreed(t, ranks), 1e-3)
		lengths := regexp.MustCompile(`step 12 .* length (\S+)`)
		require.Regexp(t, lengths, output)
		assert.Equal(t, lengths.FindStringSubmatch(want)[1], lengths.FindStringSubmatch(output)[1], "further outputs are those of all")
	})
}
