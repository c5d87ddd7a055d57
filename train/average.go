package train

import (
	"errors"

	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/checkpoint"
	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/ops"
)

// shadows holds a second value for each of some parameters.
type shadows struct{ originals, copies []*graph.Parameter }

// The prefixes of the shadows' names in a checkpoint.
const (
	averagePrefix = checkpoint.Reserved + "average."
	bestPrefix    = checkpoint.Reserved + "best."
)

// newShadows returns zeros, which take no memory until they are used.
func newShadows(prefix string, originals []*graph.Parameter) shadows {
	s := shadows{originals: originals}
	for _, p := range originals {
		s.copies = append(s.copies, p.Zeros(prefix+p.Name()))
	}
	return s
}

func (s shadows) capture() error { return copyValues(s.copies, s.originals) }

func (s shadows) restore() error { return copyValues(s.originals, s.copies) }

// copyValues sets parameters, at one moment, to others that are stored alike.
func copyValues(to, from []*graph.Parameter) error {
	values, err := variables.ReadAll(variablesOf(from), func() {})
	if err != nil {
		return err
	}
	return variables.StoreAll(variablesOf(to), values, func() {})
}

func variablesOf(parameters []*graph.Parameter) []*variables.Variable {
	all := make([]*variables.Variable, len(parameters))
	for i, p := range parameters {
		all[i] = (*variables.Parameter)(p).Variable()
	}
	return all
}

// updateAverages moves the averages towards what the step has assigned, if an update is
// due. They start as plain means, so that they never lean towards their initial zeros.
func (s *step) updateAverages(due *gorgonia.Node) {
	if s.config.Average == 0 {
		return
	}
	count := ops.Cast(ops.Shift(s.updates.Node(s.g), float64(1-s.averagedAfter)), tensor.Float32)
	weight := ops.Maximum(inverse(count), ops.Full(count, 1-s.config.Average))
	for i, average := range s.averages.copies {
		old := average.Node(s.g)
		towards := ops.Sub(s.averages.originals[i].Latest(s.g), old)
		s.assignIf(due, average, ops.Add(old, times(towards, weight)))
	}
}

// UseAverage gives the parameters the averages of [Config.Average], to evaluate or to
// keep once training is over. Before the first update it changes nothing.
func (t *Trainer) UseAverage() error {
	if t.config.Average == 0 {
		return errors.New("there is no average of the weights without Config.Average")
	}
	m, err := t.wait()
	if t.unsaved { // or Close would save the averages as the weights to go on from
		err = joinNew(err, t.checkpoint())
	}
	if err != nil || m.Updates == 0 {
		return err
	}
	return t.averages.restore()
}
