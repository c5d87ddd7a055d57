package opencl

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/device/opencl/internal/cl"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

func TestPiecesKeepToTheBound(t *testing.T) {
	d := &Device{chip: cl.Device{Units: 2}, bounds: bounds{unit: 50}}
	assert.Empty(t, d.cut([]fusion.Share{{Work: 1}}))
	assert.Equal(t, []piece{{1000, 0}}, d.cut([]fusion.Share{{Blocks: 1000}}))
	assert.Equal(t, []piece{{3, 90}, {3, 90}, {1, 30}}, d.cut([]fusion.Share{{Blocks: 7, Work: 30}}))
	assert.Equal(t, []piece{{2, 400}, {1, 200}}, d.cut([]fusion.Share{{Blocks: 3, Work: 200}}), "no unit stays idle")
	assert.Equal(t, []piece{{21, 100}, {90, 90}}, d.cut([]fusion.Share{{Blocks: 1, Work: 80}, {Blocks: 110, Work: 1}}),
		"one long group does not cut the short ones finely")
}

// counting notes the launches in the program that it has linked last.
type counting struct {
	driver.Device
	launches int
}

func (c *counting) Link(steps []driver.Step) (driver.Program, error) {
	p, err := c.Device.Link(steps)
	if err == nil {
		c.launches = len(p.(*program).commands)
	}
	return p, err
}

// runFirst returns the results of a case's first candidate, and its number of launches.
func runFirst(t *testing.T, device driver.Device, c conformance.Case) ([]ir.Array, int) {
	d := &counting{Device: device}
	candidates, err := d.Candidates(c.Task)
	require.NoError(t, err)
	plan, err := candidates[0].Build()
	require.NoError(t, err)
	defer plan.Close()
	rig, err := kernelbench.NewRig(d, c.Task, nil)
	require.NoError(t, err)
	defer rig.Close()
	require.NoError(t, rig.Load(kernelbench.Data(rand.New(rand.NewPCG(1, 2)), c.Task)))
	require.NoError(t, rig.Poison())
	p, err := rig.Link(plan)
	require.NoError(t, err)
	defer p.Close()
	require.NoError(t, p.Run())
	results, err := rig.Results()
	require.NoError(t, err)
	return results, d.launches
}

// The cases are those of TestEachKernel, which holds the whole launches to the reference.
func TestCutLaunchesGiveTheSameBits(t *testing.T) {
	d := openAs(t, asSmallGPU)
	check := func(device driver.Device, cases ...conformance.Case) {
		for _, c := range cases {
			t.Run(c.Name, func(t *testing.T) {
				d.bounds = usualBounds
				want, whole := runFirst(t, device, c)
				d.bounds.unit = 1
				got, cut := runFirst(t, device, c)
				assert.Greater(t, cut, whole)
				assert.Equal(t, want, got)
			})
		}
	}
	check(d, eachKernel()...)
	check(forced{d, smallestTile}, eachConvolution()...)
}

func TestACutScanGivesTheSameBits(t *testing.T) {
	d := openAs(t, asSmallGPU)
	const steps = 3
	for _, c := range scansOf("gru", cells.Size{Steps: steps, Batch: 3, Input: 2, Hidden: 10, Reverse: true, Ragged: true}) {
		d.bounds = usualBounds
		want, whole := runFirst(t, d, c)
		d.bounds = bounds{unit: 1, group: 1}
		got, cut := runFirst(t, d, c)
		assert.GreaterOrEqual(t, cut, whole+steps, "each step is a launch, cut again by its rows")
		assert.Equal(t, want, got)
	}
}

func TestCutStepsGiveTheSameBits(t *testing.T) {
	d := stepping{openAs(t, asSmallGPU), "step2x4"}
	c := scansOf("gru", cells.Size{Steps: 3, Batch: 3, Input: 2, Hidden: 10, Reverse: true, Ragged: true})[0]
	want, whole := runFirst(t, d, c)
	d.bounds.unit = 1
	got, cut := runFirst(t, d, c)
	assert.Equal(t, 3*whole, cut, "two compute units take the six tiles")
	assert.Equal(t, want, got)
}

func TestALongReductionIsSharedAmongGroups(t *testing.T) {
	d := openAs(t, asSmallGPU)
	c := conformance.Moments(ir.Float32, 1, []int{2, 900}, 1)
	_, whole := runFirst(t, d, c)
	d.bounds.group = 1
	_, cut := runFirst(t, d, c)
	assert.Equal(t, whole+1, cut, "a second launch folds the shares")
	conformance.New(d).Check(t, c)
}

// Rows 0 and 2 of the result get whole stretches of the sorted updates, and parts of others.
func TestCrowdedRowsAreScatteredInStretches(t *testing.T) {
	const m = 5<<12 + 100
	crowded := func(op ir.Scatter, d ir.DType) conformance.Case {
		c := conformance.Of(op, ir.TypeOf(d, 2, m, 3), ir.TypeOf(ir.Int32, 2, m, 1), ir.TypeOf(d, 2, op.N, 3))
		return c.With(func(rng *rand.Rand, in []ir.Array) {
			rows := slices.Concat(slices.Repeat([]int64{0, 2}, 10), []int64{1})
			for i := range 2 * m {
				in[1].SetInt(i, rows[rng.IntN(len(rows))])
			}
		})
	}
	conformance.New(openAs(t, asSmallGPU)).Check(t,
		crowded(ir.Scatter{N: 4, Combine: ir.Add}, ir.Float32).Named("sum"),
		crowded(ir.Scatter{N: 4}, ir.Int32).Named("last"))
}

func TestAHugeWindowIsLeftToTheComposedForm(t *testing.T) {
	d := &Device{}
	for side, want := range map[int]bool{512: true, 513: false} {
		pooling := ir.Pooling{Window: conformance.Window([]int{side, side}, []int{side, side}, 1, 0), Fn: ir.Add}
		assert.Equal(t, want, d.Supports(driver.Call{Op: ir.Pool{Pooling: pooling}}))
		assert.Equal(t, want, d.Supports(driver.Call{Op: ir.PoolGrad{Pooling: pooling}}))
	}
}
