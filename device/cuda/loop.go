package cuda

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/intmath"
)

// unrolled records each iteration of a short loop, over that iteration's own memory.
func (r *recorder) unrolled(l *driver.Loop) error {
	var steps []driver.Step
	for i := range l.Times {
		steps = append(steps, l.Iteration(i)...)
	}
	if err := r.steps(steps); err != nil || l.Times%2 == 0 {
		return err
	}
	var copies []func() error
	for _, s := range l.States {
		copies = append(copies, func() error { return r.copy(r.address(s.Current), r.address(s.Next), s.Next.Size) })
	}
	return r.parallel(copies...)
}

// move and control are Move and Control in kernels/loop.cu.
type (
	move struct {
		from, to             cu.Ptr
		fromStride, toStride int64
		bytes, feeds         uint64
	}
	control struct {
		condition            cu.Condition
		goOn, stop, counters cu.Ptr
		times                int64
		before               uint64
	}
)

const (
	movesInLaunch = 32
	bytesInBlock  = 16 << 10
)

func advanceSource() source {
	return sourceOf("advance", map[string]any{"MOVES": movesInLaunch}, "loop.cu")
}

// conditional records a loop that the GPU runs by itself, as a conditional node.
func (r *recorder) conditional(l *driver.Loop, workspace cu.Ptr) error {
	condition, err := r.handle.NewCondition(r.device.context)
	if err != nil {
		return err
	}
	c := control{condition: condition, goOn: r.address(l.While), counters: workspace, times: int64(l.Times), before: 1}
	if l.Times == driver.Unbounded {
		if c.stop, err = r.program.stopFlag(); err != nil {
			return err
		}
	}
	var feeds, all []move
	for _, s := range l.Inputs {
		feeds = append(feeds, move{
			from:       r.address(s.First),
			fromStride: int64(s.Stride),
			to:         r.address(s.Slot),
			bytes:      uint64(s.Slot.Size),
			feeds:      1,
		})
	}
	for _, s := range l.Outputs {
		all = append(all, move{from: r.address(s.Slot), to: r.address(s.First), toStride: int64(s.Stride), bytes: uint64(s.Slot.Size)})
	}
	for _, s := range l.States {
		all = append(all, move{from: r.address(s.Next), to: r.address(s.Current), bytes: uint64(s.Next.Size)})
	}
	if err := r.advance(feeds, c); err != nil {
		return err
	}
	body, err := r.handle.While(condition, r.device.context)
	if err != nil {
		return err
	}
	c.before = 0
	r.bodies = append(r.bodies, pendingBody{body, func() error {
		if err := r.steps(l.Body); err != nil {
			return err
		}
		return r.advance(append(all, feeds...), c)
	}})
	return nil
}

// advance records the moves, and then the decision whether the loop goes on.
func (r *recorder) advance(moves []move, c control) error {
	kernel := r.program.lender.function(advanceSource())
	for {
		var batch [movesInLaunch]move
		count := copy(batch[:], moves)
		moves = moves[count:]
		largest := slices.MaxFunc(batch[:], func(a, b move) int { return cmp.Compare(a.bytes, b.bytes) })
		blocks := min(intmath.CeilDiv(int(largest.bytes), bytesInBlock), 2*r.device.gpu.SMs)
		launch := cu.Launch{Grid: cu.Dim{X: blocks, Y: count}, Block: cu.Dim{X: blockThreads}}
		if len(moves) == 0 {
			return r.startAs(kernel, launch, batch, c)
		}
		undecided := c
		undecided.condition = 0
		if err := r.startAs(kernel, launch, batch, undecided); err != nil {
			return err
		}
	}
}

// stopFlag returns the address of host memory that tells loops to end.
func (p *program) stopFlag() (cu.Ptr, error) {
	if p.stop == nil {
		var err error
		if p.stop, err = cu.AllocPinned(1); err != nil {
			return 0, err
		}
		p.stop[0] = 0
	}
	return cu.Ptr(uintptr(unsafe.Pointer(&p.stop[0]))), nil
}

// endless is a program with a loop that may never end.
type endless struct{ *program }

// Interrupt implements [driver.Interrupter].
func (p endless) Interrupt(on bool) {
	var flag byte
	if on {
		flag = 1
	}
	p.stop[0] = flag
}
