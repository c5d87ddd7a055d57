package engine

import (
	"errors"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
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
	claim     variables.Claim
	revisions uint64 // of all variables, before it was traced
	prologue  prologue
}

// compile fails through [ir.Failf], after which free undoes what it did.
func (p *Program) compile(g ir.Graph) {
	e := p.engine
	p.outputs, p.inputs = len(g.Outputs), map[int]ir.Type{}
	for _, n := range ir.Sorted(g.Roots()...) {
		if op, ok := n.Op.(ir.Input); ok {
			p.inputs[op.Index] = op.Type
		}
	}
	g = e.seeded(p.guarded(g))

	options := pass.Options{Supports: e.device.Supports, Updated: map[ir.Storage]bool{}}
	options.Half = map[device.Precision]ir.DType{device.F16: ir.Float16, device.BF16: ir.BFloat16}[e.config.Precision]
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
	for _, n := range ir.Sorted(g.Roots()...) {
		if v := variables.Of(n); v != nil && v.IsBorrowed() {
			options.Updated[v] = true
		}
	}
	g = p.prologue.hoist(e, g.WithRoots(pass.Optimize(g.Roots(), options)), options.Updated)

	var err error
	if p.executable, err = e.build(g); err != nil {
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

// guarded adds the checks of g's indices.
//
// A program that updates variables is not waited for, so its first fault is kept
// on the device and blocks all updates until the host has seen it.
func (p *Program) guarded(g ir.Graph) ir.Graph {
	roots, checks, fault := pass.Bounds(pass.StopEarly(g.Roots()), p.engine.faults.register)
	g, p.checks = g.WithRoots(roots), checks
	if fault == nil {
		return g
	}
	if p.sticky = len(g.Updates) > 0; !p.sticky {
		g.Outputs = append(g.Outputs, fault)
		return g
	}
	isZero := func(v *ir.Value) *ir.Value { return ir.Equal.Of(v, v.Like(0)) }
	earlier := p.engine.faults.first.Value()
	fault = ir.Select.Of(isZero(earlier), fault, earlier)
	for i, u := range g.Updates {
		exact := ir.Apply(ir.Identity{Exact: true}, u.Value)[0]
		g.Updates[i].Value = ir.Select.Of(isZero(fault), exact, ir.Read(u.Variable))
	}
	g.Updates = append(g.Updates, ir.Update{Variable: p.engine.faults.first, Value: fault})
	return g
}

func (p *Program) free() error {
	var err error
	if p.executable != nil {
		p.engine.lanes.unlink(p.executable)
		err = p.executable.free()
	}
	return errors.Join(err, p.prologue.free(p.engine))
}
