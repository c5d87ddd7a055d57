package graph_test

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

func ExampleCompile() {
	dev, err := device.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()

	// The gradient of Σx³, for vectors of any length.
	f, err := graph.Compile(dev, func(x *gorgonia.Node) *gorgonia.Node {
		return graph.Grad(ops.Sum(ops.Mul(x, ops.Square(x))), x)[0]
	}, graph.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer f.Close()

	for _, x := range [][]float32{{1, 2}, {3, 4, 5}} {
		out, err := f.Call(context.Background(), tensor.New(tensor.WithBacking(x)))
		if err != nil {
			log.Fatal(err)
		}
		values, err := graph.Values[float32](out[0])
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(values)
	}
	// Output:
	// [3 12]
	// [27 48 75]
}

func ExampleParameter_Assign() {
	dev, err := device.Open("auto")
	if err != nil {
		log.Fatal(err)
	}
	defer dev.Close()

	total := graph.NewParameter("total", tensor.New(tensor.FromScalar(float32(0))))
	add, err := graph.Compile(dev, func(x *gorgonia.Node) *gorgonia.Node {
		sum := ops.Add(total.Node(x.Graph()), ops.Sum(x))
		total.Assign(sum)
		return sum
	}, graph.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer add.Close()

	for range 3 {
		if err := add.Start(context.Background(), tensor.Ones(tensor.Float32, 4)); err != nil {
			log.Fatal(err)
		}
	}
	value, err := total.Value()
	fmt.Println(value, err)
	// Output: 12 <nil>
}
