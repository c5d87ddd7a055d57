package train

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
	"github.com/volute-ml/volute/ops"
)

// maxOutputs is how many outputs a loss function may have after the loss. Ranks add up
// room for all, since one without a share of a batch cannot know how many there are.
const maxOutputs = 32

// The names under which Fit reports its own numbers.
const (
	lossName = "loss"
	rateName = "learning_rate"
	normName = "gradient_norm"
)

// outputNames returns those of a loss function's outputs, the loss first.
func outputNames(outputs []*gorgonia.Node) ([]string, error) {
	if len(outputs) > 1+maxOutputs {
		return nil, fmt.Errorf("the model returns %d outputs after its loss, and the limit is %d", len(outputs)-1, maxOutputs)
	}
	names := []string{lossName}
	for i := 1; i < len(outputs); i++ {
		if outputs[i] == nil {
			return nil, fmt.Errorf("the model's output %d is nil", i)
		}
		name := nodes.NameOf(outputs[i])
		if name == "" || slices.Contains(outputs[:i], outputs[i]) {
			name = fmt.Sprint("output", i)
		}
		if slices.Contains(names, name) || name == rateName || name == normName {
			return nil, fmt.Errorf("the model's output %d is named %q, as another number is", i, name)
		}
		names = append(names, name)
	}
	return names, nil
}

// tallyOutputs notes the sums and counts of the outputs after the loss.
func (s *step) tallyOutputs(outputs []*gorgonia.Node) error {
	names, err := outputNames(outputs)
	if err != nil || len(outputs) == 1 {
		return err
	}
	names = names[1:]
	shared := min(len(names), len(s.outputNames))
	if !slices.Equal(names[:shared], s.outputNames[:shared]) {
		return fmt.Errorf("the model's outputs are %q for one batch and %q for another", s.outputNames, names)
	}
	s.outputNames = append(s.outputNames, names[shared:]...)
	var tallies []*gorgonia.Node
	for _, output := range outputs[1:] {
		tallies = append(tallies, tally(output))
	}
	s.outputs = ops.Pad(ops.Concat(0, tallies...), 0, 0, 2*(maxOutputs-len(names)))
	return nil
}

// mean adds up the batches' values of one output, weighed by their terms.
type mean struct{ sum, terms float64 }

// means has those of the loss and the further outputs.
type means [1 + maxOutputs]mean

func (m *means) add(other *means) {
	for i := range m {
		m[i].sum += other[i].sum
		m[i].terms += other[i].terms
	}
}

// take returns the mean loss, or NaN, and the further outputs that had terms. It starts anew.
func (m *means) take(names []string) (loss float64, outputs map[string]float64) {
	loss = math.NaN()
	if m[0].terms > 0 {
		loss = m[0].sum / m[0].terms
	}
	for i, name := range names {
		output := m[1+i]
		if output.terms == 0 {
			continue
		}
		if outputs == nil {
			outputs = map[string]float64{}
		}
		outputs[name] = output.sum / output.terms
	}
	*m = means{}
	return loss, outputs
}

// sums reads what the device has added up since the host last looked.
func (t *Trainer) sums(r *reader) *means {
	m := &means{{sum: r.number(t.lossSum.Parameter), terms: r.number(t.termSum.Parameter)}}
	if !t.talliesOutputs() {
		return m
	}
	a, err := (*variables.Parameter)(t.outputSums.Parameter).Load()
	if err != nil {
		r.err = cmp.Or(r.err, err)
		return m
	}
	tallies := ir.As[float32](a.Data)
	for i := range maxOutputs {
		m[1+i] = mean{sum: float64(tallies[2*i]), terms: float64(tallies[2*i+1])}
	}
	return m
}

func (t *Trainer) talliesOutputs() bool { return len(t.outputNames) > 0 || t.team.Size() > 1 }
