package cuda

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/cells"
	"github.com/volute-ml/volute/internal/testing/conformance"
)

// imageScanCases has each convolving cell in each type, at sizes that fill no band or tile.
func imageScanCases(steps int) (cases []conformance.Case) {
	sizes := []cells.Size{
		{Steps: steps, Batch: 3, Input: 11, Hidden: 24, Ragged: true},
		{Steps: steps, Batch: 1, Input: 7, Hidden: 6, Reverse: true},
		{Steps: steps, Batch: 2, Input: 16, Hidden: 10, Reverse: true, Ragged: true},
	}
	for i, c := range cells.Convolving {
		for j, d := range []ir.DType{ir.Float16, ir.Float32, ir.BFloat16} {
			cases = append(cases, conformance.Scans(c, sizes[(i+j)%len(sizes)], d)...)
		}
	}
	return cases
}

// someBands returns the likeliest kernel for a scan, and another that the variant picks.
func someBands(t *testing.T, d *Device, c conformance.Case, variant int) (candidates []driver.Candidate) {
	op, ok := c.Task[0].Op.(ir.ImageScan)
	require.True(t, ok, c.Name)
	kernels, err := rnn.BandKernels(op, false, d.chip())
	if err != nil {
		skipIfSmaller(t, d, "kernel")
	}
	require.NoError(t, err, c.Name)
	for i, k := range kernels {
		if i == 0 || i == 1+variant*5%len(kernels) {
			candidates = append(candidates, d.bandScan(op.Scan.Steps, k))
		}
	}
	return candidates
}

func TestScansOverImagesMatchTheReference(t *testing.T) {
	d := openGPU(t)
	for i, c := range imageScanCases(7) {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			candidates := someBands(t, d, c, i)
			s := conformance.New(offering{d, candidates})
			s.Check(t, c)
			assert.Len(t, s.Ran(), len(candidates), "some declined")
		})
	}
}

func TestConvolvingCellsAreFusedBothWays(t *testing.T) {
	const types, ways = 3, 2
	cases := imageScanCases(7)
	require.Len(t, cases, len(cells.Convolving)*types*ways)
	for i, c := range cases {
		assert.NotEmpty(t, someBands(t, planner(h100), c, i))
	}
}
