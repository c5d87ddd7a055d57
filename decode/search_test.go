package decode_test

import (
	"cmp"
	"fmt"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/decode"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/onnxtest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
)

type (
	node  = *gorgonia.Node
	nodes = []*gorgonia.Node
)

const (
	rows   = 7
	tokens = 4
)

// inputs are a toy decoder's table, its first state and its source.
var inputs = []modeltest.Input{
	modeltest.Floats(tokens, tokens).Within(-2, 2),
	modeltest.Floats(rows, tokens),
	modeltest.Floats(rows, tokens),
}

// toy is a decoder whose logits depend on all earlier tokens.
func toy(table node) decode.Step {
	return func(last node, states, source nodes) (node, nodes) {
		state := ops.Add(ops.Scale(states[0], -0.7), ops.Embedding(table, last))
		return ops.Add(state, source[0]), nodes{state}
	}
}

// searched returns the tokens, lengths and scores of each result. A width of 0 is greedy.
func searched(s decode.Search, width int) func(nodes) nodes {
	return func(in nodes) (out nodes) {
		var results []decode.Result
		if width == 0 {
			results = append(results, s.Greedy(toy(in[0]), in[1:2], in[2:]))
		} else {
			results = s.Beam(toy(in[0]), in[1:2], in[2:], width)
		}
		for _, r := range results {
			out = append(out, r.Tokens, r.Lengths, r.Scores)
		}
		return out
	}
}

type hypothesis struct {
	tokens []int // from Start, and with End
	state  []float64
	score  float64
}

// plainSearch is the toy's beam search for one row.
func plainSearch(s decode.Search, width int, table, first, source []float64) []hypothesis {
	beam := []hypothesis{{tokens: []int{s.Start}, state: first}}
	for range s.MaxSteps {
		var next []hypothesis
		for _, h := range beam {
			last := h.tokens[len(h.tokens)-1]
			if last == s.End && len(h.tokens) > 1 {
				next = append(next, h)
				continue
			}
			state := make([]float64, tokens)
			total := 0.0
			for i := range state {
				state[i] = -0.7*h.state[i] + table[last*tokens+i]
				total += math.Exp(state[i] + source[i])
			}
			for i := range state {
				next = append(next, hypothesis{append(slices.Clone(h.tokens), i), state, h.score + state[i] + source[i] - math.Log(total)})
			}
		}
		slices.SortFunc(next, func(a, b hypothesis) int { return cmp.Compare(b.score, a.score) })
		beam = next[:min(width, len(next))]
	}
	penalized := func(h hypothesis) float64 { return h.score / math.Pow(float64(len(h.tokens)-1), s.LengthPenalty) }
	slices.SortFunc(beam, func(a, b hypothesis) int { return cmp.Compare(penalized(b), penalized(a)) })
	return beam
}

func requireRow(t *testing.T, s decode.Search, want []hypothesis, got []ir.Array, row int) {
	for rank, result := range slices.Collect(slices.Chunk(got, 3)) {
		if rank >= len(want) {
			require.True(t, math.IsInf(result[2].Float(row), -1))
			continue
		}
		sequence := slices.DeleteFunc(want[rank].tokens[1:], func(token int) bool { return token == s.End })
		require.EqualValues(t, len(sequence), result[1].Int(row))
		for step, token := range append(sequence, slices.Repeat([]int{s.End}, s.MaxSteps-len(sequence))...) {
			require.EqualValues(t, token, result[0].Int(step*rows+row), "row %d, rank %d, step %d", row, rank, step)
		}
		require.InDelta(t, want[rank].score, result[2].Float(row), 1e-4)
	}
}

func TestSearchAgreesWithAPlainOne(t *testing.T) {
	testdevice.Each(t, func(t *testing.T, d *device.Device) {
		for _, c := range []struct {
			decode.Search
			width int
		}{
			{decode.Search{Start: 1, End: 2, MaxSteps: 9}, 0},
			{decode.Search{Start: 3, End: 3, MaxSteps: 30, LengthPenalty: 1}, 3},
			{decode.Search{Start: 0, End: 1, MaxSteps: 2}, 15}, // there are 13 sequences
		} {
			f := modeltest.Compile(t, d, searched(c.Search, c.width), graph.Config{})
			for seed := range 20 {
				in := modeltest.Draw(fmt.Sprint(seed), inputs...)
				got := modeltest.Call(t, f, in...)
				for row := range rows {
					own := func(a ir.Array) []float64 { return a.Floats()[row*tokens:][:tokens] }
					requireRow(t, c.Search, plainSearch(c.Search, max(c.width, 1), in[0].Floats(), own(in[1]), own(in[2])), got, row)
				}
			}
		}
	})
}

func TestASearchExports(t *testing.T) {
	byRow := func(name string) onnx.Value {
		return onnx.Value{Name: name, Dtype: tensor.Float32, Shape: []int{onnx.Dynamic, tokens}, Axes: []string{"batch"}}
	}
	table := onnx.Value{Name: "table", Dtype: tensor.Float32, Shape: []int{tokens, tokens}}
	for _, width := range []int{0, 2} {
		model := searched(decode.Search{End: 2, MaxSteps: 6}, width)
		path := filepath.Join(t.TempDir(), "search.onnx")
		require.NoError(t, onnx.Save(path, model, onnx.ExportConfig{Inputs: []onnx.Value{table, byRow("state"), byRow("source")}}))
		t.Run("ONNXRuntime", func(t *testing.T) {
			onnxtest.CheckModel(t, path, model, modeltest.Tensors(modeltest.Draw("", inputs...)...)...)
		})
	}
}

func TestMistakesInASearch(t *testing.T) {
	good := decode.Search{MaxSteps: 3}
	modeltest.Refused(t, testdevice.Open(t, "cpu"),
		modeltest.Wrong("positive MaxSteps", searched(decode.Search{}, 0), inputs...),
		modeltest.Wrong("width is -1", searched(good, -1), inputs...),
		modeltest.Wrong("End is 4, but there are 4", searched(decode.Search{End: 4, MaxSteps: 3}, 0), inputs...),
		modeltest.Wrong("End is 4, but there are 4", searched(decode.Search{End: 4, MaxSteps: 3}, 2), inputs...),
		modeltest.Wrong("the rows as their first axis", searched(good, 2), inputs[0], inputs[1], inputs[0]),
		modeltest.Wrong("no state or source", func(x node) node { return good.Greedy(toy(x), nil, nil).Tokens }, inputs[0]),
	)
}
