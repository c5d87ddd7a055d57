package images_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/data"
	"github.com/volute-ml/volute/data/images"
)

// BenchmarkLoader times an epoch that decodes every file, one that finds them in the
// cache, and torchvision's, each on all cores.
func BenchmarkLoader(b *testing.B) {
	for _, c := range []struct {
		format                     string
		count, width, height, size int
	}{
		{"jpg", 256, 500, 375, 224},
		{"jpg", 32, 2000, 1500, 224},
		{"jpg", 2048, 64, 64, 56},
		{"png", 64, 500, 375, 224},
		{"png", 2048, 32, 32, 28},
		{"webp", 64, 500, 375, 224},
	} {
		b.Run(fmt.Sprintf("%s-%dx%d", c.format, c.width, c.height), func(b *testing.B) {
			dir := b.TempDir()
			peer(b, "make", dir, c.count, c.width, c.height, c.format)
			folder, err := images.OpenFolder(dir)
			require.NoError(b, err)
			loader := data.Loader{Examples: c.count, BatchSize: 16, Prefetch: 2}
			microseconds := func() float64 {
				start := b.Elapsed()
				for _, err := range loader.All() {
					require.NoError(b, err)
				}
				return (b.Elapsed() - start).Seconds() * 1e6 / float64(c.count)
			}
			var first, cached []float64
			for b.Loop() {
				loader.Collate = folder.Collate(images.ImageNet(c.size))
				first = append(first, microseconds())
				cached = append(cached, microseconds())
			}
			seconds, err := strconv.ParseFloat(peer(b, "time", dir, c.size), 64)
			require.NoError(b, err)
			b.ReportMetric(slices.Min(first), "first-µs/image")
			b.ReportMetric(slices.Min(cached), "cached-µs/image")
			b.ReportMetric(seconds*1e6, "torchvision-µs/image")
		})
	}
}

func peer(b *testing.B, arguments ...any) string {
	python := os.Getenv("VOLUTE_PYTHON")
	if python == "" {
		b.Skip("set VOLUTE_PYTHON to a Python with torchvision")
	}
	command := exec.CommandContext(b.Context(), python, "testdata/torchvision_loader.py")
	for _, argument := range arguments {
		command.Args = append(command.Args, fmt.Sprint(argument))
	}
	out, err := command.Output()
	require.NoError(b, err)
	return strings.TrimSpace(string(out))
}
