package lower_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/grad"
)

var gpu = driver.Info{Queued: true, RichLoops: true, Cluster: 8}

// passes names the steps of a layer of x, a kernel after it, and the layer's gradient. Of a fused
// step it names each loop that is as large as a quarter of x, and it leaves out those that have none.
func passes(device driver.Info, x *ir.Value, layer func(x, scale, bias *ir.Value) *ir.Value) (names []string) {
	width := x.Shape[x.Rank()-1]
	in := []*ir.Value{x, input(1, width), input(2, width)}
	y := layer(in[0], in[1], in[2])
	gradients := grad.Of([]*ir.Value{y}, []*ir.Value{compose.Cumulate(ir.Add, y, 0)}, in)
	for i, v := range in {
		gradients[i] = grad.OrZeros(gradients[i], v)
	}
	s := lower.Lower(pass.Optimize(gradients, pass.Options{}), nil, device)
	for _, step := range s.Steps {
		op := s.Tasks[step.Task].Calls[step.Call].Op
		fused, ok := op.(ir.Fused)
		if !ok {
			names = append(names, op.Name())
		}
		for _, loop := range fused.Loops {
			if 4*loop.Shape.Size() >= x.Shape.Size() {
				names = append(names, describe(loop))
			}
		}
	}
	return names
}

// describe counts a loop's folds, its reductions, and its stores that have an element for each point.
func describe(loop ir.Loop) string {
	counts := map[string]int{}
	for _, instr := range loop.Body {
		if instr.Fn == ir.Fold {
			counts["fold"]++
		}
	}
	for _, s := range loop.Stores {
		if s.Reduce != 0 {
			counts["reduce"]++
		} else if !slices.Contains(s.Access.Strides, 0) {
			counts["store"]++
		}
	}
	var words []string
	for _, kind := range []string{"fold", "store", "reduce"} {
		if counts[kind] > 0 {
			words = append(words, fmt.Sprint(kind, "×", counts[kind]))
		}
	}
	return strings.Join(words, " ")
}

func normalizing(axes ...int) func(x, scale, bias *ir.Value) *ir.Value {
	return func(x, scale, bias *ir.Value) *ir.Value {
		y, _, _ := compose.Normalize(x, scale, bias, 1e-5, axes...)
		return y
	}
}

func TestPassesOverATensor(t *testing.T) {
	const kernel = "CumulateAdd"
	for name, c := range map[string]struct {
		shape []int
		layer func(x, scale, bias *ir.Value) *ir.Value
		want  []string
	}{
		"layer norm": {[]int{32, 512, 256}, normalizing(2), []string{"fold×2 store×1", kernel, "fold×2 store×1 reduce×2"}},
		"small layer norm": {
			[]int{100, 256}, normalizing(1), []string{"fold×2 store×1", kernel, "fold×2 store×1", "reduce×2"},
		},
		"softmax of a sum": {
			[]int{4096, 500},
			func(x, _, bias *ir.Value) *ir.Value { return compose.Softmax(ir.Add.Of(x, bias), 1) },
			[]string{"fold×2 store×1", kernel, "fold×1 store×1 reduce×1"},
		},
		"channels-last group norm": {
			[]int{8, 32, 32, 256},
			func(x, scale, bias *ir.Value) *ir.Value { return compose.GroupNorm(x, scale, bias, 3, 32, 1e-5) },
			[]string{"fold×2 store×1", kernel, "fold×2 store×1", "reduce×2"},
		},
		"small batch norm": {[]int{8, 7, 7, 512}, normalizing(0, 1, 2), []string{"fold×2 store×1", kernel, "fold×2 store×1"}},
		"large batch norm with SiLU": {
			[]int{64, 56, 56, 64},
			func(x, scale, bias *ir.Value) *ir.Value { return compose.SiLU(normalizing(0, 1, 2)(x, scale, bias)) },
			[]string{"reduce×1", "reduce×1", "store×1", kernel, "reduce×2", "store×1"},
		},
		"GELU of a sum": {
			[]int{4096, 1024},
			func(x, _, bias *ir.Value) *ir.Value { return compose.GELU(ir.Add.Of(x, bias)) },
			[]string{"store×1", kernel, "store×1 reduce×1"},
		},
		"pooling": {
			[]int{8, 64, 64, 32},
			func(x, scale, _ *ir.Value) *ir.Value {
				return compose.MaxPool(ir.Mul.Of(x, scale), compose.Geometry{Stride: []int{2}}.Window(x.Shape, []int{2, 2}))
			},
			[]string{"store×2", kernel, "PoolMaxGrad", "store×1 reduce×1"},
		},
	} {
		assert.Equal(t, c.want, passes(gpu, input(0, c.shape...), c.layer), name)
	}
}

func TestOtherDevicesGetNoRichLoops(t *testing.T) {
	want := []string{"reduce×1", "reduce×1", "store×1", "CumulateAdd", "reduce×2", "reduce×2", "store×1"}
	assert.Equal(t, want, passes(driver.Info{Queued: true}, input(0, 32, 512, 256), normalizing(2)))
}

// The last loop needs all of the first, by way of one that cannot share theirs.
func TestAChainDoesNotAwaitItself(t *testing.T) {
	x := input(0, 64, 64)
	sums := compose.Sum(x, 1)
	y := ir.Mul.Of(ir.Sub.Of(x, sums), compose.Total(sums))
	s := lower.Lower(pass.Optimize([]*ir.Value{y}, pass.Options{}), nil, gpu)
	assert.Equal(t, []string{"reduce×1", "reduce×1", "store×1"}, names(s))
}

func TestALongRunOfLayersWithoutAKernelIsChainedThroughout(t *testing.T) {
	const layers = 400
	y := input(0, 64, 128)
	for range layers {
		y = compose.Softmax(y, 1)
	}
	s := lower.Lower(pass.Optimize([]*ir.Value{y}, pass.Options{}), nil, gpu)
	assert.Less(t, len(s.Steps), layers)
}
