package nn

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"slices"
	"strings"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/quantize"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/ops/rnn"
)

// QuantizeConfig says which layers [Quantize] leaves in float32. The zero value leaves none.
type QuantizeConfig struct {
	// Keep lists beginnings of their weights' names.
	Keep []string
	// MaxError, unless 0, is the largest [QuantizedLayer.Error] of a layer in int8.
	MaxError float64
}

// QuantizedLayer is what [Quantize] found for one layer.
type QuantizedLayer struct {
	Weight string // its weight's name; of a recurrent stack, that of its first input weights
	// Error is the root mean square of what int8 changes in the layer's result, over that
	// of the result, with the layers before it in float32.
	Error float64
	Int8  bool // whether it now runs so
}

func (l QuantizedLayer) String() string {
	kind := "float32"
	if l.Int8 {
		kind = "int8"
	}
	return fmt.Sprintf("%s: %s, error %.2f%%", l.Weight, kind, 100*l.Error)
}

// errorBatches is how many batches [Quantize] keeps, to measure the errors on.
const errorBatches = 4

// Quantize makes a trained model's convolutions, linear layers and recurrent stacks run
// in int8, and reports on each in the order of their use. It runs the model on sample
// batches, without its assignments, and notes the range of what each layer reads.
//
// The weights stay float32, and gain a calibration that checkpoints keep. Compiled
// functions and exports that never enter training mode use it. On an error nothing changes.
func Quantize[M graph.Model](
	ctx context.Context,
	dev *device.Device,
	model M,
	batches iter.Seq2[[]tensor.Tensor, error],
	config QuantizeConfig,
) (report []QuantizedLayer, err error) {
	if model == nil || batches == nil {
		return nil, errors.New("the model or the batches are nil")
	}
	e, err := engine.New(dev, engine.Config{Tuning: autotune.Config{Mode: autotune.Off}})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	q := &quantizer{
		engine: e,
		model:  func(g *gorgonia.ExprGraph, in []*gorgonia.Node) []*gorgonia.Node { return graph.Apply(model, g, in...) },
		probed: map[string][]*watchedLayer{},
	}
	kept, err := q.findRanges(ctx, batches)
	if err != nil {
		return nil, err
	}
	if err := q.findErrors(ctx, kept); err != nil {
		return nil, err
	}
	return q.adopt(config)
}

// quantizer holds the state of one [Quantize].
type quantizer struct {
	engine *engine.Engine
	model  nodes.Model
	layers []*watchedLayer
	probed map[string][]*watchedLayer // whose figures each program yields, by its key
}

// watchedLayer is all the uses of one weight.
type watchedLayer struct {
	weight      *variables.Parameter
	calibration quantize.Calibration
	recurrent   bool
	// reach is how far the inputs go below and above 0, and then the states.
	reach         [4]float64
	noise, signal float64 // sums of squares
}

// probe computes some figures for each use of a layer.
type probe struct {
	name    string
	figures func(*watchedLayer, quantize.Layer) []*ir.Value
	note    func(*watchedLayer, []float64)
}

func (q *quantizer) run(ctx context.Context, p probe, batch []ir.Array) error {
	key := engine.Signature([]byte(p.name), batch)
	program, err := q.engine.Program(key, func() (g ir.Graph) {
		q.probed[string(key)], g.Outputs = q.trace(p, batch)
		return g
	})
	if err != nil {
		return err
	}
	defer program.Release()
	results, err := program.Run(ctx, batch)
	if err != nil {
		return err
	}
	for i, layer := range q.probed[string(key)] {
		p.note(layer, results[i].Floats())
	}
	return nil
}

// trace returns the layers that the model uses on a batch, each with its figures.
func (q *quantizer) trace(p probe, batch []ir.Array) (layers []*watchedLayer, figures []*ir.Value) {
	types := make([]ir.Type, len(batch))
	for i, a := range batch {
		types[i] = ir.TypeOf(a.DType, slices.Clone(a.Shape)...)
	}
	g, parameters := nodes.TraceFloats(q.model, types)
	owners := map[ir.Storage]*variables.Parameter{}
	for _, parameter := range parameters {
		owners[parameter.Storage()] = parameter.(*variables.Parameter)
	}
	for _, n := range ir.Sorted(g.Outputs...) {
		use, ok := quantize.LayerOf(n)
		if !ok || owners[use.Weight] == nil {
			continue
		}
		if layer := q.watch(owners[use.Weight], use); layer.calibration.Transposed == use.Transposed {
			layers = append(layers, layer)
			figures = append(figures, compose.Stack(0, p.figures(layer, use)...))
		}
	}
	if len(layers) == 0 {
		ir.Failf("the model has no convolution, linear layer or recurrent stack with float32 parameters")
	}
	return layers, figures
}

func (q *quantizer) watch(weight *variables.Parameter, use quantize.Layer) *watchedLayer {
	if at := slices.IndexFunc(q.layers, func(l *watchedLayer) bool { return l.weight == weight }); at >= 0 {
		return q.layers[at]
	}
	_, states := use.Reads()
	layer := &watchedLayer{weight: weight, recurrent: states != nil}
	layer.calibration.Transposed = use.Transposed
	q.layers = append(q.layers, layer)
	return layer
}

var ranges = probe{
	name: "ranges",
	figures: func(_ *watchedLayer, use quantize.Layer) []*ir.Value {
		input, states := use.Reads()
		return slices.Concat(reachOf(input), reachOf(states...))
	},
	note: func(l *watchedLayer, reach []float64) {
		for i, r := range reach {
			l.reach[i] = max(l.reach[i], r)
		}
	},
}

// reachOf returns how far some floats go below and above 0.
func reachOf(values ...*ir.Value) []*ir.Value {
	low, high := ir.Float(ir.Float32, 0), ir.Float(ir.Float32, 0)
	for _, v := range values {
		low = ir.Min.Of(low, ir.Min.Over(v, ir.Axes(v.Rank())...).Reshape())
		high = ir.Max.Of(high, ir.Max.Over(v, ir.Axes(v.Rank())...).Reshape())
	}
	return []*ir.Value{ir.Neg.Of(low), high}
}

// findRanges calibrates the layers, and returns copies of the first batches.
func (q *quantizer) findRanges(ctx context.Context, batches iter.Seq2[[]tensor.Tensor, error]) (kept [][]ir.Array, err error) {
	for batch, err := range batches {
		if err != nil {
			return nil, err
		}
		arrays, err := tensors.Arrays(nil, batch)
		if err != nil {
			return nil, err
		}
		if err := q.run(ctx, ranges, arrays); err != nil {
			return nil, err
		}
		if len(kept) == errorBatches {
			continue
		}
		kept = append(kept, arrays)
		for i := range arrays {
			if err := ir.Try(func() { arrays[i] = tensors.Clone(arrays[i]) }); err != nil {
				return nil, err
			}
		}
	}
	if len(kept) == 0 {
		return nil, errors.New("there is no batch to calibrate on")
	}
	for _, l := range q.layers {
		found, err := int8Of(l.reach)
		if err != nil {
			return nil, fmt.Errorf("calibrating %q: %w", l.weight.Name(), err)
		}
		l.calibration.Input = ir.Quantization(found.Input)
		if l.recurrent {
			l.calibration.State = ir.Quantization(found.State)
		}
	}
	return kept, nil
}

// int8Of returns the quantizations that cover how far an input, and then a state, go below and above 0.
func int8Of(reach [4]float64) (q rnn.Int8, err error) {
	if q.Input, err = rnn.QuantizationOf(-reach[0], reach[1]); err != nil {
		return q, fmt.Errorf("its input: %w", err)
	}
	if q.State, err = rnn.QuantizationOf(-reach[2], reach[3]); err != nil {
		return q, fmt.Errorf("its state: %w", err)
	}
	return q, nil
}

var squaredErrors = probe{
	name: "errors",
	figures: func(l *watchedLayer, use quantize.Layer) []*ir.Value {
		exact := use.Out[0]
		noise := ir.Sub.Of(l.calibration.Run(use.Op, use.In)[0], exact)
		return []*ir.Value{compose.Total(compose.Square(noise)), compose.Total(compose.Square(exact))}
	},
	note: func(l *watchedLayer, sums []float64) {
		l.noise += sums[0]
		l.signal += sums[1]
	},
}

func (q *quantizer) findErrors(ctx context.Context, batches [][]ir.Array) error {
	for _, batch := range batches {
		if err := q.run(ctx, squaredErrors, batch); err != nil {
			return err
		}
	}
	return nil
}

func (q *quantizer) adopt(config QuantizeConfig) ([]QuantizedLayer, error) {
	var report []QuantizedLayer
	calibrations := map[*variables.Parameter]*quantize.Calibration{}
	matched := map[string]bool{}
	for _, l := range q.layers {
		row := QuantizedLayer{Weight: l.weight.Name()}
		if l.noise != 0 {
			row.Error = math.Sqrt(l.noise / l.signal)
		}
		if math.IsNaN(row.Error) {
			return nil, fmt.Errorf("the layer of %q yields numbers that are not finite", row.Weight)
		}
		row.Int8 = config.MaxError == 0 || row.Error <= config.MaxError
		for _, prefix := range config.Keep {
			if strings.HasPrefix(row.Weight, prefix) {
				row.Int8 = false
				matched[prefix] = true
			}
		}
		calibrations[l.weight] = nil
		if row.Int8 {
			calibrations[l.weight] = &l.calibration
		}
		report = append(report, row)
	}
	for _, prefix := range config.Keep {
		if !matched[prefix] {
			return nil, fmt.Errorf("no layer's weight has a name that starts with %q", prefix)
		}
	}
	variables.Calibrate(calibrations)
	return report, nil
}
