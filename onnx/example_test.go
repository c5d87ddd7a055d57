package onnx_test

import (
	"context"
	"fmt"
	"log"
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/onnx"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/rnn"
	"github.com/volute-ml/volute/train"
)

// runningSum returns a small file to stand for a published one. Its model adds
// "x" to "total" and yields the "sum".
func runningSum() []byte {
	vector := onnx.Value{Dtype: tensor.Float32, Shape: []int{onnx.Dynamic}, Axes: []string{"n"}}
	x, total := vector, vector
	x.Name, total.Name = "x", "total"
	data, err := onnx.Export(ops.Add, onnx.ExportConfig{Inputs: []onnx.Value{x, total}, Outputs: []string{"sum"}})
	check(err)
	return data
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	model, err := onnx.Parse(runningSum()) // or onnx.Load("model.onnx")
	check(err)
	dev, err := device.Open("cpu")
	check(err)
	defer dev.Close()
	session, err := model.Open(dev, graph.Config{})
	check(err)
	defer session.Close()

	x := tensor.New(tensor.WithBacking([]float32{1, 2, 3}))
	outputs, err := session.Run(context.Background(), onnx.Tensors{"x": x, "total": x})
	check(err)
	values, err := graph.Values[float32](outputs["sum"])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(values)
	// Output: [2 4 6]
}

func ExampleStream() {
	model, err := onnx.Parse(runningSum())
	check(err)
	dev, err := device.Open("cpu")
	check(err)
	defer dev.Close()
	session, err := model.Open(dev, graph.Config{})
	check(err)
	defer session.Close()

	stream, err := session.NewStream(onnx.State{Input: "total", Output: "sum"})
	check(err)
	for range 3 {
		outputs, err := stream.Step(context.Background(), onnx.Tensors{"x": tensor.New(tensor.WithBacking([]float32{1, 10}))})
		check(err)
		values, err := graph.Values[float32](outputs["sum"])
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(values)
	}
	// Output:
	// [1 10]
	// [2 20]
	// [3 30]
}

func ExampleExport() {
	lstm := nn.NewModule(1).RNN("lstm", rnn.Config{Input: 3, Hidden: 8})
	data, err := onnx.Export(func(x *gorgonia.Node) *gorgonia.Node { return lstm.Forward(x).Output }, onnx.ExportConfig{
		Inputs: []onnx.Value{{Name: "x", Dtype: tensor.Float32, Shape: []int{onnx.Dynamic, onnx.Dynamic, 3}, Axes: []string{"time", "batch"}}},
	})
	check(err)

	model, err := onnx.Parse(data)
	check(err)
	fmt.Println(model.Outputs()[0].Type())
	// Output: float32[time,batch,8]
}

func ExampleModule() {
	layer := nn.NewModule(1).Linear("fc", 2, 4)
	data, err := onnx.Export(
		layer.Forward,
		onnx.ExportConfig{Inputs: []onnx.Value{{Name: "x", Dtype: tensor.Float32, Shape: []int{onnx.Dynamic, 2}}}},
	)
	check(err)
	model, err := onnx.Parse(data)
	check(err)

	pretrained, layers := model.Module(), nn.NewModule(2)
	check(pretrained.Freeze("fc.bias"))
	head := layers.Linear("head", 4, 2)
	loss := func(x, y *gorgonia.Node) *gorgonia.Node {
		return ops.CrossEntropy(head.Forward(pretrained.Forward(x)[0]), y)
	}
	parameters := slices.Concat(pretrained.Parameters(), layers.Parameters())

	dev, err := device.Open("cpu")
	check(err)
	defer dev.Close()
	trainer, err := train.New(dev, parameters, loss, train.Config{})
	check(err)
	defer trainer.Close()
	x := tensor.New(tensor.WithShape(2, 2), tensor.WithBacking([]float32{1, 0, 0, 1}))
	check(trainer.Step(context.Background(), x, tensor.New(tensor.WithBacking([]int{0, 1}))))
	for _, p := range parameters {
		fmt.Println(p.Name(), p.Frozen())
	}
	// Output:
	// fc.weight false
	// fc.bias true
	// head.weight false
	// head.bias false
}
