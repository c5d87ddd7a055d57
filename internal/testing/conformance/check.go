package conformance

import (
	"bytes"
	"errors"
	"fmt"
	"hash/fnv"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/kernelbench"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/testing/reference"
)

const inexact = driver.TF32 | driver.DownConverts | driver.BF16

// Check runs every candidate of each case in a subtest. One linked program must
// give the reference's results on two sets of data, leave its operands and the
// memory around it alone, and repeat itself to the bit unless its notes say
// otherwise.
func (s *Suite) Check(t *testing.T, cases ...Case) {
	t.Helper()
	for _, c := range cases {
		switch {
		case s.supports(c.Task):
			t.Run(c.Name, func(t *testing.T) { s.checkCase(t, c) })
		case isContested(c.Task):
			t.Run(c.Name, func(t *testing.T) { t.Skip("the device leaves it to the composed form") })
		case s.Compiled != nil:
			t.Run(c.Name, func(t *testing.T) { s.checkCompiled(t, c) })
		case !c.Task[0].HasHalves():
			t.Errorf("%v: the device does not support it", c)
		}
	}
}

func (s *Suite) checkCase(t *testing.T, c Case) {
	candidates, err := s.Device.Candidates(c.Task)
	if err == nil {
		err = checkListing(candidates, isContested(c.Task))
	}
	if err != nil {
		t.Fatalf("%v: %v", c, err)
	}
	rounds := sync.OnceValues(func() ([]round, error) { return c.rounds(s.Seed) })
	exact, declined := 0, 0 // of the candidates that the strictest policy allows
	for _, candidate := range candidates {
		if candidate.Notes == 0 {
			exact++
		}
		if s.Only != nil && !s.Only(candidate.Name) {
			continue
		}
		t.Run(candidate.Name, func(t *testing.T) {
			data, err := rounds()
			if err == nil {
				err = s.checkCandidate(c, candidate, data)
			}
			if errors.Is(err, driver.ErrDeclined) {
				if candidate.Notes == 0 {
					declined++
				}
				t.Skip(err)
			}
			s.count(candidate.Name)
			if err != nil {
				t.Errorf("%v\n%v", c, err)
			}
		})
	}
	if declined == exact && !isContested(c.Task) {
		t.Errorf("%v: no exact and repeatable candidate runs it", c)
	}
}

func checkListing(candidates []driver.Candidate, contested bool) error {
	names, trusted := map[string]bool{}, 0
	for _, c := range candidates {
		if c.Name == "" || names[c.Name] || strings.Contains(c.Name, " ") {
			return fmt.Errorf("the name %q is empty, repeated or has a space", c.Name)
		}
		names[c.Name] = true
		if c.Trusted && c.Notes&inexact == 0 {
			trusted++
		}
	}
	if len(candidates) > 1 && trusted != 1 && !contested {
		return fmt.Errorf("%d of %d candidates are trusted and exact, want 1", trusted, len(candidates))
	}
	return nil
}

// round is one set of operands with the reference's results.
type round struct{ in, want []ir.Array }

func (c Case) rounds(seed uint64) ([]round, error) {
	name := fnv.New64a()
	name.Write([]byte(c.Name))
	rng := rand.New(rand.NewPCG(seed, name.Sum64()))
	rounds := make([]round, 2)
	for i := range rounds {
		in := kernelbench.Data(rng, c.Task)
		if c.Edit != nil {
			c.Edit(rng, in)
		}
		rounds[i].in = in
		for _, call := range c.Task {
			operands := slices.Clone(in[:len(call.In)])
			for k, t := range call.In {
				operands[k].Type = t // the reference does not read what a forward call hands over
			}
			out, err := reference.Eval(call.Op, operands...)
			if err != nil {
				return nil, err
			}
			rounds[i].want = append(rounds[i].want, out...)
		}
	}
	return rounds, nil
}

// attempt is one candidate of a case, linked.
type attempt struct {
	Case
	device  driver.Device
	notes   driver.Notes
	rig     *kernelbench.Rig
	program *kernelbench.Program
}

// link builds and links a candidate, and calls f before it frees them.
func link(device driver.Device, c Case, candidate driver.Candidate, f func(attempt) error) error {
	plan, err := candidate.Build()
	if err != nil {
		return err
	}
	defer plan.Close()
	a := attempt{Case: c, device: device, notes: candidate.Notes}
	if a.rig, err = kernelbench.NewRig(device, c.Task, c.InPlace); err != nil {
		return err
	}
	defer a.rig.Close()
	if err := a.rig.Poison(); err != nil {
		return err
	}
	if a.program, err = a.rig.Link(plan); err != nil {
		return err
	}
	defer a.program.Close()
	return f(a)
}

func (s *Suite) checkCandidate(c Case, candidate driver.Candidate, rounds []round) error {
	return link(s.Device, c, candidate, func(a attempt) error {
		if err := a.checkUntouched(); err != nil {
			return err
		}
		if _, err := a.check(rounds[0], false); err != nil {
			return err
		}
		results, err := a.check(rounds[1], true)
		if err == nil && a.notes&driver.Nondeterministic == 0 && a.Accuracy != Unspecified {
			err = a.checkRepeats(rounds[1], results)
		}
		if err != nil {
			// The cause is not wrapped: by now a refusal is a failure too.
			return errors.New("after a good first run, with new data: " + err.Error())
		}
		return nil
	})
}

func (a attempt) checkUntouched() error {
	results, err := a.rig.Results()
	for i, r := range results {
		if bytes.Count(r.Data, []byte{0xff}) != len(r.Data) {
			return fmt.Errorf("linking wrote to result %d", i)
		}
	}
	return err
}

// run runs the program once, on poisoned memory.
func (a attempt) run(in []ir.Array, warm bool) ([]ir.Array, error) {
	if err := errors.Join(a.rig.Poison(), a.program.PoisonScratch(), a.rig.Load(in)); err != nil {
		return nil, err
	}
	before := a.device.Stats()
	if err := a.program.Run(); err != nil {
		return nil, err
	}
	if after := a.device.Stats(); warm && (after.Allocations != before.Allocations || after.Syncs != before.Syncs) {
		return nil, fmt.Errorf("a run made %d allocations and %d waits", after.Allocations-before.Allocations, after.Syncs-before.Syncs)
	}
	return a.rig.Results()
}

func (a attempt) check(r round, warm bool) ([]ir.Array, error) {
	got, err := a.run(r.in, warm)
	if err != nil {
		return nil, err
	}
	errs := []error{a.program.CheckGuards(), a.checkOperands(r.in)}
	for i, want := range r.want {
		if a.Accuracy == Unspecified {
			break
		}
		if err := a.tolerance(want.DType, a.notes).Compare(got[i], want); err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", a.resultName(i), err))
		}
	}
	return got, errors.Join(errs...)
}

func (a attempt) checkOperands(in []ir.Array) error {
	found, err := a.rig.Operands()
	overwritten := slices.Collect(maps.Values(a.InPlace))
	for i, f := range found {
		if !bytes.Equal(f.Data, in[i].Data) && !slices.Contains(overwritten, i) {
			return fmt.Errorf("it changed operand %d", i)
		}
	}
	return err
}

func (a attempt) checkRepeats(r round, first []ir.Array) error {
	again, err := a.run(r.in, true)
	for i, result := range again {
		if err := (kernelbench.Tolerance{}).Compare(result, first[i]); err != nil {
			return fmt.Errorf("%s differs between two runs: %w", a.resultName(i), err)
		}
	}
	return err
}

func (c Case) resultName(i int) string {
	gradient, weights := i-len(c.Task[0].Out), ir.Weight(0).Operand(0)
	_, recurrent := c.Task[0].Op.(ir.RNN)
	switch {
	case gradient < 0:
		return fmt.Sprintf("result %d", i)
	case gradient < weights || !recurrent:
		return fmt.Sprintf("the gradient of operand %d", gradient)
	default:
		perPass := int(ir.WeightsPerPass)
		return fmt.Sprintf("the gradient of pass %d's %v", (gradient-weights)/perPass, ir.Weight((gradient-weights)%perPass))
	}
}
