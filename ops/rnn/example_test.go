package rnn_test

import (
	"context"
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
)

// With weights of 1, a ReLU cell adds up its inputs: here in two rows, of which
// the second has only two steps.
func ExampleApply() {
	config := rnn.Config{Cell: rnn.ReLU, Input: 1, Hidden: 1, Bias: rnn.NoBias, BatchMajor: true}
	model := func(x, lengths *gorgonia.Node) *gorgonia.Node {
		weights := rnn.Weights[*gorgonia.Node]{{Input: ops.Full(x, 1, 1, 1), Recurrent: ops.Full(x, 1, 1, 1)}}
		return rnn.Apply(x, weights, config, rnn.Options{Lengths: lengths}).Output
	}

	dev, err := device.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	f, err := graph.Compile(dev, model, graph.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	out, err := f.Call(context.Background(), tensor.Ones(tensor.Float32, 2, 3, 1), tensor.New(tensor.WithBacking([]int32{3, 2})))
	if err != nil {
		log.Fatal(err)
	}
	values, err := graph.Values[float32](out[0])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(values)
	// Output: [1 2 3 1 2 0]
}
