package cuda

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestScanConformance(t *testing.T) {
	conformance.New(openGPU(t)).Run(t, "FusedScan")
}

// scanKinds are the beginnings of the names of all kinds of kernel for a scan.
var scanKinds = []string{
	"persistent/solo", "persistent/cluster", "persistent/grid", "general/steps",
	"threads", "threads/chunks-4", "threads/chunks-16", "tiles/1x", "tiles/4x", "tiles/32x",
	"blocks/team-1", "blocks/team-2", "blocks/team-4", "blocks/team-8", "blocks/team-16",
}

// everyKind returns a candidate of each kind that can run a scan, whether or not it would
// be offered. The variant picks among a kind's designs.
func everyKind(d *Device, op ir.FusedScan, variant int, traceable bool) (candidates []driver.Candidate) {
	rows, _ := rnn.NewRows(op)
	threads, _ := rnn.ThreadKernels(rows, d.chip())
	for _, k := range threads {
		candidates = append(candidates, d.threadScan(k))
	}
	tiles, _ := rnn.TileKernels(rows, d.chip())
	for i, k := range tiles {
		if _, err := k.Generate(); err == nil && (i == 0 || i == 1+variant%len(tiles)) {
			candidates = append(candidates, d.tileScan(k))
		}
	}
	blocks, _ := rnn.BlockKernels(rows, false, d.chip())
	for i, k := range blocks {
		if k.Traceable = traceable; i == 0 || i == 1+variant%len(blocks) {
			candidates = append(candidates, d.blockScan(k))
		}
	}
	s, err := rnn.NewScanSweep(op, false)
	if err != nil {
		return candidates
	}
	if s.IsStepwise() && d.multiplies(s.DType) {
		candidates = append(candidates, d.stepwiseScan(rows, s))
	}
	for _, team := range []rnn.Team{rnn.Solo, rnn.Cluster, rnn.Grid} {
		designs := rnn.Designs([]*rnn.Sweep{s.Sweep}, op.Scan.Steps, s.Batch, d.chip())
		designs = slices.DeleteFunc(designs, func(d rnn.Design) bool { return d.Team != team })
		if len(designs) > 0 {
			design := designs[variant*7%len(designs)]
			design.Kernels[0].Traceable = traceable
			candidates = append(candidates, d.persistentScan(rows, s, design))
		}
	}
	return candidates
}

// scanCases gives the known cells and some random ones each a size and a type. The sizes
// fill no tile or team.
func scanCases(steps int) (cases []conformance.Case) {
	all := append(slices.Clone(cells.Known), cells.Ordered)
	for seed := range 8 {
		all = append(all, cells.Random(uint64(seed)))
	}
	for i, c := range all {
		size := cells.Size{
			Steps:   steps,
			Batch:   []int{11, 19, 5}[i%3],
			Input:   3,
			Hidden:  []int{72, 48, 38, 136, 24}[i%5],
			Reverse: i%2 == 1,
			Ragged:  i%4 < 2,
		}
		cases = append(cases, conformance.Scans(c, size, []ir.DType{ir.Float16, ir.Float32, ir.BFloat16}[(i+i/3)%3])...)
	}
	return cases
}

func checkEveryKind(t *testing.T, cases []conformance.Case, traceable bool) {
	d := openGPU(t)
	for i, c := range cases {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			candidates := everyKind(d, c.Task[0].Op.(ir.FusedScan), i, traceable)
			if len(candidates) == 0 {
				skipIfSmaller(t, d, "kernel")
			}
			checkAll(t, d, candidates, c)
		})
	}
}

func TestEveryKindOfScanKernelMatchesTheReference(t *testing.T) {
	checkEveryKind(t, scanCases(131), false)
}

// These are for NVIDIA's sanitizer, which needs small cases and barriers that it can follow.
func TestTraceableScansMatchTheReference(t *testing.T) {
	checkEveryKind(t, scanCases(4), true)
}

func TestTheScanCasesHaveEveryKindOfKernel(t *testing.T) {
	d := planner(h100)
	var names []string
	for i, c := range scanCases(131) {
		for _, candidate := range everyKind(d, c.Task[0].Op.(ir.FusedScan), i, false) {
			names = append(names, candidate.Name)
		}
	}
	for _, kind := range scanKinds {
		assert.True(t, slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, kind) }), kind)
	}
}

var allScans = flag.Bool("all-scans", false, "compile the kernels of every scan, not only one of each kind")

// compileScanKernels builds the first kernel of each kind that the cases have.
func compileScanKernels(t *testing.T, d *Device) {
	built := map[string]bool{"general/steps": true} // it needs cuBLASLt, and a layer has the same
	for i, c := range scanCases(131) {
		for _, candidate := range everyKind(d, c.Task[0].Op.(ir.FusedScan), i, false) {
			kind, _, _ := strings.Cut(candidate.Name, "-u")
			kind, _, _ = strings.Cut(kind, "x")
			if !built[kind] || *allScans && kind != "general/steps" {
				built[kind] = true
				_, err := candidate.Build()
				require.NoError(t, err)
			}
		}
	}
	_, err := d.scanCandidates(stoppingScan(t))[0].Build()
	require.NoError(t, err)
	for i, c := range imageScanCases(7) {
		if i == 0 || *allScans {
			_, err := someBands(t, d, c, i)[0].Build()
			require.NoError(t, err)
		}
	}
}

// stoppingScan multiplies each row until it is small.
func stoppingScan(t *testing.T) ir.FusedScan {
	types := []ir.Type{ir.TypeOf(ir.Float32, 5, 256), ir.TypeOf(ir.Float32, 256, 256)}
	step := ir.Trace(types, func(in []*ir.Value) []*ir.Value {
		h := compose.MatMul(in[0], in[1])
		return []*ir.Value{h, ir.Less.Of(ir.Max.Over(h, 1).Reshape(5), h.Like(1))}
	})
	results := compose.Limits{Stops: true}.Scan(ir.Scan{Body: step, Carried: 1, Steps: 9}, ir.Placeholders(types), nil)
	for _, n := range ir.Sorted(pass.Optimize(pass.StopEarly(results), pass.Options{})...) {
		if op, ok := n.Op.(ir.FusedScan); ok && op.Scan.Stops {
			return op
		}
	}
	require.FailNow(t, "it is not fused")
	return ir.FusedScan{}
}
