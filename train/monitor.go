package train

import (
	"errors"
	"fmt"
)

// Monitor keeps a record of training. Among several ranks, only rank 0's is used.
type Monitor interface {
	// Record is given some named numbers of a step. Those of [Trainer.Fit] are
	// "loss" and the model's further outputs, as means since its last report,
	// "learning_rate" and "gradient_norm".
	// The first call has none, and gives the step that training continues from.
	Record(step int, values map[string]float64) error
}

// Record gives the monitors a number of the caller's own, such as a validation
// loss, at the present step, and shows it with the progress.
func (t *Trainer) Record(name string, value float64) error {
	t.progress.say("step %d  %s %.4f", t.step, name, value)
	return t.record(map[string]float64{name: value})
}

func (t *Trainer) record(values map[string]float64) (err error) {
	for _, m := range t.config.Monitors {
		if failure := m.Record(t.step, values); failure != nil {
			err = errors.Join(err, fmt.Errorf("recording step %d: %w", t.step, failure))
		}
	}
	return err
}
