package ops_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
)

// A cell with weights, over rows of different lengths, and what the compiler made of it.
func ExampleScanWith() {
	const steps, batch, features, width = 50, 4, 16, 32
	m := nn.NewModule(1)
	fromInput := m.Linear("input", features, width)
	fromState := m.LinearWithoutBias("state", width, width)
	norm := m.LayerNorm("norm", width)
	cell := func(states, inputs []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
		h := ops.Tanh(norm.Forward(ops.Add(fromInput.Forward(inputs[0]), fromState.Forward(states[0]))))
		return []*gorgonia.Node{h}, []*gorgonia.Node{h}
	}
	model := func(x, lengths *gorgonia.Node) *gorgonia.Node {
		first := []*gorgonia.Node{ops.Full(x, 0, x.Shape()[1], width)}
		return ops.ScanWith(cell, ops.ScanOptions{Lengths: lengths}, first, x).Outputs[0]
	}

	dev, err := device.Open("cpu") // what a loop becomes depends on the device
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()
	f, err := graph.Compile(dev, model, graph.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()
	x := tensor.Ones(tensor.Float32, steps, batch, features)
	lengths := tensor.New(tensor.WithBacking([]int32{50, 7, 0, 31}))
	prepared, err := f.Prepare(context.Background(), x, lengths)
	if err != nil {
		log.Fatal(err)
	}
	defer prepared.Close()
	report, err := prepared.Report()
	if err != nil {
		log.Fatal(err)
	}
	// Printing the report shows the candidates' times too, and report.Unfused.
	for _, choice := range report.Choices {
		kernel, _, _ := strings.Cut(choice.Op, "[")
		if kernel == "FusedScan" {
			fmt.Println("the loop is a", kernel)
		}
	}
	// Output: the loop is a FusedScan
}

// A decoder whose rows each run up to the end token. In place of a network, a table gives the
// token that follows each.
func ExampleScanWith_decoder() {
	const endToken = 9
	successors := tensor.New(tensor.WithBacking([]int32{1, 2, 3, endToken, 6, 0, endToken, 0, 0, 0}))
	model := func(in []*gorgonia.Node) []*gorgonia.Node {
		step := func(states, _ []*gorgonia.Node) (next, outputs []*gorgonia.Node) {
			token := ops.Take(ops.Constant(in[0].Graph(), successors), states[0], 0)
			return []*gorgonia.Node{token}, []*gorgonia.Node{token}
		}
		ended := func(states []*gorgonia.Node) *gorgonia.Node {
			return ops.Equal(states[0], ops.Full(states[0], endToken))
		}
		result := ops.ScanWith(step, ops.ScanOptions{Steps: 6, Until: ended}, in)
		return []*gorgonia.Node{ops.Transpose(result.Outputs[0]), result.Steps}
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
	out, err := f.Call(context.Background(), tensor.New(tensor.WithBacking([]int32{0, 4})))
	if err != nil {
		log.Fatal(err)
	}
	for _, result := range out {
		values, err := graph.Values[int32](result)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(values)
	}
	// Output:
	// [1 2 3 9 0 0 6 9 0 0 0 0]
	// [4 2]
}
