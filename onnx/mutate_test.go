package onnx_test

import (
	"context"
	"flag"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

var mutations = flag.Int("mutations", 1, "times to damage each case of ONNX's suite")

// mutator changes a model's attributes and inputs at random.
type mutator struct{ *rand.Rand }

func (m mutator) integer() int64 {
	awkward := []int64{0, 1, -1, 2, -2, 3, 5, -7, 1 << 42, math.MaxInt64, math.MinInt64}
	return awkward[m.IntN(len(awkward))]
}

func (m mutator) node(n *pb.Node) {
	if len(n.Attributes) == 0 {
		m.Shuffle(len(n.Inputs), func(i, j int) { n.Inputs[i], n.Inputs[j] = n.Inputs[j], n.Inputs[i] })
		return
	}
	switch a := n.Attributes[m.IntN(len(n.Attributes))]; {
	case a.Int != nil:
		*a.Int = m.integer()
	case a.Float != nil:
		*a.Float = float32(m.integer())
	case len(a.Floats) > 0:
		a.Floats = a.Floats[1:]
	case len(a.Ints) > 0 && m.IntN(3) > 0:
		a.Ints[m.IntN(len(a.Ints))] = m.integer()
	case len(a.Ints) > 0:
		a.Ints = a.Ints[1:]
	}
}

func (m mutator) input(a ir.Array) ir.Array {
	size := a.Shape.Size()
	switch m.IntN(6) {
	case 0:
		a.DType = ir.DType(1 + m.IntN(int(ir.Float64)))
	case 1:
		a.Shape = append(a.Shape[:m.IntN(a.Rank()+1)], m.IntN(3))
	case 2:
		a.Shape = a.Shape[m.IntN(a.Rank()+1):]
	case 3:
		if a.Rank() > 0 {
			a.Shape = a.Shape.With(m.IntN(a.Rank()), m.IntN(3))
		}
	default:
		if size > 0 {
			a.SetInt(m.IntN(size), m.integer())
		}
		return a
	}
	changed := ir.NewArray(a.Type)
	for i := range changed.Shape.Size() {
		changed.SetInt(i, int64(m.IntN(3)))
	}
	return changed
}

// TestDamagedCasesDoNotCrash looks for mistakes that reach the user as a stack
// trace, or not at all, in place of a message.
func TestDamagedCasesDoNotCrash(t *testing.T) {
	damageCases(t, glob(t, fromEnv(t, "VOLUTE_ONNX_SUITE"), "node", "*", "model.onnx"), *mutations)
}

func damageCases(t *testing.T, paths []string, times int) {
	dev, m := testdevice.Open(t, "cpu"), mutator{rand.New(rand.NewPCG(uint64(*seed), 0))}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		require.NoError(t, err)
		original, err := onnx.Parse(data)
		if err != nil || strings.Contains(path, "expanded") {
			continue
		}
		for range times {
			file, err := format.DecodeModel(data)
			require.NoError(t, err)
			inputs := readSet(t, filepath.Join(filepath.Dir(path), "test_data_set_0"), "input", original.Inputs())
			for _, in := range file.Graph.Inputs {
				if in.Type = nil; inputs[in.Name] != nil && m.IntN(len(inputs)+1) == 0 {
					inputs[in.Name] = tensors.Tensor(m.input(array(t, inputs[in.Name])))
				}
			}
			if m.IntN(2) == 0 {
				m.node(file.Graph.Nodes[0])
			}
			if err := runDamaged(t, dev, file, inputs); err != nil && strings.Contains(err.Error(), "goroutine") {
				t.Errorf("%s: %v", filepath.Base(filepath.Dir(path)), err)
			}
		}
	}
}

func runDamaged(t *testing.T, dev *device.Device, file *pb.Model, inputs onnx.Tensors) error {
	model, err := onnx.Parse(fileOf(file.Graph, file.Opsets[0].Version))
	if err != nil {
		return err
	}
	session, err := model.Open(dev, untuned)
	require.NoError(t, err)
	defer session.Close()
	ctx, cancel := context.WithTimeout(t.Context(), time.Second) // a loop may have become endless
	defer cancel()
	_, err = session.Run(ctx, inputs)
	return err
}
