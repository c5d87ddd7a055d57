package bench

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/train"
)

// BenchmarkGrowth shows how a step's time and memory on the CPU follow the length of
// the sequences and the size of the batch.
func BenchmarkGrowth(b *testing.B) {
	lstm := func(s *setup, steps, batch int) (*Session, error) {
		return s.classify(languageModel(s.module, 96, 128, 256, 0), train.Config{}, s.integers(96, steps, batch), s.integers(96, steps, batch))
	}
	for _, c := range []struct {
		name  string
		size  int
		start func(s *setup, size int) (*Session, error)
	}{
		{"char-lstm/steps", 64, func(s *setup, steps int) (*Session, error) { return lstm(s, steps, 16) }},
		{"char-lstm/batch", 16, func(s *setup, batch int) (*Session, error) { return lstm(s, 64, batch) }},
		{"gru-infer/steps", 100, (*setup).gru},
		{"fashion-cnn/batch", 128, (*setup).fashion},
		{"fashion-cnn-uncached/batch", 1024, (*setup).fashion},
	} {
		for _, size := range []int{c.size, 10 * c.size} {
			w := Workload{start: func(s *setup) (*Session, error) { return c.start(s, size) }}
			b.Run(fmt.Sprintf("%s=%d", c.name, size), w.benchmark)
		}
	}
}

func (w Workload) benchmark(b *testing.B) {
	dev, err := device.Open("cpu")
	require.NoError(b, err)
	defer dev.Close()
	session, err := w.Start(b.Context(), dev, graph.Config{})
	require.NoError(b, err)
	require.NoError(b, session.Start())
	b.ReportAllocs()
	for b.Loop() {
		require.NoError(b, session.Start())
	}
	b.ReportMetric(float64(dev.Stats().LiveBytes)/(1<<20), "MiB")
	require.NoError(b, session.Close())
}
