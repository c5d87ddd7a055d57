package onnx_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/fakedevice"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/onnxtest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/onnx/internal/pb"
	"github.com/volute-ml/volute/ops"
)

// scanModels take x [time, batch, 4] and lengths [batch].
func scanModels() map[string]func(in nodes) nodes {
	m := nn.NewModule(1)
	fromInput := m.Linear("input", 4, 6)
	fromState := m.Linear("state", 6, 6)
	norm := m.LayerNorm("norm", 6)
	embed := m.Embedding("embed", 6, 4)
	cell := func(x, h *gorgonia.Node) *gorgonia.Node {
		return ops.Tanh(norm.Forward(ops.Add(fromInput.Forward(ops.Dropout(x, 0.5)), fromState.Forward(h))))
	}
	over := func(x *gorgonia.Node, options ops.ScanOptions) nodes {
		step := func(states, inputs nodes) (next, outputs nodes) {
			next = nodes{cell(inputs[0], states[0])}
			return next, next
		}
		r := ops.ScanWith(step, options, nodes{ops.Full(x, 0, x.Shape()[1], 6)}, x)
		return slices.DeleteFunc(nodes{r.Outputs[0], r.Last[0], r.Steps}, func(n *gorgonia.Node) bool { return n == nil })
	}
	decode := func(in nodes, options ops.ScanOptions) nodes {
		step := func(states, _ nodes) (next, outputs nodes) {
			h := cell(embed.Forward(states[1]), states[0])
			token := ops.ArgMax(h, 1)
			return nodes{h, token}, nodes{token}
		}
		h := fromInput.Forward(ops.Index(in[0], 0, 0))
		r := ops.ScanWith(step, options, nodes{h, ops.ArgMax(h, 1)})
		return slices.DeleteFunc(nodes{r.Outputs[0], r.Last[0], r.Steps}, func(n *gorgonia.Node) bool { return n == nil })
	}
	positive := func(states nodes) *gorgonia.Node {
		return ops.Less(ops.Full(states[0], 0.5), ops.Index(states[0], 1, 0))
	}
	return map[string]func(in nodes) nodes{
		"bidirectional": func(in nodes) nodes {
			forward := over(in[0], ops.ScanOptions{Lengths: in[1]})
			reverse := over(in[0], ops.ScanOptions{Lengths: in[1], Reverse: true})
			return nodes{ops.Concat(2, forward[0], reverse[0]), forward[1], reverse[1]}
		},
		"until-with-lengths": func(in nodes) nodes {
			return over(in[0], ops.ScanOptions{Lengths: in[1], Reverse: true, Until: positive})
		},
		"steps":       func(in nodes) nodes { return decode(in, ops.ScanOptions{Steps: 2 * in[0].Shape()[0]}) },
		"decode-rows": func(in nodes) nodes { return decode(in, ops.ScanOptions{Steps: 12, Until: positive}) },
		"decode-whole": func(in nodes) nodes {
			anyPositive := func(states nodes) *gorgonia.Node { return ops.Max(positive(states)) }
			return decode(in, ops.ScanOptions{Steps: in[0].Shape()[0], Until: anyPositive})
		},
	}
}

// exportScan takes each axis by its name or its size.
func exportScan(t *testing.T, model func(nodes) nodes, time, batch any) (path string) {
	inputs := []onnx.Value{input("x", tensor.Float32, time, batch, 4), input("lengths", tensor.Int64, batch)}
	data, err := onnx.Export(model, onnx.ExportConfig{Inputs: inputs})
	require.NoError(t, err)
	path = filepath.Join(t.TempDir(), "model.onnx")
	require.NoError(t, os.WriteFile(path, data, 0o666))
	return path
}

func scanInputs(steps int, lengths ...float64) []tensor.Tensor {
	return []tensor.Tensor{random(rand.New(rand.NewPCG(1, 2)), steps, len(lengths), 4), ints(lengths...)}
}

func TestScansExportWithTheirOptions(t *testing.T) {
	cpu := testdevice.Open(t, "cpu")
	for name, model := range scanModels() {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // an export traces the model at many sizes
			path := exportScan(t, model, "time", "batch")
			imported, err := onnx.Load(path)
			require.NoError(t, err)
			session, err := imported.Open(cpu, untuned)
			require.NoError(t, err)
			defer session.Close()
			f := modeltest.Compile(t, cpu, model, untuned)
			for _, in := range [][]tensor.Tensor{scanInputs(1, 1), scanInputs(5, 2, 0, 5), scanInputs(13, 9, 13, 1, 4, 7)} {
				want, err := f.Call(t.Context(), in...)
				require.NoError(t, err)
				got, err := session.Run(t.Context(), onnx.Tensors{"x": in[0], "lengths": in[1]})
				require.NoError(t, err)
				for i, output := range imported.Outputs() {
					modeltest.Agree(t, modeltest.Arrays(t, got[output.Name]), modeltest.Arrays(t, want[i]), 1e-4, output.Name)
				}
				t.Run(fmt.Sprint("ONNXRuntime", in[0].Shape()), func(t *testing.T) { onnxtest.Check(t, path, in, want) })
			}
		})
	}
}

// reportOnFake runs a model on a device that takes every fused scan, and holds its
// results to the CPU's.
func reportOnFake(t *testing.T, model *onnx.Model, inputs onnx.Tensors) graph.Report {
	onCPU, err := model.Open(testdevice.Open(t, "cpu"), untuned)
	require.NoError(t, err)
	defer onCPU.Close()
	want, err := onCPU.Run(t.Context(), inputs)
	require.NoError(t, err)

	session, err := model.Open(testdevice.Of(t, fakedevice.New()), untuned)
	require.NoError(t, err)
	defer session.Close()
	expect(t, session, inputs, want)
	reports, err := session.Reports(t.Context(), inputs)
	require.NoError(t, err)
	require.Len(t, reports, 1)
	return reports[0]
}

func TestImportedLoopsAreFused(t *testing.T) {
	const fused = "FusedScan[20 steps, 3 rows, 1 product"
	r := rand.New(rand.NewPCG(1, 2))
	inputs := onnx.Tensors{"x": random(r, 20, 3, 4), "first": random(r, 3, 4), "w": random(r, 4, 4), "u": random(r, 4, 4)}
	cell := []*pb.Node{
		node("a = MatMul row,w"),
		node("b = MatMul h,u"),
		node("c = Add a,b"),
		node("next = Tanh c"),
		node("out = Identity next"),
	}
	scanBody := graphOf("h row", "next out", cell...)
	loopBody := graphOf("i going h", "again next out",
		slices.Concat([]*pb.Node{node("again = Identity going"), node("row = Gather x,i")}, cell)...)
	for name, g := range map[string]*pb.Graph{
		"Scan": graphOf("x first w u", "last y", node("last,y = Scan first,x", graphAttr("body", scanBody), intAttr("num_scan_inputs", 1))),
		"Loop": graphOf("x first w u", "last y", constant("count", scalar(ir.Int64, 20)), constant("begin", scalar(ir.Bool, 1)),
			node("last,y = Loop count,begin,first", graphAttr("body", loopBody))),
	} {
		t.Run(name, func(t *testing.T) {
			report := reportOnFake(t, parse(t, g), inputs)
			assert.Empty(t, report.Unfused)
			assert.Equal(t, 1, strings.Count(report.String(), fused), report)
		})
	}
	t.Run("exported", func(t *testing.T) {
		model, err := onnx.Load(exportScan(t, scanModels()["bidirectional"], 20, 3))
		require.NoError(t, err)
		in := scanInputs(20, 7, 20, 0)
		report := reportOnFake(t, model, onnx.Tensors{"x": in[0], "lengths": in[1]})
		assert.Empty(t, report.Unfused)
		assert.Contains(t, report.String(), fused)
	})
}
