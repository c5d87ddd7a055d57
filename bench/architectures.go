package bench

import (
	"slices"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/nn"
	"github.com/volute-ml/volute/ops"
	"github.com/volute-ml/volute/train"
)

// Architectures lists convolutional and attending models, which run only when they are named.
// Each trains under its own name, and infers as NAME-infer at a batch of 1 and as NAME-infer-64.
var Architectures = slices.Concat(
	imageClassifier(mobileNetV2).named("mobilenet-v2"),
	imageClassifier(resNet50).named("resnet50"),
	imageClassifier(efficientNetB0).named("efficientnet-b0"),
	imageClassifier(convNeXtTiny).named("convnext-tiny"),
	architecture{model: uNet, batch: 8, input: []int{3, 256, 256}, labels: []int{256, 256}, classes: segments}.named("unet"),
	architecture{model: transformer, batch: 32, input: []int{512, encoderWidth}, labels: []int{512}, classes: symbols}.named("transformer"),
	architecture{model: conformer, batch: 32, input: []int{400, melBands}, labels: []int{400}, classes: symbols}.named("conformer"),
	[]Workload{
		attending{batch: 64, heads: 4, queries: 32, keys: 32, width: 32, gradient: true}.named("attention-short"),
		attending{batch: 1, heads: 8, queries: 2048, keys: 2048, width: 64, gradient: true, causal: true}.named("attention-long"),
		attending{batch: 1, heads: 12, queries: 384, keys: 384, width: 64}.named("attention-infer"),
		attending{batch: 1, heads: 8, queries: 1, keys: 1024, width: 64}.named("attention-step"),
	},
)

// architecture is a model with the shapes of one sample and its labels.
type architecture struct {
	model         func(*nn.Module) forward
	batch         int
	input, labels []int
	classes       int32
}

func imageClassifier(model func(*nn.Module) forward) architecture {
	return architecture{model: model, batch: 64, input: []int{3, 224, 224}, classes: imageClasses}
}

func (a architecture) named(name string) []Workload {
	inferring := func(batch int) func(*setup) (*Session, error) {
		return func(s *setup) (*Session, error) {
			return s.infer(a.model(s.module), s.normal(append([]int{batch}, a.input...)...))
		}
	}
	return []Workload{{name, a.train}, {name + "-infer", inferring(1)}, {name + "-infer-64", inferring(64)}}
}

func (a architecture) train(s *setup) (*Session, error) {
	batch := []int{s.batch(a.batch)}
	x := s.normal(slices.Concat(batch, a.input)...)
	return s.classify(a.model(s.module), train.Config{}, x, s.integers(a.classes, slices.Concat(batch, a.labels)...))
}

// attending is attention alone, with or without the gradients of its three operands.
type attending struct {
	batch, heads, queries, keys, width int
	causal, gradient                   bool
}

func (a attending) named(name string) Workload {
	model := func(in []*gorgonia.Node) []*gorgonia.Node {
		headsFirst := func(x *gorgonia.Node) *gorgonia.Node { return ops.Transpose(x, 0, 2, 1, 3) }
		y := headsFirst(ops.Attention(headsFirst(in[0]), headsFirst(in[1]), headsFirst(in[2]), ops.AttentionOptions{Causal: a.causal}))
		if !a.gradient {
			return []*gorgonia.Node{y}
		}
		return graph.Grad(ops.Sum(ops.Mul(y, in[3])), in[:3]...)
	}
	return Workload{name, func(s *setup) (*Session, error) {
		var inputs []tensor.Tensor
		for _, steps := range []int{a.queries, a.keys, a.keys, a.queries} {
			x, err := s.activation(a.batch, steps, a.heads, a.width)
			if err != nil {
				return nil, err
			}
			inputs = append(inputs, x)
		}
		return call(s, model, inputs...)
	}}
}

// activation returns random numbers of the type that passes between a model's layers, which is what the peer is given.
func (s *setup) activation(shape ...int) (tensor.Tensor, error) {
	x := s.normal(shape...)
	half, ok := map[device.Precision]tensor.Dtype{device.F16: ops.Float16, device.BF16: ops.BFloat16}[s.config.Precision]
	if !ok {
		return x, nil
	}
	narrow, err := graph.Compile(s.device, func(x *gorgonia.Node) *gorgonia.Node { return ops.Cast(x, half) }, graph.Config{})
	if err != nil {
		return nil, err
	}
	defer narrow.Close()
	out, err := narrow.Call(s.ctx, x)
	if err != nil {
		return nil, err
	}
	return out[0], nil
}

// chain applies layers one after another.
func chain(layers ...forward) forward {
	return func(x *gorgonia.Node) *gorgonia.Node {
		for _, layer := range layers {
			x = layer(x)
		}
		return x
	}
}

// residual adds its input to what some layers make of that.
func residual(layers ...forward) forward {
	return func(x *gorgonia.Node) *gorgonia.Node { return ops.Add(x, chain(layers...)(x)) }
}

func transposing(order ...int) forward {
	return func(x *gorgonia.Node) *gorgonia.Node { return ops.Transpose(x, order...) }
}

func dropping(rate float64) forward {
	return func(x *gorgonia.Node) *gorgonia.Node { return ops.Dropout(x, rate) }
}
