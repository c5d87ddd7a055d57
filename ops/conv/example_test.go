package conv_test

import (
	"context"
	"fmt"
	"log"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/ops/conv"
)

// Each output is the sum of an input and the two before it.
func ExampleCausal() {
	model := func(x *gorgonia.Node) *gorgonia.Node {
		filter := ops.Full(x, 1, 1, 1, 3) // [out, in, kernel]
		return conv.Apply(x, filter, nil, conv.Config{Padding: conv.Causal()})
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
	out, err := f.Call(context.Background(), tensor.New(tensor.WithShape(1, 1, 4), tensor.WithBacking([]float32{1, 2, 3, 4})))
	if err != nil {
		log.Fatal(err)
	}
	values, err := graph.Values[float32](out[0])
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(values)
	// Output: [1 3 6 9]
}
