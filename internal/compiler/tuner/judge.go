package tuner

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
)

// judge holds a task's made-up data, and checks candidates against the first
// that ran on it.
type judge struct {
	*kernelbench.Rig
	kinked   bool
	coarsest ir.DType // a 16-bit type that any result may have passed through, or 0
	data     []ir.Array
	operands []ir.Array // samples, as they were loaded
	want     []ir.Array // samples of the first candidate's results
	notes    driver.Notes
}

func newJudge(device driver.Device, task driver.Task) (*judge, error) {
	rig, err := kernelbench.NewRig(device, task, nil)
	if err != nil {
		return nil, err
	}
	j := &judge{Rig: rig, kinked: kernelbench.Kinked(task)}
	if _, contested := task[0].Op.(ir.Contested); contested {
		for _, t := range slices.Concat(task[0].In, task[0].Out) {
			if t.DType.IsHalf() {
				j.coarsest = t.DType
			}
		}
	}
	rig.Sampled = true
	// A fixed seed gives every process the same verdicts.
	err = ir.Try(func() { j.data = kernelbench.Data(rand.New(rand.NewPCG(1, 1)), task) })
	if err == nil {
		err = rig.Load(j.data)
	}
	if err == nil {
		j.operands, err = rig.Operands()
	}
	if err != nil {
		rig.Close()
		return nil, err
	}
	return j, nil
}

// try runs a program for the first time and returns how long that took. An
// error that wraps kernelbench.ErrWrong blames the candidate.
func (j *judge) try(program *kernelbench.Program, notes driver.Notes) (time.Duration, error) {
	if err := j.Poison(); err != nil {
		return 0, err
	}
	elapsed, err := program.Time(1)
	if err == nil {
		err = program.CheckGuards()
	}
	if err == nil {
		err = j.checkOperands()
	}
	if err == nil {
		err = j.checkResults(notes)
	}
	if errors.Is(err, kernelbench.ErrWrong) { // undo the damage, lest the next be blamed
		if err := j.Load(j.data); err != nil {
			return 0, err
		}
	}
	return elapsed, err
}

func (j *judge) checkOperands() error {
	found, err := j.Operands()
	for i, a := range found {
		if (kernelbench.Tolerance{}).Compare(a, j.operands[i]) != nil {
			return fmt.Errorf("%w: it changed operand %d", kernelbench.ErrWrong, i)
		}
	}
	return err
}

func (j *judge) checkResults(notes driver.Notes) error {
	got, err := j.Results()
	if err != nil || j.want == nil {
		j.want, j.notes = got, notes
		return err
	}
	for i, want := range j.want {
		if err := j.tolerance(want.DType, notes|j.notes).Compare(got[i], want); err != nil {
			return fmt.Errorf("result %d is %w", i, err)
		}
	}
	return nil
}

// tolerance is wider than the devices' tests allow: both sides round, and sums
// may have a million terms.
func (j *judge) tolerance(d ir.DType, notes driver.Notes) kernelbench.Tolerance {
	if j.coarsest != 0 && d.IsFloat() {
		d = j.coarsest
	}
	t := kernelbench.ToleranceOf(d, notes)
	switch {
	case j.kinked:
		t.Relative, t.Overall = 0.1, true
	case t.Coarse():
		t.Relative *= 4
	default:
		t.Relative *= 25
	}
	return t
}
