package graph

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"

	"gorgonia.org/gorgonia"

	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/stockops"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// Machine runs a Gorgonia graph in place of the tape machine. It takes its inputs
// from the nodes at each run, and leaves results and gradients in them, where
// Gorgonia's solvers find them. Like its graph, it is for one goroutine at a time.
//
// A run gives a value to each node that nothing else uses, to costs, and to nodes
// that are named, watched or given to [gorgonia.Read]. Of the others only the last
// 32 get one, up to 1 MiB in all, unless [gorgonia.TraceExec] asks for more.
type Machine struct {
	script *nodes.Script
	engine *engine.Engine
	ports  map[string]*stockops.Ports // by the keys of the programs
	err    error                      // why the machine cannot run
}

var _ gorgonia.VM = (*Machine)(nil)

// NewMachine replaces [gorgonia.NewTapeMachine], and takes the same options. The
// machine uses a GPU if there is one, and its random numbers differ from any other
// machine's. Whatever is wrong with the graph is returned by [Machine.RunAll].
func NewMachine(g *gorgonia.ExprGraph, options ...gorgonia.VMOpt) *Machine {
	dev, err := device.Open("auto")
	if err != nil {
		return &Machine{err: err}
	}
	m := NewMachineOn(dev, g, Config{Seed: rand.Uint64()}, options...)
	m.err = errors.Join(m.err, dev.Close()) // it stays open for as long as the machine
	return m
}

// NewMachineOn is [NewMachine] on a given device, with a precision, tuning and seed.
func NewMachineOn(dev *device.Device, g *gorgonia.ExprGraph, config Config, options ...gorgonia.VMOpt) *Machine {
	m := &Machine{ports: map[string]*stockops.Ports{}}
	if m.err = ir.Try(func() { m.script = nodes.NewScript(g, stockops.ReadOptions(options)) }); m.err != nil {
		return m
	}
	if m.engine, m.err = engine.New(dev, engine.Config(config)); m.err == nil {
		// Scripts rarely close a tape machine.
		runtime.AddCleanup(m, func(e *engine.Engine) { _ = e.Close() }, m.engine)
	}
	return m
}

// RunAll runs the graph. The first call compiles it.
func (m *Machine) RunAll() (err error) {
	if m.err != nil {
		return m.err
	}
	defer runtime.KeepAlive(m)
	failure := ir.Try(func() { err = m.run() })
	return errors.Join(failure, err)
}

func (m *Machine) run() error {
	key := m.script.Key()
	program, err := m.engine.Program(key, func() (g ir.Graph) {
		g, m.ports[string(key)] = m.script.Lift()
		return g
	})
	if err != nil {
		return err
	}
	defer program.Release()
	ports := m.ports[string(key)]
	inputs := make([]ir.Array, len(ports.Sources))
	for i, source := range ports.Sources {
		if inputs[i], err = source(); err != nil {
			return err
		}
	}
	outputs, err := program.Run(context.Background(), inputs)
	if err != nil {
		return err
	}
	if err := m.watch(outputs); err != nil {
		return err
	}
	for i, sink := range ports.Sinks {
		if err := sink(outputs[i]); err != nil {
			return err
		}
	}
	return nil
}

// watch looks for what [gorgonia.WithNaNWatch] and [gorgonia.WithInfWatch] forbid.
func (m *Machine) watch(outputs []ir.Array) error {
	if !m.script.WatchNaN && !m.script.WatchInf {
		return nil
	}
	for _, a := range outputs {
		for i := range a.Shape.Size() {
			if x := a.Float(i); m.script.WatchNaN && math.IsNaN(x) || m.script.WatchInf && math.IsInf(x, 0) {
				return fmt.Errorf("%v found in a result or gradient of type %v", x, a.Type)
			}
		}
	}
	return nil
}

// Reset does nothing: every [Machine.RunAll] starts from the top.
func (m *Machine) Reset() {}

// Let is [gorgonia.Let] for a node of the machine's graph.
func (m *Machine) Let(n *gorgonia.Node, value any) error {
	if m.err != nil {
		return m.err
	}
	if !m.script.Has(n) {
		return errors.New("the node is not in the machine's graph")
	}
	return gorgonia.Let(n, value)
}

// Set gives the input a the value that b has now.
func (m *Machine) Set(a, b *gorgonia.Node) error {
	if b == nil || b.Value() == nil {
		return errors.New("the node to set from has no value; name it, and run the machine first")
	}
	return m.Let(a, b.Value())
}

// Close frees the machine's device memory. The nodes keep their values.
func (m *Machine) Close() error {
	if m.err = ErrClosed; m.engine == nil {
		return nil
	}
	return m.engine.Close()
}
