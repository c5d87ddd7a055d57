package engine

import (
	"fmt"
	"sync"

	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// faults turns what the device reports of an index out of range into an error.
type faults struct {
	first *variables.Variable // the first fault of a program that updates variables

	mu      sync.Mutex
	checks  []check
	numbers map[check]int
}

// check is what a fault's number stands for.
type check struct {
	pass.Check
	anyRange bool // whether it stands for all ranges at its site
}

// maxRanges bounds the checks whose ranges are kept for their messages, since a range may be
// another at every length.
const maxRanges = 4096

func (f *faults) init() {
	f.first = variables.Zeros(ir.TypeOf(ir.Int64))
	f.numbers = map[check]int{}
}

// Explain returns the error that a program's fault output stands for, or nil for zero.
func (e *Engine) Explain(fault int64) error { return e.faults.explain(fault) }

func (f *faults) register(exact pass.Check) (number int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	c := check{Check: exact}
	if f.numbers[c] == 0 && len(f.checks) >= maxRanges {
		c = check{Check: pass.Check{Bound: ir.Bound{What: exact.What}, Site: exact.Site}, anyRange: true}
	}
	if f.numbers[c] == 0 {
		f.checks = append(f.checks, c)
		f.numbers[c] = len(f.checks)
	}
	return f.numbers[c]
}

func (f *faults) explain(fault int64) error {
	if fault == 0 {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	number, value := pass.Fault(fault)
	c := f.checks[number-1]
	if c.anyRange {
		return fmt.Errorf("%s: %s %d is out of range", c.Site, c.What, value)
	}
	return c.Refusal(value)
}

// take returns the kept fault, if there is one, and lets updates go on.
func (f *faults) take() error {
	f.mu.Lock()
	possible := len(f.checks) > 0
	f.mu.Unlock()
	if !possible {
		return nil
	}
	fault := ir.NewArray(f.first.Type())
	if err := f.first.ReadInto(fault.Data); err != nil || fault.Int(0) == 0 {
		return err
	}
	if err := f.first.Store(ir.NewArray(fault.Type)); err != nil {
		return err
	}
	return f.explain(fault.Int(0))
}
