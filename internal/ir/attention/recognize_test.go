package attention_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/testing/modeltest"
	"github.com/volute-ml/volute/internal/testing/testdevice"
	"github.com/volute-ml/volute/ops"
)

type node = *gorgonia.Node

const queries, keys = 34, 36

// operands are [2, 4, steps, width].
type operands struct{ query, key, value, bias, mask node }

func (x operands) scores() node { return ops.MatMul(x.query, ops.Transpose(x.key, 0, 1, 3, 2)) }

func (x operands) weigh(scores node) node { return ops.MatMul(ops.Softmax(scores, -1), x.value) }

func (x operands) hide(scores node, fill float64) node {
	return ops.Where(x.mask, scores, ops.Full(scores, fill))
}

func repeated(x node) node {
	return ops.Reshape(ops.Broadcast(ops.Reshape(ops.Slice(x, 1, 0, 2), 2, 2, 1, keys, -1), 2, 2, 2, keys, x.Shape()[3]), x.Shape()...)
}

var never = math.Inf(-1)

var recognized = map[string]func(x operands) node{
	"plain":  func(x operands) node { return x.weigh(x.scores()) },
	"scaled": func(x operands) node { return x.weigh(ops.Div(x.scores(), ops.Full(x.query, 3))) },
	"scaled factors": func(x operands) node {
		return x.weigh(ops.MatMul(ops.Scale(x.query, 2), ops.Scale(ops.Transpose(x.key, 0, 1, 3, 2), 0.3)))
	},
	"bias first": func(x operands) node { return x.weigh(ops.Add(x.bias, ops.Scale(x.scores(), 0.5))) },
	"scaled biases": func(x operands) node {
		return x.weigh(ops.Sub(ops.Scale(ops.Add(x.scores(), x.bias), 0.5), ops.Tanh(x.bias)))
	},
	"masked":          func(x operands) node { return x.weigh(x.hide(ops.Add(x.scores(), x.bias), never)) },
	"filled":          func(x operands) node { return x.weigh(ops.Scale(x.hide(x.scores(), -4), 0.5)) },
	"true hides":      func(x operands) node { return x.weigh(ops.Where(x.mask, ops.Full(x.query, -1e9), x.scores())) },
	"dropout":         func(x operands) node { return ops.MatMul(ops.Dropout(ops.Softmax(x.scores(), -1), 0.3), x.value) },
	"einsum":          func(x operands) node { return x.weigh(ops.Einsum("bhqd,bhkd->bhqk", x.query, x.key)) },
	"dropouts around": func(x operands) node { return ops.Dropout(dropping(x), 0.5) },
	"grouped": func(x operands) node {
		x.key, x.value = repeated(x.key), repeated(x.value)
		return x.weigh(x.scores())
	},
	"heads in the batch": func(x operands) node {
		flat := func(v node) node { return ops.Reshape(v, 8, v.Shape()[2], -1) }
		scores := ops.MatMul(flat(x.query), ops.Transpose(flat(x.key), 0, 2, 1))
		scores = flat(x.hide(ops.Reshape(scores, 2, 4, queries, keys), -30))
		return ops.MatMul(ops.Softmax(scores, -1), flat(x.value))
	},
	"one matrix": func(x operands) node {
		flat := func(v node) node { return ops.Reshape(v, -1, v.Shape()[3]) }
		return ops.MatMul(ops.Softmax(ops.MatMul(flat(x.query), ops.Transpose(flat(x.key), 1, 0)), 1), flat(x.value))
	},
}

func dropping(x operands) node {
	x.query = ops.Dropout(x.query, 0.2)
	x.value = ops.Dropout(x.value, 0.2)
	return ops.MatMul(ops.Dropout(ops.Softmax(x.scores(), -1), 0.3), x.value)
}

var unrecognized = map[string]func(x operands) node{
	"over the queries":  func(x operands) node { return ops.MatMul(ops.Softmax(x.scores(), 2), x.value) },
	"capped":            func(x operands) node { return x.weigh(ops.Tanh(x.scores())) },
	"bias after a fill": func(x operands) node { return x.weigh(ops.Add(x.hide(x.scores(), -1), x.bias)) },
	"rows of other keys": func(x operands) node {
		return x.weigh(ops.Reshape(ops.MatMul(x.key, ops.Transpose(x.query, 0, 1, 3, 2)), 2, 4, queries, keys))
	},
	"few keys": func(x operands) node {
		x.key = ops.Slice(x.key, 2, 0, 8)
		x.value = ops.Slice(x.value, 2, 0, 8)
		return x.weigh(x.scores())
	},
	"weights in use": func(x operands) node {
		weights := ops.Softmax(x.scores(), -1)
		return ops.Add(ops.MatMul(weights, x.value), ops.Max(weights))
	},
	"streams in another order": func(x operands) node {
		x.bias = ops.Dropout(x.bias, 0.5)
		x.value = ops.Dropout(x.value, 0.5)
		return x.weigh(ops.Add(x.scores(), x.bias))
	},
}

// agrees holds a model to what a device without the kernel makes of it, and returns how many
// calls of attention it has.
func agrees(t *testing.T, spoil bool, model func(x operands) []node) int {
	return agreesOn(t, "cpu", spoil, model)
}

func agreesOn(t *testing.T, device string, spoil bool, model func(x operands) []node) int {
	floats := modeltest.Floats
	mask := modeltest.Bools(2, 1, queries, keys)
	in := modeltest.Draw("x", floats(2, 4, queries, 5), floats(2, 4, keys, 5), floats(2, 4, keys, 2), floats(4, 1, keys), mask)
	if spoil {
		in[1].SetFloat(7, math.NaN())
		in[2].SetFloat(5*keys, math.Inf(1))
		in[2].SetFloat(10*keys-1, math.NaN())
		clear(in[4].Data[:keys])
	}
	whole := func(x []node) []node {
		graph.SetTraining(x[0].Graph(), true)
		return model(operands{x[0], x[1], x[2], x[3], x[4]})
	}
	config := graph.Config{Tuning: autotune.Config{Mode: autotune.Off}}
	fast := modeltest.Compile(t, testdevice.Open(t, device), whole, config)
	written := modeltest.Compile(t, testdevice.Plain(t, "cpu"), whole, config)
	modeltest.Agree(t, modeltest.Call(t, fast, in...), modeltest.Call(t, written, in...), 1e-5, "as it is written")
	prepared, err := fast.Prepare(t.Context(), modeltest.Tensors(in...)...)
	require.NoError(t, err)
	defer prepared.Close()
	report, err := prepared.Report()
	require.NoError(t, err)
	return len(slices.DeleteFunc(report.Choices, func(c autotune.Choice) bool { return !strings.HasPrefix(c.Op, "Attention") }))
}

func withGradients(y node, wrt ...node) []node {
	return append([]node{y}, graph.Grad(ops.Sum(ops.Tanh(y)), wrt...)...)
}

func TestWrittenAttentionKeepsItsResults(t *testing.T) {
	for want, models := range []map[string]func(operands) node{unrecognized, recognized} {
		for name, model := range models {
			t.Run(name, func(t *testing.T) {
				forward := func(x operands) []node { return []node{model(x)} }
				assert.Equal(t, want, agrees(t, false, forward))
				assert.Equal(t, want, agrees(t, true, forward), "with NaN, and a query that sees nothing")
				assert.Equal(t, want, agrees(t, false, func(x operands) []node {
					return withGradients(model(x), x.query, x.key, x.value, x.bias)
				}), "with gradients")
			})
		}
	}
}

func TestWrittenAttentionOnTheGPU(t *testing.T) {
	kernels := 1
	if testdevice.IsBeforeAmpere(testdevice.Open(t, "cuda")) {
		kernels = 0
	}
	for _, name := range []string{"masked", "true hides", "dropouts around", "grouped"} {
		t.Run(name, func(t *testing.T) {
			assert.Equal(t, kernels, agreesOn(t, "cuda", false, func(x operands) []node {
				return withGradients(recognized[name](x), x.query, x.key, x.value, x.bias)
			}))
		})
	}
}

func TestGradientsByWhatLiesWithinStay(t *testing.T) {
	for name, model := range map[string]func(x operands) []node{
		"the scores": func(x operands) []node {
			scores := x.scores()
			return withGradients(x.weigh(scores), scores)
		},
		"the scores, in a second call": func(x operands) []node {
			scores := x.scores()
			y := x.weigh(scores)
			return slices.Concat(withGradients(y, x.query), withGradients(y, scores))
		},
		"a scaled query": func(x operands) []node {
			x.query = ops.Scale(x.query, 3)
			return withGradients(x.weigh(x.scores()), x.query)
		},
		"repeated keys": func(x operands) []node {
			x.key, x.value = repeated(x.key), repeated(x.value)
			return withGradients(x.weigh(x.scores()), x.key)
		},
		"the scale": func(x operands) []node {
			scale := ops.Full(x.query, 2)
			return withGradients(x.weigh(ops.Mul(x.scores(), scale)), scale)
		},
	} {
		t.Run(name, func(t *testing.T) { agrees(t, false, model) })
	}
}

func TestZerosInPlaceOfNaNStay(t *testing.T) {
	require.Equal(t, 1, agrees(t, true, func(x operands) []node {
		weights := ops.Softmax(x.hide(x.scores(), never), -1)
		weights = ops.Where(ops.Not(ops.Equal(weights, weights)), ops.Full(weights, 0), weights)
		return []node{ops.MatMul(weights, x.value)}
	}))
}

// The weights of a query that sees nothing are NaN, but the mask stops their gradient.
func TestAMaskStopsTheGradientOfAQueryThatSeesNothing(t *testing.T) {
	require.Equal(t, 1, agrees(t, false, func(x operands) []node {
		sees := ops.Slice(x.mask, 3, 0, 1)
		x.mask = ops.And(x.mask, sees)
		y := x.weigh(x.hide(ops.Add(x.scores(), x.bias), never))
		return withGradients(ops.Where(sees, y, ops.Full(y, 0)), x.query, x.key, x.bias)
	}))
}
