package serve

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/engine"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// table holds the states of many streams on a device, in a variable for each state.
//
// A stream has two rows. A step reads one and writes the other, and they trade places only when
// its caller gets the result. A step that fails or is abandoned thus changes nothing.
type table struct {
	name    string
	streams int
	types   []ir.Type // of one stream's states
	columns []*variables.Variable

	// The rest is under tables.mu.
	unused int32   // the first slot that no stream has had
	free   []int32 // slots that streams have given back
}

// Rows that belong to no stream.
const (
	initialRow = 0 // holds the initial states
	noRow      = -1
)

// rowNumbers is the type of the input that says where a request's states are read and written.
// The latter counts from noRow, so that the zeros that fill up a batch write nothing.
var rowNumbers = ir.TypeOf(ir.Int32, 2)

func setRows(numbers []byte, read, written int32) {
	copy(ir.As[int32](numbers), []int32{read, written - noRow})
}

// rowsIn undoes [setRows] for a batch.
func rowsIn(numbers *ir.Value) (read, written *ir.Value) {
	return numbers.Slice(1, 0, 1), ir.Add.Of(numbers.Slice(1, 1, 1), ir.Int(ir.Int32, noRow))
}

// slot is a stream's place in a table.
type slot struct {
	table  *table
	number int32
}

// after returns the row that a step writes if it reads the given one.
func (s slot) after(row int32) int32 {
	first := 1 + 2*s.number
	if row == first {
		return first + 1
	}
	return first
}

// tables hands out slots. A step rewrites its whole table and a batch keeps to one, so the
// first is small, and each further one is larger.
type tables struct {
	engine  *engine.Engine
	initial []ir.Array

	mu  sync.Mutex
	all []*table
}

const (
	firstTableStreams = 256
	tableGrowth       = 4
	maxTableBytes     = 64 << 20
)

// first returns the first table, or nil if states lie in none.
func (all *tables) first() *table {
	if all == nil {
		return nil
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	if len(all.all) == 0 {
		all.add()
	}
	return all.all[0]
}

func (all *tables) add() {
	streams := firstTableStreams
	if count := len(all.all); count > 0 {
		streams = tableGrowth * all.all[count-1].streams
	}
	bytes := 1
	for _, a := range all.initial {
		bytes += 2 * a.Bytes()
	}
	t := &table{name: fmt.Sprintf("t%d;", len(all.all)), streams: min(streams, max(maxTableBytes/bytes, 1))}
	for _, a := range all.initial {
		t.types = append(t.types, a.Type)
		column := ir.TypeOf(a.DType, 1, 1+2*t.streams, a.Shape.Size())
		data := make([]byte, column.Bytes())
		copy(data, a.Data)
		t.columns = append(t.columns, variables.New(ir.Array{Type: column, Data: data}))
	}
	all.all = append(all.all, t)
}

func (all *tables) take() slot {
	all.mu.Lock()
	defer all.mu.Unlock()
	at := slices.IndexFunc(all.all, func(t *table) bool { return len(t.free) > 0 || int(t.unused) < t.streams })
	if at < 0 {
		at = len(all.all)
		all.add()
	}
	t := all.all[at]
	if last := len(t.free) - 1; last >= 0 {
		number := t.free[last]
		t.free = t.free[:last]
		return slot{t, number}
	}
	t.unused++
	return slot{t, t.unused - 1}
}

func (all *tables) give(s slot) {
	all.mu.Lock()
	defer all.mu.Unlock()
	s.table.free = append(s.table.free, s.number)
}

// read returns a state from each of some rows.
func (t *table) read(state int, rows *ir.Value) *ir.Value {
	count := rows.Shape.Size()
	picked := ir.Apply(ir.Gather{}, t.columns[state].Value(), rows.Reshape(1, count, 1))[0]
	return picked.Reshape(stack(count, t.types[state]).Shape...)
}

// write returns the update that puts a state in each of some rows.
func (t *table) write(state int, rows, values *ir.Value) ir.Update {
	column := t.columns[state]
	count, shape := rows.Shape.Size(), column.Type().Shape
	values = values.Reshape(1, count, shape[2])
	written := ir.Apply(ir.Scatter{N: shape[1]}, values, rows.Reshape(1, count, 1), column.Value())[0]
	return ir.Update{Variable: column, Value: written}
}

func rowInput(row int32) ir.Array { return ir.ArrayOf(ir.TypeOf(ir.Int32, 1), float64(row)) }

// load returns the states in a row.
func (all *tables) load(ctx context.Context, t *table, row int32) ([]ir.Array, error) {
	trace := func(types []ir.Type) (g ir.Graph) {
		row := ir.Placeholders(types)[0]
		for state, typ := range t.types {
			g.Outputs = append(g.Outputs, t.read(state, row).Reshape(typ.Shape...))
		}
		return g
	}
	return all.run(ctx, "load "+t.name, trace, []ir.Array{rowInput(row)})
}

// store puts states in a row.
func (all *tables) store(ctx context.Context, t *table, row int32, states []ir.Array) error {
	trace := func(types []ir.Type) (g ir.Graph) {
		in := ir.Placeholders(types)
		for state, value := range in[1:] {
			g.Updates = append(g.Updates, t.write(state, in[0], value))
		}
		return g
	}
	_, err := all.run(ctx, "store "+t.name, trace, append([]ir.Array{rowInput(row)}, states...))
	return err
}

func (all *tables) run(ctx context.Context, name string, trace engine.Tracer, inputs []ir.Array) ([]ir.Array, error) {
	call, err := all.engine.Bind(ctx, []byte(name), trace, engine.Exact, inputs)
	if err != nil {
		return nil, err
	}
	defer call.Close()
	return call.Run(ctx)
}
