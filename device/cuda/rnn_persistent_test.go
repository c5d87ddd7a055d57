package cuda

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// shapeCase forces a shape that the ranking would not choose at a test's size.
type shapeCase struct {
	rnn.Shape
	tf32, traceable bool
	stack           conformance.RNN
}

func (c shapeCase) name() string {
	return fmt.Sprintf("%v/%v/%v-%d-tf32=%v", c.Shape, c.stack.DType, c.stack.Cell, c.stack.Hidden, c.tf32)
}

// shapeCases meets each kind of team with each kind of cell, tile and
// arithmetic, on ragged batches that do not fill their last tile.
func shapeCases() []shapeCase {
	cells := []ir.Recurrence{
		{Cell: ir.LSTM}, {Cell: ir.GRU}, {Cell: ir.GRUResetBefore}, {Cell: ir.Elman}, {Cell: ir.LSTM, Projection: 20},
	}
	tiles := [][2]int{{1, 1}, {2, 1}, {4, 2}, {8, 1}, {8, 3}, {8, 2}, {4, 1}}
	teams := []struct {
		team          rnn.Team
		hidden, units int
	}{
		{rnn.Solo, 30, 32}, {rnn.Cluster, 83, 24}, {rnn.Cluster, 128, 8}, {rnn.Grid, 70, 16},
		// With one row, five blocks' shares end in the middle of a line, and of a warp's reads.
		{rnn.Cluster, 37, 8}, {rnn.Grid, 37, 8},
	}
	var cases []shapeCase
	for _, team := range teams {
		for _, r := range cells {
			n := len(cases)
			tile, arithmetic := tiles[n%len(tiles)], n%4
			r.Hidden, r.Layers, r.Direction = team.hidden, 2, ir.Direction(n%3)
			windows := 1
			if team.team != rnn.Grid && r.Direction != ir.Bidirectional {
				windows = 1 << ((n + n/3) % 3)
			}
			cases = append(cases, shapeCase{
				Shape: rnn.Shape{Team: team.team, Units: team.units, Rows: tile[0], Subtiles: tile[1], Windows: windows},
				tf32:  arithmetic == 3,
				stack: conformance.RNN{
					Recurrence: r, DType: []ir.DType{ir.Float32, ir.Float16, ir.BFloat16, ir.Float32}[arithmetic],
					Steps: 34, Batch: 43, Input: 12, Lengths: true, State: true, Biases: 2, Train: true,
					Mask: n%2 == 0, Zoneout: n%3 == 0, Peepholes: r.Cell == ir.LSTM && n%2 == 1,
				},
			})
		}
	}
	return cases
}

func (c shapeCase) design(t *testing.T, d *Device) (rnnTask, rnn.Design) {
	t.Helper()
	task, err := newRNNTask(c.stack.Case().Task)
	require.NoError(t, err)
	task.TF32 = c.tf32
	designs := rnn.Designs(task.padded().Sweeps().All, task.steps, task.batch, d.chip())
	i := slices.IndexFunc(designs, func(d rnn.Design) bool { return d.Shape == c.Shape })
	// Without clusters or tensor cores some teams do not exist. The cases fit any other chip.
	if i < 0 && (d.gpu.Major < 8 || c.Team == rnn.Cluster && intmath.CeilDiv(task.padded().Span(), c.Units) > d.chip().MaxCluster) {
		t.Skip("the shape needs another GPU")
	}
	require.GreaterOrEqual(t, i, 0, "the shape is not offered")
	for k := range designs[i].Kernels {
		designs[i].Kernels[k].Traceable = c.traceable
	}
	return task, designs[i]
}

// offering is a device with candidates of a test's choosing.
type offering struct {
	*Device
	candidates []driver.Candidate
}

func (offering) Supports(driver.Call) bool { return true }

func (o offering) Candidates(driver.Task) ([]driver.Candidate, error) { return o.candidates, nil }

// checkAll checks some candidates for a case, none of which may decline.
func checkAll(t *testing.T, d *Device, candidates []driver.Candidate, c conformance.Case) {
	require.NotEmpty(t, candidates)
	s := conformance.New(offering{d, candidates})
	s.Check(t, c)
	assert.Len(t, s.Ran(), len(candidates), "some declined")
}

func (c shapeCase) check(t *testing.T, d *Device) {
	t.Run(c.name(), func(t *testing.T) {
		task, design := c.design(t, d)
		candidate := d.persistentRNN(task, design)
		task.TF32 = false
		s := conformance.New(offering{d, []driver.Candidate{d.generalRNN(task), candidate}})
		s.Only = func(name string) bool { return name == candidate.Name }
		s.Check(t, c.stack.Case())
		assert.Equal(t, 1, s.Ran()[candidate.Name])
	})
}

func TestPersistentShapesMatchTheReference(t *testing.T) {
	d := openGPU(t)
	for _, c := range shapeCases() {
		if *uncrowded {
			c.stack.Batch = min(c.stack.Batch, 2*c.Rows*c.Subtiles+1)
		}
		c.check(t, d)
	}
}

func TestGridsFormAWavefrontWithoutClusters(t *testing.T) {
	d := openGPU(t)
	d.gpu.MaxCluster = 0
	for i, c := range shapeCases() {
		if c.Team == rnn.Grid {
			c.Windows = 2 << (i % 2)
			c.stack.Direction = []ir.Direction{ir.Forward, ir.Reverse}[i/2%2]
			c.stack.Layers = 2 + i%2
			c.stack.Batch = 2*c.Rows*c.Subtiles + 1
			c.check(t, d)
		}
	}
}

// The shortlist hides most shapes, but another GPU or batch may bring any of them up.
func TestEveryDesignMatchesTheReference(t *testing.T) {
	d := openGPU(t)
	for i, r := range []ir.Recurrence{
		{Cell: ir.LSTM, Hidden: 20},
		{Cell: ir.GRU, Hidden: 50},
		{Cell: ir.GRUResetBefore, Hidden: 100},
		{Cell: ir.LSTM, Hidden: 120, Projection: 40},
	} {
		for _, dtype := range []ir.DType{ir.Float16, ir.Float32} {
			stack := stackOf(r.Cell, dtype, 1, r.Hidden, 4, 27, 8)
			stack.Projection, stack.Direction, stack.Lengths = r.Projection, ir.Direction(i%3), true
			c := stack.Case().Named("%v-%d-%v", r.Cell, r.Hidden, dtype)
			task, err := newRNNTask(c.Task)
			require.NoError(t, err)
			candidates := []driver.Candidate{d.generalRNN(task)}
			for _, design := range rnn.Designs(task.padded().Sweeps().All, task.steps, task.batch, d.chip()) {
				candidates = append(candidates, d.persistentRNN(task, design))
			}
			conformance.New(offering{d, candidates}).Check(t, c)
		}
	}
}

// These are for racecheck, which needs small cases and barriers that it can follow.
func TestTraceableShapesMatchTheReference(t *testing.T) {
	d := openGPU(t)
	for _, c := range shapeCases() {
		c.traceable, c.Windows = true, 1
		c.stack.Layers, c.stack.Steps, c.stack.Batch = 1, 6, c.Rows*c.Subtiles+2
		c.check(t, d)
	}
}
