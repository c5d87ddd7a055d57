package bench_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"flag"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/bench"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/testdevice"
)

var mostRivals = flag.Int("rivals", 5, "how many candidates BenchmarkForced forces on each workload")

// BenchmarkForced checks the tuner, which times each kernel alone, against whole
// steps on the GPU in float16. It times each workload as tuned, and then with one
// losing candidate forced on every node where that came close. It does its own
// timing, so run it with -benchtime 1x.
func BenchmarkForced(b *testing.B) {
	dev := testdevice.Open(b, "cuda")
	for _, w := range bench.Workloads {
		if w.CPUOnly() {
			continue
		}
		b.Run(w.Name, func(b *testing.B) {
			tuned, choices := timeStep(b, dev, w, autotune.Config{})
			exported, best := export(b, dev), tuned
			for _, name := range rivals(choices) {
				config := autotune.Config{Mode: autotune.CacheOnly, CacheDir: b.TempDir(), Shipped: force(b, exported, name)}
				forced, choices := timeStep(b, dev, w, config)
				nodes := len(slices.DeleteFunc(choices, func(c autotune.Choice) bool { return c.Winner != name }))
				require.NotZero(b, nodes, "%s was not used", name)
				b.Logf("%v with %s on %d nodes", forced, name, nodes)
				best = min(best, forced)
			}
			b.ReportMetric(float64(tuned), "ns/op")
			b.ReportMetric(100*(tuned.Seconds()/best.Seconds()-1), "%-over-best")
		})
	}
}

func timeStep(b *testing.B, dev *device.Device, w bench.Workload, tuning autotune.Config) (time.Duration, []autotune.Choice) {
	session, err := w.Start(b.Context(), dev, graph.Config{Precision: device.F16, Tuning: tuning})
	require.NoError(b, err)
	defer func() { require.NoError(b, session.Close()) }()
	step, err := bench.Median(b.Context(), session, 10)
	require.NoError(b, err)
	report, err := session.Report()
	require.NoError(b, err)
	return step, slices.Clone(report.Choices)
}

// stakes returns, for each loser that took less than twice the winner's time, by
// how much it stayed below that: a measure of both closeness and weight.
func stakes(winner string, trials []autotune.Trial) map[string]time.Duration {
	won := trials[slices.IndexFunc(trials, func(t autotune.Trial) bool { return t.Name == winner })]
	found := map[string]time.Duration{}
	for _, t := range trials {
		if t != won && t.Time > 0 && t.Time < 2*won.Time {
			found[t.Name] = 2*won.Time - t.Time
		}
	}
	return found
}

// rivals returns the losers with the most at stake.
func rivals(choices []autotune.Choice) []string {
	total := map[string]time.Duration{}
	for _, c := range choices {
		for name, stake := range stakes(c.Winner, c.Trials) {
			total[name] += stake
		}
	}
	names := slices.SortedFunc(maps.Keys(total), func(a, b string) int { return cmp.Compare(total[b], total[a]) })
	return names[:min(len(names), *mostRivals)]
}

func export(b *testing.B, dev *device.Device) []byte {
	var exported bytes.Buffer
	require.NoError(b, graph.Tuner(dev, autotune.Config{}).Export(&exported))
	return exported.Bytes()
}

// force rewrites exported choices. Unlike Config.Force, that leaves the other
// nodes as they were tuned.
func force(b *testing.B, exported []byte, name string) []byte {
	var rewritten bytes.Buffer
	for line := range bytes.Lines(exported) {
		var choice struct {
			Key    string           `json:"key"`
			Winner string           `json:"winner"`
			Trials []autotune.Trial `json:"trials"`
		}
		require.NoError(b, json.Unmarshal(line, &choice))
		if stakes(choice.Winner, choice.Trials)[name] > 0 {
			choice.Winner = name
		}
		require.NoError(b, json.NewEncoder(&rewritten).Encode(choice))
	}
	return rewritten.Bytes()
}
