package train

import (
	"context"
	"errors"
	"fmt"
	"math"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/dist/ranks"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/inspect"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// Inspection has what ops.Watch has named, and the parameters that are trained, by name. A
// value from within a scan has time as its first axis, and a name that is used again gains
// "#2", "#3" and so on.
type Inspection struct {
	Values map[string]*tensor.Dense
	// Gradients are those of the loss, before clipping, by the values that it depends on.
	Gradients map[string]*tensor.Dense
}

// Inspect runs the forward and the backward pass on a batch, with the random numbers of the
// next step, and changes nothing. Under F16 it computes in float32. Among several ranks, any
// may call it alone.
func (t *Trainer) Inspect(ctx context.Context, batch ...tensor.Tensor) (Inspection, error) {
	values, gradients, err := t.look(ctx, batch)
	if err != nil {
		return Inspection{}, err
	}
	asTensors := func(arrays map[string]ir.Array) map[string]*tensor.Dense {
		all := make(map[string]*tensor.Dense, len(arrays))
		for name, a := range arrays {
			all[name] = tensors.Tensor(a)
		}
		return all
	}
	return Inspection{Values: asTensors(values), Gradients: asTensors(gradients)}, nil
}

func (t *Trainer) look(ctx context.Context, batch []tensor.Tensor) (values, gradients map[string]ir.Array, err error) {
	if t.closed {
		return nil, nil, graph.ErrClosed
	}
	arrays, err := tensors.Arrays(nil, batch)
	if err != nil {
		return nil, nil, err
	}
	if t.watcher == nil {
		config := engine.Config(t.config.Config)
		if config.Precision == device.F16 { // whose gradients would need the loss scale
			config.Precision = device.F32
		}
		counter := (*variables.Parameter)(t.function.Random()).Storage()
		if t.watcher, err = inspect.NewWatcher(t.device, config, t.subject(), counter); err != nil {
			return nil, nil, err
		}
	}
	return t.watcher.Run(ctx, arrays)
}

func (t *Trainer) closeWatcher() error {
	watcher := t.watcher
	t.watcher = nil
	if watcher == nil {
		return nil
	}
	return watcher.Close()
}

// inspectIfDue gives the monitors an inspection of the batch that is about to be trained on.
func (t *Trainer) inspectIfDue(ctx context.Context, batch []tensor.Tensor) error {
	if every := t.config.InspectEvery; every == 0 || t.step%every != 0 {
		return nil
	}
	var err error
	if len(t.config.Monitors) > 0 && (len(batch) > 0 || t.team.Size() == 1) {
		err = t.recordInspection(ctx, batch)
	}
	return t.team.Agree(ranks.Reporting, err)
}

// The beginnings of the names under which monitors are given an inspection.
const (
	normsFolder     = normName + "/"
	meansFolder     = "mean/"
	valuesFolder    = "values/"
	gradientsFolder = "gradients/"
)

func (t *Trainer) recordInspection(ctx context.Context, batch []tensor.Tensor) error {
	values, gradients, err := t.look(ctx, batch)
	if err != nil {
		return err
	}
	numbers := map[string]float64{}
	histograms := map[string]Histogram{}
	for name, a := range values {
		h := histogramOf(a)
		histograms[valuesFolder+name] = h
		numbers[meansFolder+name] = h.Sum / float64(a.Shape.Size())
	}
	for name, a := range gradients {
		h := histogramOf(a)
		histograms[gradientsFolder+name] = h
		numbers[normsFolder+name] = math.Sqrt(h.SumOfSquares)
	}
	err = t.record(numbers)
	for _, m := range t.config.Monitors {
		if m, ok := m.(HistogramMonitor); ok {
			if failure := m.RecordHistograms(t.step, histograms); failure != nil {
				err = errors.Join(err, fmt.Errorf("recording step %d: %w", t.step, failure))
			}
		}
	}
	return err
}
