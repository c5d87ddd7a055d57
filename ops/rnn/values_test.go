package rnn_test

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/ops/rnn"
)

var (
	//go:embed testdata/pytorch.json
	pytorch modeltest.Record
	//go:embed testdata/stack.py
	torchStack string
)

type (
	node  = *gorgonia.Node
	nodes = []*gorgonia.Node
)

var floats, lengths = modeltest.Floats, modeltest.Lengths

// The inputs of [model], which the weights follow.
const (
	inputX = iota
	inputLengths
	inputHidden
	inputCell
	inputWeights
)

// model returns a stack's output and last states.
func model(c rnn.Config) func(nodes) nodes {
	return func(in nodes) nodes {
		var weights rnn.Weights[node]
		for w := range slices.Chunk(in[inputWeights:], 6) {
			weights = append(
				weights,
				rnn.Pass[node]{Input: w[0], Recurrent: w[1], InputBias: w[2], RecurrentBias: w[3], Peepholes: w[4], Projection: w[5]},
			)
		}
		result := rnn.Apply(
			in[inputX],
			weights,
			c,
			rnn.Options{Lengths: in[inputLengths], State: rnn.State{Hidden: in[inputHidden], Cell: in[inputCell]}},
		)
		if c.Cell != rnn.LSTM {
			return nodes{result.Output, result.State.Hidden}
		}
		return nodes{result.Output, result.State.Hidden, result.State.Cell}
	}
}

// inputs returns those of [model], with initial states and full rows.
func inputs(t *testing.T, c rnn.Config, steps, batch int) []modeltest.Input {
	in := []modeltest.Input{
		inputX: floats(steps, batch, c.Input), inputHidden: floats(c.Passes(), batch, c.Width()),
		inputCell: floats(c.Passes(), batch, c.Hidden).If(c.Cell == rnn.LSTM),
	}
	if c.BatchMajor {
		in[inputX] = floats(batch, steps, c.Input)
	}
	weights, err := rnn.NewWeights(c, func(_ string, shape tensor.Shape) modeltest.Input {
		bound := 1.2 / math.Sqrt(float64(max(shape[len(shape)-1], 3)))
		return floats(shape...).Within(-bound, bound)
	})
	require.NoError(t, err)
	for _, w := range weights {
		in = append(in, w.Input, w.Recurrent, w.InputBias, w.RecurrentBias, w.Peepholes, w.Projection)
	}
	return in
}

// stepwise returns a case that PyTorch computes step by step.
func stepwise(t *testing.T, name string, c rnn.Config, in []modeltest.Input) modeltest.Case {
	return modeltest.New(name, model(c), inPython(t, c)+torchStack, in...)
}

// inPython returns lines that set c to a dict of the configuration's fields.
func inPython(t *testing.T, c rnn.Config) string {
	c.Layers = max(c.Layers, 1)
	fields, err := json.Marshal(c)
	require.NoError(t, err)
	return fmt.Sprintf("import json\nc = json.loads('%s')\n", fields)
}

func randomConfig(r *rand.Rand) rnn.Config {
	rarely := func(x float64) float64 { return []float64{0, 0, 0, x}[r.IntN(4)] }
	c := rnn.Config{
		Cell: rnn.Cell(max(r.IntN(7)-2, 0)), Input: 1 + r.IntN(5), Hidden: 2 + r.IntN(5), Layers: 1 + r.IntN(3),
		Direction: rnn.Direction(r.IntN(4)), Independent: r.IntN(2) == 0, Bias: rnn.Bias(r.IntN(3)),
		SkipInput: r.IntN(5) == 0, BatchMajor: r.IntN(3) == 0, Dropout: rarely(0.5), RecurrentDropout: rarely(0.5),
		Zoneout: rarely(0.25), Clip: rarely(0.75),
	}
	if c.SkipInput {
		c.Input = c.Hidden
	}
	if c.Cell == rnn.LSTM {
		c.Projection, c.Peepholes, c.CoupledGates = r.IntN(2)*(1+r.IntN(7)), r.IntN(3) == 0, r.IntN(4) == 0
		c.CellClip, c.CellZoneout = rarely(0.5), rarely(0.125)
	}
	if r.IntN(3) == 0 {
		for range []int{3, 2, 2, 1, 1}[c.Cell] * (1 + r.IntN(c.Directions())) {
			c.Activations = append(c.Activations, rnn.Activation{Kind: rnn.ActivationKind(1 + r.IntN(11)), Alpha: 0.375, Beta: 0.25})
		}
	}
	return c
}

func TestEveryOption(t *testing.T) {
	var cases []modeltest.Case
	for i := range 60 {
		r := rand.New(rand.NewPCG(uint64(i), 2))
		c, steps, batch := randomConfig(r), 1+r.IntN(5), 1+r.IntN(4)
		in := inputs(t, c, steps, batch)
		in[inputLengths] = modeltest.Ints(steps+1, batch).If(r.IntN(3) > 0)
		in[inputHidden], in[inputCell] = in[inputHidden].If(r.IntN(4) > 0), in[inputCell].If(r.IntN(4) > 0)
		cases = append(cases, stepwise(t, fmt.Sprint(i), c, in))
	}
	pytorch.Check(t, cases...)
}

// These are the cells and directions of oneDNN's primitive.
func TestEveryCellInEveryDirection(t *testing.T) {
	var cases []modeltest.Case
	for i, cell := range []struct {
		name string
		rnn.Config
	}{
		{"lstm", rnn.Config{}},
		{"peepholes-projection", rnn.Config{Peepholes: true, Projection: 3}},
		{"gru", rnn.Config{Cell: rnn.GRU}},
		{"gru-reset-before", rnn.Config{Cell: rnn.GRUResetBefore}},
		{"tanh", rnn.Config{Cell: rnn.Tanh}},
		{"logistic", rnn.Config{Cell: rnn.Tanh, Activations: []rnn.Activation{{Kind: rnn.ActSigmoid}}}},
		{"relu", rnn.Config{Cell: rnn.ReLU}},
	} {
		c := cell.Config
		c.Input, c.Hidden, c.Layers = 4, 4, 2
		c.Independent = true
		directions := []string{rnn.Forward: "forward", rnn.Reverse: "reverse", rnn.Bidirectional: "joined", rnn.BidirectionalSum: "summed"}
		for direction, name := range directions {
			c.Direction = rnn.Direction(direction)
			one := stepwise(t, cell.name+"-"+name, c, inputs(t, c, 4, 2))
			if direction == i%len(directions) && c.Cell != rnn.ReLU { // whose gradient jumps where a sum is rounded
				one = one.AlsoMixed()
			}
			cases = append(cases, one)
		}
	}
	pytorch.Check(t, cases...)
}

const torchLayer = `
net = torch.nn.%s
inputs, lengths, h, c = x[:4]
weights = dict(zip(dict(net.named_parameters()), [w for w in x[4:] if w is not None]))
packed = torch.nn.utils.rnn.pack_padded_sequence(inputs, lengths, net.batch_first, False)
y, last = torch.func.functional_call(net, weights, (packed, h if c is None else (h, c)))
y = torch.nn.utils.rnn.pad_packed_sequence(y, net.batch_first, total_length=6)[0]
return [y, last] if c is None else [y, *last]`

func TestPyTorchsOwnLayers(t *testing.T) {
	layer := func(name string, c rnn.Config, torch string) modeltest.Case {
		c.Input, c.Hidden = 5, 8
		in := inputs(t, c, 6, 4)
		in[inputLengths] = lengths(3, 6, 1, 4)
		return modeltest.New(name, model(c), fmt.Sprintf(torchLayer, torch), in...)
	}
	pytorch.Check(
		t,
		layer("LSTM", rnn.Config{Layers: 2}, "LSTM(5, 8, 2)").AlsoMixed(),
		layer(
			"BiLSTM",
			rnn.Config{Layers: 2, Direction: rnn.Bidirectional, BatchMajor: true},
			"LSTM(5, 8, 2, bidirectional=True, batch_first=True)",
		).AlsoMixed(),
		layer("projected", rnn.Config{Layers: 2, Projection: 3, Direction: rnn.Bidirectional}, "LSTM(5, 8, 2, bidirectional=True, proj_size=3)"),
		layer("GRU", rnn.Config{Cell: rnn.GRU, Layers: 3}, "GRU(5, 8, 3)").AlsoMixed(),
		layer("BiGRU", rnn.Config{Cell: rnn.GRU, Direction: rnn.Bidirectional, Bias: rnn.NoBias}, "GRU(5, 8, bidirectional=True, bias=False)"),
		layer("tanh", rnn.Config{Cell: rnn.Tanh, Layers: 2}, "RNN(5, 8, 2)"),
		layer("relu", rnn.Config{Cell: rnn.ReLU, Layers: 2}, "RNN(5, 8, 2, nonlinearity='relu')"),
	)
}

func TestRowsOfLengthZero(t *testing.T) {
	c := rnn.Config{Input: 3, Hidden: 4, Layers: 2, Direction: rnn.Bidirectional}
	var cases []modeltest.Case
	for _, first := range []float64{5, 3, 0} {
		in := inputs(t, c, 5, 2)
		in[inputLengths] = lengths(first, 0)
		cases = append(cases, stepwise(t, fmt.Sprint(first), c, in))
	}
	pytorch.Check(t, cases...)
}

func TestEverySizeOne(t *testing.T) {
	c := rnn.Config{Input: 1, Hidden: 1}
	pytorch.Check(t, stepwise(t, "evaluation", c, inputs(t, c, 1, 1)))
}
