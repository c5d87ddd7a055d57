package rnn

import (
	"fmt"
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Bind binds the scan's call.
func (s *Scan) Bind(host Host, split Split, call driver.Call, mem Memory) (Kernel, error) {
	if s.dtype == ir.Float64 {
		return bindScan(s, newBinding[float64](host, split, call, mem))
	}
	return bindScan(s, newBinding[float32](host, split, call, mem))
}

// scanKernel takes each block of rows through all the steps.
type scanKernel[T gemm.Float] struct {
	binding[T]
	*layout
	blocks     []rowBlock[T]
	factors    map[matrixKey]*floatFactor[T]
	packs      []func()
	noEpilogue gemm.Epilogue[T]
	private    []byte
	workers    []*nest.Worker
	// A block of one share runs on one worker, and has that worker's cursor and private memory.
	// Otherwise each block has its own memory, and each of its shares a cursor.
	cursors []cursor
	moving  []int // the buffers whose addresses change from step to step
}

// rowBlock is some rows.
type rowBlock[T gemm.Float] struct {
	origin   []int
	programs []*program          // by share
	factors  [][]*floatFactor[T] // by product and head
}

// cursor is where a block's buffers are at step 0 of time, and at the present one.
type cursor struct {
	starts, addresses []unsafe.Pointer
	_                 [cacheLine]byte
	part              part
	_                 [cacheLine]byte
}

// matrixKey identifies a packed matrix of a scan's operand.
type matrixKey struct {
	tensor, offset int
	inputs         int
	transposed     bool
	columns        string
}

func bindScan[T gemm.Float](s *Scan, b binding[T]) (Kernel, error) {
	k := &scanKernel[T]{binding: b, layout: s.layOut(b.Split), factors: map[matrixKey]*floatFactor[T]{}}
	for _, origin := range k.origins() {
		k.blocks = append(k.blocks, rowBlock[T]{origin: origin, factors: k.factorsAt(origin)})
	}
	k.team = min(k.team, k.layout.Groups*k.layout.Shares)
	cursors, memories := k.team, k.team
	if k.layout.Shares > 1 {
		cursors, memories = len(k.blocks)*k.layout.Shares, len(k.blocks)
	}
	k.private = take[byte](k.work, memories*k.privateBytes)
	if k.isMeasuring() {
		return Kernel{Workspace: k.work.peak}, nil
	}

	compiler := nest.NewCompiler(k.vec, k.described())
	known := map[string][]*program{}
	for i, block := range k.blocks {
		kind := k.kindOf(block.origin)
		if known[kind] == nil {
			known[kind] = k.programs(compiler, block.origin)
		}
		k.blocks[i].programs = known[kind]
	}
	k.workers = k.newWorkers(compiler)
	for range cursors {
		k.cursors = append(k.cursors, cursor{starts: newAddresses(len(k.homes)), addresses: newAddresses(len(k.homes))})
	}
	for i, h := range k.homes {
		if h.step != 0 || h.flip != 0 {
			k.moving = append(k.moving, i)
		}
	}
	sweep := k.newSweep()
	return Kernel{Workspace: k.work.peak, Run: func() {
		for _, pack := range k.packs {
			pack()
		}
		sweep()
	}}, k.err
}

// factorsAt returns the matrices that a block's rows share.
func (k *scanKernel[T]) factorsAt(origin []int) (factors [][]*floatFactor[T]) {
	for _, p := range k.products {
		port := k.ports[p.Weights]
		columns := k.columnsOf(p)
		key := matrixKey{port.Tensor, port.Offset + dot(origin, port.Rows), p.Inputs, p.Transposed, fmt.Sprint(columns)}
		heads := make([]*floatFactor[T], p.Blocks)
		for head := range heads {
			if k.factors[key] == nil {
				k.factors[key] = k.newPacked(key.tensor, key, columns, k.matrixAt(key, p.Outputs))
				k.packs = append(k.packs, k.factors[key].Refresh)
			}
			heads[head] = k.factors[key]
			key.offset += p.Inputs * p.Outputs
		}
		factors = append(factors, heads)
	}
	return factors
}

// matrixAt returns the source of a factor. One in 16 bits is widened first.
func (k *scanKernel[T]) matrixAt(key matrixKey, outputs int) source[T] {
	size, stored := key.inputs*outputs, k.call.In[key.tensor].DType
	var s source[T]
	var data []T
	switch {
	case stored.IsHalf():
		data = take[T](k.work, size)
		widen := k.vec.Cast(ir.Float32, stored)
		s.prepare = func() {
			widen(vec.At(data), vec.At(k.mem.In[key.tensor][key.offset*stored.Size():]), nil, nil, size, 0)
		}
	case !k.isMeasuring():
		data = ir.As[T](k.mem.In[key.tensor])[key.offset:]
	}
	s.Matrix = gemm.RowMajor(data, key.inputs, outputs, outputs)
	if key.transposed {
		s.Matrix = gemm.RowMajor(data, outputs, key.inputs, key.inputs).T()
	}
	return s
}

// firstStepTurn comes after the turns that go up to the first step's second phase.
const firstStepTurn = 2

// newSweep returns the function that takes all blocks through all their turns. The last one
// stores the states.
func (k *scanKernel[T]) newSweep() func() {
	shares := k.layout.Shares
	turns := firstStepTurn + k.op.Scan.Steps*(len(k.blocks[0].programs[0].phases)-1) + 1
	if k.op.Scan.Stops {
		return k.newStoppingSweep(turns)
	}
	if shares > 1 {
		lockstep := k.host.Pool.NewLockstep(len(k.blocks), shares, func(worker, item, turn int) {
			c := &k.cursors[item]
			c.part.worker = worker
			c.part.share = item % shares
			k.takeTurn(&k.blocks[item/shares], c, item/shares, turn, turns)
		})
		return func() { lockstep.Run(turns, k.team) }
	}
	sweep := func(worker, item int) {
		c := &k.cursors[worker]
		c.part.worker = worker
		for turn := range turns {
			k.takeTurn(&k.blocks[item], c, worker, turn, turns)
		}
	}
	return func() { k.host.Pool.For(len(k.blocks), k.team, sweep) }
}

func (k *scanKernel[T]) takeTurn(b *rowBlock[T], c *cursor, memory, turn, turns int) {
	p := b.programs[c.part.share]
	switch turn {
	case 0:
		k.open(b, c, k.private[memory*k.privateBytes:])
		p.begin.Run(k.workers[c.part.worker], c.addresses)
	case 1:
		k.run(b, c, p.phases[0])
	case turns - 1:
		p.finish.Run(k.workers[c.part.worker], c.addresses)
	default:
		each := len(p.phases) - 1
		step := (turn - firstStepTurn) / each
		phase := 1 + (turn-firstStepTurn)%each
		k.run(b, c, p.phases[phase])
		if phase < each {
			return
		}
		k.seek(c, step+1)
		if step+1 < k.op.Scan.Steps {
			k.run(b, c, p.phases[0])
		}
	}
}

// open points a cursor at a block's first step.
func (k *scanKernel[T]) open(b *rowBlock[T], c *cursor, private []byte) {
	for i := range k.homes {
		h := &k.homes[i]
		memory, offset := private, h.offset
		if h.isPort {
			memory = either(h.isOutput, k.mem.Out, k.mem.In)[h.tensor]
			offset += dot(b.origin, h.rows) * h.dtype.Size()
		}
		c.starts[i] = vec.At(memory[offset:])
	}
	copy(c.addresses, c.starts)
	k.seek(c, 0)
}

// seek moves a cursor to the step that is taken after so many, or past the last.
func (k *scanKernel[T]) seek(c *cursor, taken int) {
	last := k.op.Scan.Steps - 1
	t := min(taken, last)
	if k.op.Scan.Reverse {
		t = last - t
	}
	for _, i := range k.moving {
		c.addresses[i] = unsafe.Add(c.starts[i], t*k.homes[i].step+taken&1*k.homes[i].flip)
	}
	c.part.odd = taken&1 == 1
}

func (k *scanKernel[T]) run(b *rowBlock[T], c *cursor, actions []action) {
	for i := range actions {
		a := &actions[i]
		if a.rows == 0 {
			a.loops.Run(k.workers[c.part.worker], c.addresses)
			continue
		}
		p := k.products[a.product]
		vectors := k.rowsAt(c, p.Vector, a.rows, p.Offset+p.Blocks*p.Inputs)
		results := k.rowsAt(c, p.Result, a.rows, p.Blocks*p.Outputs)
		for head, f := range b.factors[a.product] {
			f.Mul(&c.part, results.at(0, head*p.Outputs), vectors.at(0, p.Offset+head*p.Inputs), a.rows, &k.noEpilogue)
		}
	}
}

func (k *scanKernel[T]) rowsAt(c *cursor, buffer, n, cols int) rows[T] {
	stride := k.homes[buffer].rows[k.batchAxis]
	return rows[T]{unsafe.Slice((*T)(c.addresses[buffer]), (n-1)*stride+cols), stride}
}

func dot(point, strides []int) (distance int) {
	for axis, at := range point {
		distance += at * strides[axis]
	}
	return distance
}
