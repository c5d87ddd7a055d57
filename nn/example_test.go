package nn_test

import (
	"fmt"

	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops/rnn"
)

func ExampleModule() {
	m := nn.NewModule(1)
	encoder := m.Sub("encoder")
	encoder.Conv("conv", nn.ConvConfig{In: 1, Out: 8, Kernel: []int{3}})
	encoder.RNN("gru", rnn.Config{Cell: rnn.GRU, Input: 8, Hidden: 16, Bias: rnn.NoBias})
	m.Linear("head", 16, 2)
	encoder.Freeze()

	for _, p := range m.Parameters() {
		fmt.Println(p.Name(), p.Shape(), p.Frozen())
	}
	// Output:
	// encoder.conv.weight (8, 1, 3) true
	// encoder.conv.bias (8) true
	// encoder.gru.weight_ih_l0 (48, 8) true
	// encoder.gru.weight_hh_l0 (48, 16) true
	// head.weight (2, 16) false
	// head.bias (2) false
}
