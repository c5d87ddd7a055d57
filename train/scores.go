package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/dist/ranks"
)

// This file takes a validation's scores, and keeps them in checkpoints.

// standing is what one call of FitEpochs has found.
type standing struct {
	Last, Best record
	Improved   record // the last that was better by MinChange
	// Stale counts the validations since that one, and Flat those of them since the
	// learning rate was last lowered.
	Stale, Flat int
}

func (s standing) result(v Validation) Epoch {
	r := s.Last
	if v.RestoreBest {
		r = s.Best
	}
	return Epoch{
		Number: r.Number,
		Step:   r.Step,
		Scores: converted[float64](r.Scores),
		Best:   r.Number == s.Best.Number,
	}
}

// record is an [Epoch] in JSON.
type record struct {
	Number, Step int
	Scores       map[string]score
}

func recordOf(e Epoch) record {
	return record{Number: e.Number, Step: e.Step, Scores: converted[score](e.Scores)}
}

// score returns the one with a name, or NaN.
func (r record) score(name string) float64 {
	if x, found := r.Scores[name]; found {
		return float64(x)
	}
	return math.NaN()
}

// score is text in JSON, whose numbers cannot be infinite or NaN.
type score float64

func (x score) MarshalText() ([]byte, error) {
	return strconv.AppendFloat(nil, float64(x), 'g', -1, 64), nil
}

func (x *score) UnmarshalText(text []byte) error {
	parsed, err := strconv.ParseFloat(string(text), 64)
	*x = score(parsed)
	return err
}

func converted[To, From ~float64](values map[string]From) map[string]To {
	out := make(map[string]To, len(values))
	for name, x := range values {
		out[name] = To(x)
	}
	return out
}

// withValidatedWeights calls use while the parameters hold their averages, if there are any.
func (j *validator) withValidatedWeights(use func() error) error {
	if j.config.Average == 0 {
		return use()
	}
	trained := newShadows("", j.averages.originals)
	if err := j.team.Agree(ranks.Evaluating, trained.capture()); err != nil {
		return err
	}
	err := j.team.Agree(ranks.Evaluating, j.UseAverage())
	if err == nil {
		err = use()
	}
	return errors.Join(err, trained.restore())
}

// score returns the scores of the parameters as they are, alike on all ranks. It leaves any
// nn.Memory as training had it.
func (j *validator) score(ctx context.Context) (map[string]float64, error) {
	carried := j.carried()
	memories := newShadows("", carried)
	if err := j.team.Agree(ranks.Evaluating, memories.capture()); err != nil {
		return nil, err
	}
	scores, err := j.measure(ctx, carried)
	if err := j.team.Agree(ranks.Evaluating, errors.Join(err, memories.restore())); err != nil {
		return nil, err
	}
	own, _ := json.Marshal(converted[score](scores)) // text cannot fail
	text, err := j.team.Text(string(own), 0)
	if err != nil {
		return nil, err
	}
	var shared map[string]score
	if err := json.Unmarshal([]byte(text), &shared); err != nil {
		return nil, err
	}
	if _, found := shared[j.by()]; !found {
		return nil, fmt.Errorf("there is no score %q; set Validation.By to one of %q", j.by(), slices.Sorted(maps.Keys(shared)))
	}
	return converted[float64](shared), nil
}

func (j *validator) measure(ctx context.Context, memories []*graph.Parameter) (map[string]float64, error) {
	if err := j.team.Agree(ranks.Evaluating, zero(memories...)); err != nil {
		return nil, err
	}
	scores := map[string]float64{}
	if j.Batches != nil {
		means, err := j.evaluate(ctx)
		if err != nil {
			return nil, err
		}
		for i, name := range j.names[:min(len(j.names), len(means))] {
			scores[name] = means[i]
		}
	}
	if j.Measure == nil {
		return scores, nil
	}
	// There is no telling how scores of the ranks' shares would combine.
	var own map[string]float64
	var err error
	ranks.Apart(func() { own, err = j.Measure(ctx) })
	maps.Copy(scores, own)
	return scores, err
}

func (j *validator) evaluate(ctx context.Context) (means []float64, err error) {
	if j.evaluator == nil {
		j.evaluator, err = NewEvaluator(j.device, j.named, j.config.Config)
	}
	if err == nil { // each validation draws the same numbers, so that a resumed one does
		err = j.evaluator.function.Random().Set(scalar(j.config.Seed))
	}
	if err := j.team.Agree(ranks.Evaluating, err); err != nil {
		return nil, err
	}
	return j.evaluator.Run(ctx, j.Batches)
}

// named is the trainer's model. It notes the names of the outputs.
func (j *validator) named(g *gorgonia.ExprGraph, batch []*gorgonia.Node) []*gorgonia.Node {
	outputs := j.model(g, batch)
	names, err := outputNames(outputs)
	if err != nil {
		graph.Fail(g, err)
	}
	j.names = names
	return outputs
}

// tell gives a validation to the progress, the monitors and the caller.
func (j *validator) tell(epoch Epoch) error {
	values := map[string]float64{}
	for name, x := range epoch.Scores {
		values["val_"+name] = x
	}
	line := fmt.Sprintf("step %d%s", epoch.Step, listed(values))
	if j.Every == 0 {
		line = fmt.Sprintf("epoch %d  %s", epoch.Number, line)
	}
	j.progress.say("%s", line)
	if err := j.record(values); err != nil || j.After == nil {
		return err
	}
	epoch.Scores = maps.Clone(epoch.Scores)
	return j.After(epoch)
}
