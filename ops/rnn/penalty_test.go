package rnn_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
)

const torchPenalty = `
def stack(x):
 %s
score = sum(v.sin().sum() for v in stack(x))
slope, = torch.autograd.grad(score, x[0], create_graph=True)
return [(slope.square().sum().sqrt() - 1).square()]`

// penalty returns the case of a gradient penalty: how far from 1 the norm is of a
// score's gradient by the input. Its own gradients are second derivatives of the stack.
func penalty(name string, c rnn.Config, torch string, in []modeltest.Input) modeltest.Case {
	square := func(x node) node { return ops.Mul(x, x) }
	penalized := func(in nodes) nodes {
		outputs := model(c)(in)
		score := ops.Sum(ops.Sin(outputs[0]))
		for _, state := range outputs[1:] {
			score = ops.Add(score, ops.Sum(ops.Sin(state)))
		}
		slope := graph.Grad(score, in[inputX])[0]
		return nodes{square(ops.Shift(ops.Sqrt(ops.Sum(square(slope))), -1))}
	}
	body := fmt.Sprintf(torchPenalty, strings.ReplaceAll(torch, "\n", "\n "))
	return modeltest.New(name, penalized, body, in...).WithInnerGradient()
}

func TestGradientPenalties(t *testing.T) {
	ragged := func(c *rnn.Config) []modeltest.Input {
		c.Input = 5
		c.Hidden = 8
		in := inputs(t, *c, 6, 4)
		in[inputLengths] = lengths(3, 6, 1, 4)
		return in
	}
	layer := func(name string, c rnn.Config, torch string) modeltest.Case {
		in := ragged(&c)
		return penalty(name, c, fmt.Sprintf(torchLayer, torch), in)
	}
	// PyTorch has no layer for these, so it goes step by step.
	variant := func(name string, c rnn.Config) modeltest.Case {
		in := ragged(&c)
		return penalty(name, c, inPython(t, c)+torchStack, in)
	}
	pytorch.Check(t,
		layer("LSTM", rnn.Config{Layers: 2}, "LSTM(5, 8, 2)").AlsoMixed(),
		layer("projected", rnn.Config{Projection: 3, Direction: rnn.Bidirectional}, "LSTM(5, 8, bidirectional=True, proj_size=3)"),
		layer("GRU", rnn.Config{Cell: rnn.GRU, Direction: rnn.Bidirectional}, "GRU(5, 8, bidirectional=True)").AlsoMixed(),
		layer("tanh", rnn.Config{Cell: rnn.Tanh, Layers: 2}, "RNN(5, 8, 2)"),
		layer("relu", rnn.Config{Cell: rnn.ReLU, Layers: 2}, "RNN(5, 8, 2, nonlinearity='relu')"),
		variant("reset-before", rnn.Config{Cell: rnn.GRUResetBefore, Direction: rnn.Reverse}),
		variant("rare-options", rnn.Config{Peepholes: true, CoupledGates: true, CellClip: 0.5, Clip: 0.75, Zoneout: 0.25, CellZoneout: 0.125}),
	)
}
