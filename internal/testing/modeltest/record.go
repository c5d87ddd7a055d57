package modeltest

import (
	"encoding/json"
	"flag"
	"math"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/internal/testing/torchtest"
)

var recording = flag.Bool("record", false, "write PyTorch's answers to "+recordFile)

const recordFile = "testdata/pytorch.json"

// Record is the text of a package's testdata/pytorch.json. For each test it
// holds a checksum of PyTorch's answer, so that tests need no Python.
type Record []byte

// Match compares results with what PyTorch gives for a body and inputs, as
// torchtest.Eval takes them: in full if there is a Python for it, and otherwise
// by the recorded checksum.
func (r Record) Match(t *testing.T, got []ir.Array, tolerance float64, body string, in ...ir.Array) {
	t.Helper()
	if torchtest.CanEval(t, body) {
		want := torchtest.Eval(t, body, in...)
		Agree(t, got, want, tolerance, "PyTorch")
		if *recording {
			sum, _ := checksum(want)
			write(t, sum)
			return
		}
	}
	var sums map[string]float64
	require.NoError(t, json.Unmarshal(r, &sums))
	want, ok := sums[keyOf(t)]
	require.True(t, ok, "PyTorch's answer is not recorded; set VOLUTE_PYTHON and run go test -record")
	sum, size := checksum(got)
	require.InDelta(t, want, sum, tolerance*size, "the results are not those recorded of PyTorch; set VOLUTE_PYTHON to see where")
}

// keyOf gives a test's subtests for each device one record.
func keyOf(t *testing.T) string {
	return strings.TrimSuffix(strings.TrimSuffix(t.Name(), "/cpu"), "/"+testdevice.GPU())
}

// checksum returns a sum of every extent and element, each with a weight of its
// own, and the size that its rounding errors go with.
func checksum(arrays []ir.Array) (sum, size float64) {
	weights, squares := seeded("checksum"), 1.0
	for _, a := range arrays {
		for _, extent := range a.Shape {
			sum += weights.NormFloat64() * float64(extent)
		}
		for _, v := range a.Floats() {
			if math.IsNaN(v) {
				v = math.Pi
			} else if math.IsInf(v, 0) {
				v = math.Copysign(math.E, v)
			}
			sum, squares = sum+weights.NormFloat64()*v, squares+v*v
		}
	}
	return sum, math.Sqrt(squares)
}

func write(t *testing.T, sum float64) {
	sums := map[string]float64{}
	text, err := os.ReadFile(recordFile)
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &sums))
	sums[keyOf(t)] = sum
	text, err = json.MarshalIndent(sums, "", "")
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(recordFile, append(text, '\n'), 0o644))
}
