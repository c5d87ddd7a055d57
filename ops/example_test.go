package ops_test

import (
	"context"
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
)

// A cell of one's own: a state that decays by half and takes in each input.
func ExampleScan() {
	cell := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		next = []*gorgonia.Node{ops.Add(ops.Scale(states[0], 0.5), inputs[0])}
		return next, next
	}
	model := func(x *gorgonia.Node) *gorgonia.Node {
		_, outputs := ops.Scan(cell, []*gorgonia.Node{ops.Full(x, 0)}, x)
		return outputs[0]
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
	out, err := f.Call(context.Background(), tensor.New(tensor.WithBacking([]float32{8, 0, 0, 1})))
	if err != nil {
		log.Fatal(err)
	}
	values, err := graph.Values[float32](out[0])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(values)
	// Output: [8 4 2 2]
}

// Rounding has no slope, so a straight-through estimator pretends that it has.
func ExampleWithGradient() {
	through := func(_ []*gorgonia.Node, _, gradient *gorgonia.Node) []*gorgonia.Node {
		return []*gorgonia.Node{gradient}
	}
	model := func(x *gorgonia.Node) *gorgonia.Node {
		rounded := ops.WithGradient(ops.Round(x), through, x)
		return graph.Grad(ops.Sum(ops.Square(rounded)), x)[0]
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
	out, err := f.Call(context.Background(), tensor.New(tensor.WithBacking([]float32{0.8, 2.3})))
	if err != nil {
		log.Fatal(err)
	}
	values, err := graph.Values[float32](out[0])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(values)
	// Output: [2 4]
}
