package bench

import (
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

// fedWorkloads are workloads with a shuffled data set in host memory.
var fedWorkloads = map[string]func(s *setup) (forward, data.Loader){
	"char-lstm": func(s *setup) (forward, data.Loader) {
		const examples, steps = 6400, 128
		model := languageModel(s.module, 96, 128, 256, 0)
		rows := data.Rows(s.integers(96, examples, steps), s.integers(96, examples, steps))
		timeFirst := func(indices []int) (data.Batch, error) {
			batch, err := rows(indices)
			for i := 0; err == nil && i < len(batch); i++ {
				err = batch[i].Reshape(steps, len(indices)) // of random tokens, as good as transposing
			}
			return batch, err
		}
		return model, data.Loader{Examples: examples, BatchSize: 64, Collate: timeFirst}
	},
	"fashion-cnn": func(s *setup) (forward, data.Loader) {
		const examples = 60_000
		rows := data.Rows(s.normal(examples, 1, 28, 28), s.integers(10, examples))
		return fashionCNN(s.module), data.Loader{Examples: examples, BatchSize: 128, Collate: rows}
	},
}

// BenchmarkFit times Fit from host batches, with its reports, beside the workload of the same
// name, whose batch stays on the device. An op is a step, and "%" is Fit's share of that rate.
// Under "loader" the batches are gathered on the way, and under "ready" beforehand.
func BenchmarkFit(b *testing.B) {
	for _, name := range []string{"cpu", "cuda"} {
		b.Run(name, func(b *testing.B) {
			dev := testdevice.Open(b, name)
			for workload, build := range fedWorkloads {
				for _, precision := range []device.Precision{device.F32, device.F16} {
					b.Run(workload+"/"+precision.String(), func(b *testing.B) {
						s := &setup{ctx: b.Context(), device: dev, config: graph.Config{Precision: precision}}
						s.module = nn.NewModule(0)
						s.random = rand.New(rand.NewPCG(0, 0))
						model, loader := build(s)
						benchmarkFit(b, s, workload, model, loader)
					})
				}
			}
		})
	}
}

func benchmarkFit(b *testing.B, s *setup, workload string, model forward, loader data.Loader) {
	w, err := Find(workload)
	require.NoError(b, err)
	session, err := w.Start(s.ctx, s.device, s.config)
	require.NoError(b, err)
	burst := 50
	if testdevice.IsCPU(s.device) {
		burst = 1
	}
	resident, err := Median(s.ctx, session, burst)
	require.NoError(b, err)
	require.NoError(b, session.Close())

	loss := func(x, labels *gorgonia.Node) *gorgonia.Node { return ops.CrossEntropy(model(x), labels) }
	trainer, err := train.New(s.device, s.module.Parameters(), loss, train.Config{Config: s.config, Progress: io.Discard})
	require.NoError(b, err)
	defer trainer.Close()
	loader.Epochs = data.Forever
	loader.Shuffle = true
	loader.DropLast = true
	loader.Workers = 8
	loader.Prefetch = 32 // for longer than an epoch takes to shuffle
	for source, batches := range map[string]data.Batches{"loader": loader.All(), "ready": cycle(b, loader.All(), 64)} {
		b.Run(source, func(b *testing.B) {
			warmUp := 2 * burst
			steps := 0
			for _, err := range trainer.Fit(s.ctx, batches) {
				if err != nil {
					b.Fatal(err)
				}
				steps++
				if steps == warmUp {
					_, err = trainer.Metrics()
					require.NoError(b, err)
					b.ResetTimer()
				}
				if steps == warmUp+b.N {
					break
				}
			}
			b.ReportMetric(float64(resident/time.Nanosecond), "resident-ns/op")
			b.ReportMetric(100*resident.Seconds()*float64(b.N)/b.Elapsed().Seconds(), "%")
		})
	}
}

// cycle repeats the first few batches for ever.
func cycle(b *testing.B, batches data.Batches, count int) data.Batches {
	var kept []data.Batch
	for batch, err := range batches {
		require.NoError(b, err)
		kept = append(kept, batch[:len(batch):len(batch)])
		if len(kept) == count {
			break
		}
	}
	return func(yield func(data.Batch, error) bool) {
		for i := 0; yield(kept[i%count], nil); i++ {
		}
	}
}
