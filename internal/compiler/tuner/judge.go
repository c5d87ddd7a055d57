package tuner

import (
	"errors"
	"fmt"
	"math"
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
	task     driver.Task
	kinked   bool
	coarsest ir.DType // a 16-bit type that any result may have passed through, or 0
	data     []ir.Array
	operands []ir.Array // samples, as they were loaded
	first    driver.Candidate
	want     []ir.Array // samples of the first candidate's results
	nudged   []ir.Array // the same on slightly larger data, once another has disagreed
}

// seeded returns the generator of all made-up data, so that every process has the same verdicts.
func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 1)) }

// isUsers reports whether a task's arithmetic is the user's, so that no data is known to suit it.
func isUsers(task driver.Task) bool {
	_, contested := task[0].Op.(ir.Contested)
	return contested
}

func newJudge(device driver.Device, task driver.Task) (*judge, error) {
	rig, err := kernelbench.NewRig(device, task, nil)
	if err != nil {
		return nil, err
	}
	j := &judge{Rig: rig, task: task, kinked: kernelbench.Kinked(task)}
	if isUsers(task) {
		for _, t := range slices.Concat(task[0].In, task[0].Out) {
			if t.DType.IsHalf() {
				j.coarsest = t.DType
			}
		}
	}
	rig.Sampled = true
	err = ir.Try(func() { j.data = kernelbench.Periods(seeded(), task, 1) })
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
func (j *judge) try(program *kernelbench.Program, of driver.Candidate) (time.Duration, error) {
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
		err = j.checkResults(of)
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

// written returns the results, without those that the op may leave partly unwritten.
func (j *judge) written() ([]ir.Array, error) {
	results, err := j.Results()
	if op, ok := j.task[0].Op.(ir.Stopper); ok && err == nil {
		results = results[:op.Finished(len(results))]
	}
	return results, err
}

func (j *judge) checkResults(of driver.Candidate) error {
	got, err := j.written()
	if err != nil || j.want == nil {
		j.want, j.first = got, of
		return err
	}
	tolerance := func(a ir.Array) kernelbench.Tolerance { return j.tolerance(a.DType, of.Notes|j.first.Notes) }
	for i, want := range j.want {
		disagreement := tolerance(want).Compare(got[i], want)
		if disagreement == nil {
			continue
		}
		if j.nudged == nil && isUsers(j.task) {
			if err := j.nudge(); err != nil {
				return err
			}
		}
		if j.agreesWhereSteady(got, tolerance) {
			return nil
		}
		return fmt.Errorf("result %d is %w", i, disagreement)
	}
	return nil
}

// nudge runs the first candidate again, on data that is off by several rounding errors.
func (j *judge) nudge() error {
	const margin = 8 // how many times a steady result may magnify an error
	plan, err := j.first.Build()
	if err != nil {
		return err
	}
	defer plan.Close()
	program, err := j.Link(plan)
	if err != nil {
		return err
	}
	defer program.Close()
	factor := 1 + j.tolerance(j.want[0].DType, j.first.Notes).Relative/margin
	err = j.Load(kernelbench.Periods(seeded(), j.task, factor))
	if err == nil {
		_, err = program.Time(1)
	}
	if err == nil {
		j.nudged, err = j.written()
	}
	return errors.Join(err, j.Load(j.data))
}

// agreesWhereSteady compares only those pieces of the results that a nudge leaves in place,
// and wants at least one. On made-up data a user's recurrence may overflow or turn chaotic,
// and then two right kernels part after some steps.
func (j *judge) agreesWhereSteady(got []ir.Array, toleranceOf func(ir.Array) kernelbench.Tolerance) bool {
	const length = 512 // enough that chaos does not agree by chance
	steady := 0
	for i, nudged := range j.nudged {
		tolerance := toleranceOf(nudged)
		for start := 0; start < nudged.Shape.Size(); start += length {
			want := piece(j.want[i], start, length)
			if !isFinite(want) || tolerance.Compare(piece(nudged, start, length), want) != nil {
				continue
			}
			if tolerance.Compare(piece(got[i], start, length), want) != nil {
				return false
			}
			steady++
		}
	}
	return steady > 0
}

// piece returns up to length elements of an array as a vector.
func piece(a ir.Array, start, length int) ir.Array {
	length, size := min(length, a.Shape.Size()-start), a.DType.Size()
	return ir.Array{Type: ir.TypeOf(a.DType, length), Data: a.Data[start*size:][:length*size]}
}

func isFinite(a ir.Array) bool {
	return !a.DType.IsFloat() || !slices.ContainsFunc(a.Floats(), func(v float64) bool { return math.IsNaN(v) || math.IsInf(v, 0) })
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
