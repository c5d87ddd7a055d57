package flow

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/volute-ml/volute/internal/compose"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/fold"
	"github.com/volute-ml/volute/onnx/internal/operator"
)

// Program is a compiled stage. Many goroutines may run it at once.
type Program interface {
	// Run returns arrays that the caller owns.
	Run(in []ir.Array) ([]ir.Array, error)
	Close()
}

// Compiler makes a program of a body whose placeholders are numbered in order.
type Compiler func(body *ir.Body) (Program, error)

// compute evaluates a value that depends on no input.
func (compile Compiler) compute(v *ir.Value) (ir.Array, error) {
	program, err := compile(&ir.Body{Out: []*ir.Value{v}})
	if err != nil {
		return ir.Array{}, err
	}
	defer program.Close()
	out, err := program.Run(nil)
	if err != nil {
		return ir.Array{}, err
	}
	return out[0], nil
}

// Runner runs a model, compiling its stages as they are met. It is safe for
// concurrent use, but not for use during Close.
type Runner struct {
	model   *Model
	compile Compiler
	stages  *cache
}

// NewRunner returns a runner that keeps so many stages compiled.
func NewRunner(m *Model, compile Compiler, stages int) *Runner {
	return &Runner{m, compile, newCache(stages)}
}

// Close frees the programs.
func (r *Runner) Close() { r.stages.clear() }

// Run returns the model's outputs, which the caller owns. It looks at ctx
// before each stage.
func (r *Runner) Run(ctx context.Context, in []ir.Array) (out []ir.Array, err error) {
	f := make(frame, len(in))
	for i, s := range r.model.main.inputs {
		f[i] = binding{s, datum{arrays: in[i : i+1]}}
	}
	err = ir.Try(func() {
		results, last := r.runGraph(ctx, r.model.main, f)
		out = make([]ir.Array, len(results))
		for i, b := range results {
			if out[i] = b.tensor(); last.results[i].origins[0].computed < 0 {
				out[i] = cloned(out[i])
			}
		}
	})
	return out, err
}

// runGraph returns g's outputs, and the stage that yielded them.
func (r *Runner) runGraph(ctx context.Context, g *graph, f frame) (frame, *stage) {
	for position := 0; ; {
		if err := ctx.Err(); err != nil {
			panic(err)
		}
		var s *stage
		if f, s = r.runStage(g, position, f); s.stop == len(g.nodes) {
			return f, s
		}
		if position = s.stop; s.onHost {
			f = append(f, r.runNode(ctx, g.nodes[position], f)...)
			position++
			f = slices.DeleteFunc(f, func(b binding) bool { return !g.liveAt(b.slot, position) })
		}
	}
}

func (r *Runner) runStage(g *graph, position int, f frame) (frame, *stage) {
	key := binary.AppendUvarint(binary.AppendUvarint(make([]byte, 0, 128), uint64(g.id)), uint64(position))
	e := r.stages.acquire(string(f.appendKey(key)))
	defer e.release()
	s := must(r.stages.fill(e, func() *stage {
		s, body := plan(newTracer(r.model, r.compile.compute), g, position, f)
		switch {
		case len(body.Out) == 0:
		case s.stop < len(g.nodes) && suitsHost(body):
			s.program = hostProgram{body}
		default:
			s.program = must(r.compile(body))
		}
		return s
	}))
	return s.run(f), s
}

// runNode runs a node from the host, and returns its outputs.
func (r *Runner) runNode(ctx context.Context, n *node, f frame) frame {
	defer n.blame()
	in := make([]datum, len(n.in))
	for i, s := range n.in {
		if in[i] = tensorOf(ir.Array{}); s != absent {
			in[i] = f.find(s)
		}
	}
	var out []datum
	if n.Control != nil {
		out = control[datum](interpreter{r, ctx, f}, n, in)
	} else {
		for _, a := range n.Host(tensors(in)) {
			out = append(out, tensorOf(a))
		}
	}
	made := make(frame, len(n.out))
	for i, s := range n.out {
		made[i] = binding{s, out[i]}
	}
	return made
}

func tensors(data []datum) []ir.Array {
	arrays := make([]ir.Array, len(data))
	for i, d := range data {
		arrays[i] = d.tensor()
	}
	return arrays
}

// interpreter is the [machine] that runs one node's subgraphs from the host.
type interpreter struct {
	runner *Runner
	ctx    context.Context
	outer  frame
}

func (m interpreter) call(body *graph, in []datum) []datum {
	f := slices.DeleteFunc(slices.Clone(m.outer), func(b binding) bool { return !body.uses(b.slot) })
	for i, s := range body.inputs {
		f = append(f, binding{s, datum{arrays: in[i].arrays, sequence: in[i].sequence}})
	}
	results, _ := m.runner.runGraph(m.ctx, body, f)
	out := make([]datum, len(results))
	for i, b := range results {
		out[i] = b.datum
	}
	return out
}

func (interpreter) constant(a ir.Array) datum { return tensorOf(a) }
func (interpreter) elements(d datum) ir.Array { return d.tensor() }

func (interpreter) typeOf(d datum) ir.Type {
	if d.sequence {
		return ir.TypeOf(ir.Opaque)
	}
	return d.arrays[0].Type
}

func (interpreter) row(d datum, axis, i int) datum {
	row := operator.TakeRows(d.tensor(), axis, i)
	row.Shape = slices.Delete(row.Shape, axis, axis+1)
	return tensorOf(row)
}

func (interpreter) stack(axis int, parts []datum) datum {
	rows := tensors(parts)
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
