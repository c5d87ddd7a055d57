package flow

import (
	"context"
	"encoding/binary"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/compose"
	"github.com/volute-ml/volute/internal/ir/quantize"
	"github.com/volute-ml/volute/onnx/internal/fold"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// Executor runs the graph that trace returns for the types of in, and returns arrays that
// the caller owns. Equal names come with equal traces. It may trace other extents too, from
// any goroutine, and even after it has returned.
type Executor func(ctx context.Context, name []byte, trace func([]ir.Type) ir.Graph, in []ir.Array) ([]ir.Array, error)

// serial keeps the keys of runners, and of single computations, apart.
var serial atomic.Uint64

// Compute evaluates values that depend on no input.
func (execute Executor) Compute(ctx context.Context, values ...*ir.Value) ([]ir.Array, error) {
	trace := func([]ir.Type) ir.Graph { return ir.Graph{Outputs: values} }
	return execute(ctx, binary.AppendUvarint(nil, serial.Add(1)), trace, nil)
}

// Runner runs a model, tracing its stages as they are met. It is safe for
// concurrent use.
type Runner struct {
	id     uint64
	model  *Model
	stages *lru.Cache[string, *stage]

	mu    sync.Mutex
	spare int // stages kept besides keptStages
}

const (
	// keptStages bounds the traced stages of a runner. They hold no device memory, and
	// once they have run no graph.
	keptStages = 4096
	// A cache smaller than one run would never hit, so it grows by sparesPerStage
	// for each further stage that one run traces, up to maxSpare.
	sparesPerStage, maxSpare = 4, 4096
)

// Engine is what a runner's executors run on.
type Engine interface {
	// Reserve says how many programs to keep, besides one for each signature.
	Reserve(programs int)
	// Supports reports whether the device has a kernel for op on in.
	Supports(op ir.Kernel, in []*ir.Value) bool
}

// NewRunner returns a runner that has traced nothing yet.
func NewRunner(m *Model, e Engine) *Runner {
	own := *m
	own.engine = e
	return &Runner{id: serial.Add(1), model: &own, stages: must(lru.New[string, *stage](keptStages))}
}

// MultipliesBytes implements [operator.Env].
func (t *tracer) MultipliesBytes() bool {
	if t.model.engine == nil {
		return false
	}
	n := quantize.SampleProduct()
	return t.model.engine.Supports(n.Op.(ir.Kernel), n.In)
}

func (r *Runner) makeRoom(traced int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if spare := min(sparesPerStage*(traced-1), maxSpare); spare > r.spare {
		r.spare = spare
		r.stages.Resize(keptStages + spare)
		r.model.engine.Reserve(spare)
	}
}

// run is one call of [Runner.Run].
type run struct {
	*Runner
	ctx     context.Context
	execute Executor
	traced  int // stages
}

// Run returns the model's outputs, which the caller owns. It looks at ctx
// before each stage.
func (r *Runner) Run(ctx context.Context, execute Executor, in []ir.Array) (out []ir.Array, err error) {
	f := make(frame, len(in))
	for i, s := range r.model.main.inputs {
		f[i] = binding{s, tensorOf(in[i])}
	}
	err = ir.Try(func() {
		results, last := (&run{Runner: r, ctx: ctx, execute: execute}).graph(r.model.main, f)
		out = make([]ir.Array, len(results))
		for i, b := range results {
			if out[i] = b.tensor(); last.results[i].computed < 0 {
				out[i] = tensors.Clone(out[i])
			}
		}
	})
	runtime.KeepAlive(r) // an output may be copied from one of the model's constants
	return out, err
}

// graph returns g's outputs, and the stage that yielded them. It overwrites f.
func (r *run) graph(g *graph, f frame) (frame, *stage) {
	var spare frame
	for position := 0; ; {
		if r.ctx.Err() != nil {
			panic(context.Cause(r.ctx))
		}
		s := r.stage(g, position, f)
		f, spare = s.advance(f, spare, r.results(s, f)), f
		if s.stop == len(g.nodes) {
			return f, s
		}
		if position = s.stop; s.onHost {
			f = append(f, r.node(g.nodes[position], f)...)
			position++
			f = slices.DeleteFunc(f, func(b binding) bool { return !g.liveAt(b.slot, position) })
		}
	}
}

func (r *run) stage(g *graph, position int, f frame) *stage {
	key := make([]byte, 0, 128)
	for _, part := range [...]uint64{r.id, uint64(g.id), uint64(position)} {
		key = binary.AppendUvarint(key, part)
	}
	name := string(f.appendKey(key))
	s, ok := r.stages.Get(name)
	if !ok {
		s = plan(r.ctx, newTracer(r.ctx, r.model, r.execute), g, position, f)
		// What only passes through, such as other classes' detections, must not cost
		// a program for each of its sizes.
		seen := r.model.seenBy(g, position, s.stop, s.withoutArguments())
		s.name = seen.appendKey(binary.AppendUvarint(key, uint64(s.stop)))
		r.traced++
		r.makeRoom(r.traced)
		r.stages.Add(name, s)
	}
	return s
}

// results returns what a stage computes of a frame.
func (r *run) results(s *stage, f frame) []ir.Array {
	if s.computed == 0 {
		return nil
	}
	in := make([]ir.Array, len(s.arguments))
	for i, at := range s.arguments {
		in[i] = f[at].array
	}
	if s.tiny != nil {
		return s.evaluate(in)
	}
	defer s.fresh.Store(nil)
	runner, execute := r.Runner, r.execute
	trace := func(types []ir.Type) ir.Graph { return runner.trace(s, execute, types) }
	return must(execute(r.ctx, s.name, trace, in))
}

// node runs a node from the host, and returns its outputs.
func (r *run) node(n *node, f frame) frame {
	defer n.blame()
	in := make([]datum, len(n.in))
	for i, s := range n.in {
		if in[i] = tensorOf(ir.Array{}); s != absent {
			in[i] = f.find(s)
		}
	}
	var out []datum
	switch {
	case n.Control != nil:
		out = interpreter{r, f}.control(n, in)
	case n.Host != nil:
		for _, a := range n.Host(arraysOf(in)) {
			out = append(out, tensorOf(a))
		}
	default:
		out = picked(n, in)
	}
	made := make(frame, len(n.out))
	for i, s := range n.out {
		made[i] = binding{s, out[i]}
	}
	return made
}

// picked applies an operator that only takes tensors or sequences apart, or puts
// them together.
func picked(n *node, in []datum) []datum {
	values := make([]*ir.Value, len(in))
	for i, d := range in {
		if values[i] = d.sequence; d.array.Present() {
			values[i] = fold.Literal(d.array)
		}
	}
	var env literals
	var out []datum
	for _, v := range n.Apply(&env, values, len(n.out)) {
		if operator.IsSequence(v) {
			out = append(out, datum{sequence: v})
		} else {
			out = append(out, tensorOf(env.Need(v)))
		}
	}
	return out
}

// literals is the [operator.Env] in which every value is known.
type literals struct{ fold.Evaluator }

func (*literals) AnySize() bool          { return false }
func (*literals) MultipliesBytes() bool  { return false }
func (*literals) Loop() operator.Stepper { return nil }

func (*literals) Prepare(_ ir.Type, _ []*ir.Value, build func() []*ir.Value) []*ir.Value {
	return build()
}

func (l *literals) Peek(v *ir.Value) (ir.Array, bool) { return l.Eval(v, math.MaxInt) }

func (l *literals) Need(v *ir.Value) ir.Array {
	a, ok := l.Peek(v)
	if !ok {
		ir.Failf("cannot evaluate %v on the host", v.Node)
	}
	return a
}

func arraysOf(data []datum) []ir.Array {
	arrays := make([]ir.Array, len(data))
	for i, d := range data {
		arrays[i] = d.tensor()
	}
	return arrays
}

// interpreter is the [machine] that runs one node's subgraphs from the host.
type interpreter struct {
	run   *run
	outer frame
}

func (m interpreter) control(n *node, in []datum) []datum {
	if op, ok := n.Control.(operator.Loop); ok {
		if out := m.inStretches(n, op, in); out != nil {
			return out
		}
	}
	return control[datum](m, n, in)
}

// frame returns what a subgraph starts from.
func (m interpreter) frame(body *graph, in []datum) frame {
	f := slices.DeleteFunc(slices.Clone(m.outer), func(b binding) bool { return !body.uses(b.slot) })
	for i, s := range body.inputs {
		f = append(f, binding{s, datum{array: in[i].array, sequence: in[i].sequence}})
	}
	return f
}

func (m interpreter) Call(body *graph, in []datum) []datum {
	results, _ := m.run.graph(body, m.frame(body, in))
	out := make([]datum, len(results))
	for i, b := range results {
		out[i] = b.datum
	}
	return out
}

func (interpreter) Constant(a ir.Array) datum { return tensorOf(a) }
func (interpreter) Elements(d datum) ir.Array { return d.tensor() }
func (interpreter) TypeOf(d datum) ir.Type    { return d.typ() }

func (interpreter) Row(d datum, axis, i int) datum {
	row := operator.TakeRows(d.tensor(), axis, i)
	row.Shape = slices.Delete(row.Shape, axis, axis+1)
	return tensorOf(row)
}

func (interpreter) Stack(axis int, parts []datum) datum {
	rows := arraysOf(parts)
	first := rows[0].Type
	for _, row := range rows {
		if !row.Equal(first) {
			ir.Failf("iterations yield both %v and %v", first, row.Type)
		}
	}
	axis = compose.Axis(axis, first.Rank()+1)
	out := ir.NewArray(ir.TypeOf(first.DType, slices.Insert(slices.Clone(first.Shape), axis, len(rows))...))
	fold.Concat(out, rows, axis)
	return tensorOf(out)
}
