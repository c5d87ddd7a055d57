package engine

import (
	"errors"
	"sync/atomic"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/attention"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// Program is a graph compiled for one signature. It is safe for concurrent use.
type Program struct {
	engine *Engine
	key    string

	*executable
	inputs    map[int]ir.Type
	outputs   int // those of the graph; a fault may follow them
	checks    []pass.InputCheck
	sticky    bool // whether faults go to the engine's variable
	mayNotEnd bool
	assigns   bool         // to more than the counter of random numbers
	took      atomic.Int64 // by the last run that was waited for, or 0
	claim     variables.Claim
	revisions uint64 // of all variables, before it was traced
	prologue  prologue
}

// Source is a graph that is ready to compile: its indices are checked, and its random
// numbers follow from the engine's counter.
type Source struct {
	ir.Graph
	// Results is the number of the model's outputs. A fault may follow them.
	Results int
	Haste   tuner.Haste

	checks    []pass.InputCheck
	sticky    bool   // whether faults go to the engine's variable
	revisions uint64 // of all variables, before it was traced
}

// source prepares what trace returns. It fails through [ir.Failf].
func (e *Engine) source(trace func() ir.Graph) Source {
	s := Source{revisions: variables.Revisions()}
	s.Graph = trace()
	s.Graph = s.WithRoots(attention.Recognize(s.Roots(), e.Supports))
	s.Results = len(s.Outputs)
	s.guard(&e.faults)
	s.Graph = e.seeded(s.Graph)
	return s
}

// Supports reports whether the device has a kernel for op on in.
func (e *Engine) Supports(op ir.Kernel, in []*ir.Value) bool {
	return e.device.Supports(driver.Call{Op: op, In: ir.Types(in), Out: ir.Types(ir.Apply(op, in...))})
}

// compile fails through [ir.Failf], after which free undoes what it did.
func (p *Program) compile(source Source) {
	e := p.engine
	g := source.WithRoots(ir.InlineSubroutines(source.Roots()))
	p.outputs = source.Results
	p.checks = source.checks
	p.sticky = source.sticky
	p.assigns = e.assigns(source)
	p.revisions = source.revisions
	p.inputs = map[int]ir.Type{}
	nodes := ir.Sorted(g.Roots()...)
	for _, n := range nodes {
		if op, ok := n.Op.(ir.Input); ok {
			p.inputs[op.Index] = op.Type
		}
		p.mayNotEnd = p.mayNotEnd || ir.MayNotEnd(n)
	}

	options := pass.Options{Supports: e.device.Supports, OnCores: e.info.Cores > 0, Updated: map[ir.Storage]bool{}}
	options.Arranger, _ = e.device.(driver.Arranger)
	options.Half = map[device.Precision]ir.DType{device.F16: ir.Float16, device.BF16: ir.BFloat16}[e.config.Precision]
	if options.Half == ir.BFloat16 && e.info.RoundsFactors {
		options.Half = 0
	}
	var written []*variables.Variable
	for _, u := range g.Updates {
		variable, writable := u.Variable.(*variables.Variable)
		if options.Updated[u.Variable] || !writable || !u.Value.Equal(u.Variable.Type()) {
			ir.Failf("a variable of type %v is constant, updated twice, or updated with %v", u.Variable.Type(), u.Value.Type)
		}
		options.Updated[variable] = true
		written = append(written, variable)
	}
	// Borrowed memory changes unannounced, so nothing that comes of it may be kept.
	for _, n := range nodes {
		if v := variables.Of(n); v != nil && v.IsBorrowed() {
			options.Updated[v] = true
		}
	}
	g = p.prologue.hoist(e, g.WithRoots(pass.Optimize(g.Roots(), options)), options.Updated)

	var err error
	if p.executable, err = e.build(g, source.Haste); err != nil {
		panic(err)
	}
	p.claim = variables.NewClaim(append(p.prologue.sources(), p.variables()...), written)
}

// seeded ties g's random numbers to the engine's counter, and advances that.
func (e *Engine) seeded(g ir.Graph) ir.Graph {
	counter := e.random.Value()
	roots, used := pass.Seed(g.Roots(), counter)
	if g = g.WithRoots(roots); used {
		g.Updates = append(g.Updates, ir.Update{Variable: e.random, Value: ir.Add.Of(counter, counter.Like(1))})
	}
	return g
}

// guard adds the checks of the graph's indices.
//
// A program that updates variables is not waited for, so its first fault is kept
// on the device and blocks all updates until the host has seen it.
func (s *Source) guard(faults *faults) {
	roots, checks, fault := pass.Bounds(pass.StopEarly(s.Roots()), faults.register)
	s.Graph = s.WithRoots(roots)
	s.checks = checks
	if fault == nil {
		return
	}
	s.sticky = len(s.Updates) > 0
	if !s.sticky {
		s.Outputs = append(s.Outputs, fault)
		return
	}
	isZero := func(v *ir.Value) *ir.Value { return ir.Equal.Of(v, v.Like(0)) }
	earlier := faults.first.Value()
	fault = ir.Select.Of(isZero(earlier), fault, earlier)
	sound := isZero(fault)
	for i, u := range s.Updates {
		exact := ir.Apply(ir.Identity{Exact: true}, u.Value)[0]
		s.Updates[i].Value = ir.Select.Of(sound, exact, ir.Read(u.Variable))
	}
	s.Updates = append(s.Updates, ir.Update{Variable: faults.first, Value: fault})
}

func (p *Program) free() error {
	var err error
	if p.executable != nil {
		p.engine.lanes.unlink(p.executable)
		err = p.executable.free()
	}
	return errors.Join(err, p.prologue.free(p.engine))
}
