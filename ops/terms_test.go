package ops_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
)

func TestTermsAreThoseOfTheBatch(t *testing.T) {
	weight := nn.NewModule(1).WithDtype(tensor.Float64).Parameter("weight", nn.Constant(1), 7)
	for name, loss := range map[string]func(x *gorgonia.Node) *gorgonia.Node{
		"Gorgonia's mean":           func(x *gorgonia.Node) *gorgonia.Node { return gorgonia.Must(gorgonia.Mean(x)) },
		"Gorgonia's mean of a list": func(x *gorgonia.Node) *gorgonia.Node { return gorgonia.Must(gorgonia.Mean(ops.Reshape(x, -1))) },
		"Gorgonia's op on a mean":   func(x *gorgonia.Node) *gorgonia.Node { return gorgonia.Must(gorgonia.Neg(ops.Mean(x))) },
		"a penalty before the mean": func(x *gorgonia.Node) *gorgonia.Node {
			return ops.Add(ops.Mean(ops.Square(weight.Node(x.Graph()))), ops.Mean(x))
		},
	} {
		t.Run(name, func(t *testing.T) {
			terms := func(x *gorgonia.Node) *gorgonia.Node { return ops.Terms(loss(x)) }
			assert.Equal(t, []float64{30}, modeltest.Exact(t, terms, modeltest.Draw(name, floats(2, 3, 5))...)[0].Floats())
		})
	}
}
