package serve

import (
	"context"
	"encoding/binary"
	"slices"

	"github.com/volute-ml/volute/internal/compiler/tuner"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/batch"
	"github.com/volute-ml/volute/internal/ir/padding"
	"github.com/volute-ml/volute/internal/runtime/engine"
)

// group is the requests that can share a batch, and the programs that run them.
//
// A batch's inputs are those of one request's graph, each with a new first axis. If the states
// lie in a table, they are left out, and one more input holds the rows to read and to write.
type group struct {
	server *Server
	name   string
	table  *table // nil unless states lie in one

	single    engine.Source // the graph of one request
	inputs    []ir.Type     // of that; none for a state in the table
	outputs   []ir.Type
	limit     int // the most requests in a batch
	perOctave int // how finely a batch's size is rounded
	endless   bool

	queue
}

// maxBatchElements bounds the values that a batch computes, and so its memory and its time.
const maxBatchElements = 1 << 27

func newGroup(s *Server, key groupKey, form *engine.Form, single engine.Source) *group {
	g := &group{
		server:    s,
		name:      key.graph,
		table:     key.table,
		single:    single,
		inputs:    slices.Clone(form.Inputs),
		outputs:   ir.Types(single.Outputs),
		perOctave: 4,
	}
	if g.table != nil {
		g.name += g.table.name
		for _, state := range s.config.States {
			g.inputs[state.Input] = ir.Type{}
		}
	}
	if s.queued || form.Padded { // where programs are dear, or many
		g.perOctave = 2
	}
	g.limit = min(s.config.MaxBatch, g.inspect())
	return g
}

// inspect returns how many requests the graph allows in a batch.
func (g *group) inspect() int {
	elements := 1
	fromInput := map[*ir.Node]bool{}
	for _, n := range ir.Sorted(g.single.Outputs...) {
		_, isInput := n.Op.(ir.Input)
		fromInput[n] = isInput || slices.ContainsFunc(n.In, func(v *ir.Value) bool { return v != nil && fromInput[v.Node] })
		if fromInput[n] && !ir.IsMovement(n.Op) {
			elements += n.Out[0].Shape.Size()
		}
		if savesReserve(n) {
			return 1
		}
		// One request must not keep the others in its loop.
		if ir.MayNotEnd(n) {
			g.endless = true
			return 1
		}
	}
	return max(maxBatchElements/elements, 1)
}

// savesReserve reports whether a node, or one in its bodies, saves something for its gradient.
// That cannot be stacked.
func savesReserve(n *ir.Node) bool {
	op, nests := n.Op.(ir.Nested)
	if !nests {
		return n.HasReserve()
	}
	return slices.ContainsFunc(op.Bodies(), func(body *ir.Body) bool {
		return slices.ContainsFunc(ir.Sorted(body.Out...), savesReserve)
	})
}

// roundUp returns the rows of the program that runs so many requests.
func (g *group) roundUp(requests int) int {
	return min(padding.RoundUp(requests, g.perOctave), g.limit)
}

// tunedStep is the factor between the sizes of batch that a GPU tunes for. The tuner lends a
// choice to shapes within a factor of four.
const tunedStep = 16

// isTuned reports whether a size of batch is tuned for itself, or takes the kernels of a similar one.
func (g *group) isTuned(rows int) bool {
	if !g.server.queued || rows == g.limit {
		return true
	}
	for rows%tunedStep == 0 {
		rows /= tunedStep
	}
	return rows == 1
}

func (g *group) appendKey(key []byte, rows int) []byte {
	return binary.BigEndian.AppendUint32(append(append(key, 'b'), g.name...), uint32(rows))
}

// compiled returns the program for so many rows, or nil if there is none yet.
func (g *group) compiled(rows int) *engine.Program {
	var key [192]byte
	return g.server.engine.Lookup(g.appendKey(key[:0], rows))
}

func (g *group) compile(rows int) (*engine.Program, error) {
	if p := g.compiled(rows); p != nil {
		return p, nil
	}
	return g.server.engine.Compile(string(g.appendKey(nil, rows)), func() engine.Source { return g.stacked(rows) })
}

// sizes returns the rows of all the group's programs, first of those that are tuned.
func (g *group) sizes() []int {
	var tuned, others []int
	for rows := 0; rows < g.limit; {
		rows = g.roundUp(rows + 1)
		if g.isTuned(rows) {
			tuned = append(tuned, rows)
		} else {
			others = append(others, rows)
		}
	}
	return append(tuned, others...)
}

func (g *group) warm(ctx context.Context, rows int) error {
	done := make(chan error, 1)
	go func() {
		p, err := g.compile(rows)
		if err == nil {
			p.Release()
		}
		done <- err
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func stack(rows int, t ir.Type) ir.Type {
	return ir.TypeOf(t.DType, slices.Concat(ir.Shape{rows}, t.Shape)...)
}

// stacked returns the graph of a batch. It fails through [ir.Failf].
func (g *group) stacked(rows int) engine.Source {
	s := g.server
	numbers := ir.Apply(ir.Input{Index: len(g.inputs), Type: stack(rows, rowNumbers)})[0]
	read, written := rowsIn(numbers)
	source := g.single
	source.Graph = ir.Graph{}
	if !g.isTuned(rows) {
		source.Haste = tuner.Passing
	}

	sources := map[*ir.Value]*ir.Value{}
	counter := s.engine.Random()
	for _, n := range ir.Sorted(g.single.Outputs...) {
		input, isInput := n.Op.(ir.Input)
		switch {
		case isInput && g.inputs[input.Index].Present():
			sources[n.Out[0]] = ir.Apply(ir.Input{Index: input.Index, Type: stack(rows, input.Type)})[0]
		case isInput:
			sources[n.Out[0]] = g.table.read(s.stateAt(input.Index), read)
		case ir.StorageOf(n) == ir.Storage(counter): // each request draws numbers of its own
			turns := ir.Apply(ir.Iota{DType: ir.Int64, N: rows})[0].Cast(ir.Uint64)
			sources[n.Out[0]] = ir.Add.Of(n.Out[0], turns)
			source.Updates = []ir.Update{{Variable: counter, Value: ir.Add.Of(n.Out[0], ir.Int(ir.Uint64, int64(rows)))}}
		}
	}

	for i, output := range vectorize(g.single.Outputs, sources, rows) {
		if state := s.stateFrom(i); state >= 0 && g.table != nil {
			source.Updates = append(source.Updates, g.table.write(state, written, output))
		} else {
			source.Outputs = append(source.Outputs, output)
		}
	}
	// Each request has its own fault, which is for the server to look at.
	source.Results = len(source.Outputs)
	return source
}

// vectorize returns the outputs for each row of the sources.
func vectorize(outputs []*ir.Value, sources map[*ir.Value]*ir.Value, rows int) []*ir.Value {
	if rows > 1 {
		return batch.Steps{Count: rows, Stacked: sources, Shared: map[*ir.Value]*ir.Value{}}.Vectorize(outputs)
	}
	var old, only []*ir.Value
	for v, stacked := range sources {
		old = append(old, v)
		only = append(only, stacked.Reshape(v.Shape...))
	}
	outputs = ir.Substitute(outputs, old, only)
	for i, v := range outputs {
		outputs[i] = v.Reshape(stack(1, v.Type).Shape...)
	}
	return outputs
}
