package engine

import (
	"errors"
	"fmt"

	"github.com/volute-ml/volute/autotune"
	"github.com/volute-ml/volute/device"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/arena"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// executable is a schedule with its kernels chosen and its memory laid out. It
// runs in any lane that is large enough.
type executable struct {
	schedule *lower.Schedule
	plans    []driver.Plan
	choices  []autotune.Choice

	blocks     map[*lower.Buffer]*arena.Block
	workspaces map[kernelID]*arena.Block
	sizes      laneSizes

	mirrors map[ir.Storage]*variables.Mirror
	// read and written leave out derived variables, which exist on the device alone.
	read, written []*variables.Mirror
}

type kernelID struct{ task, call int }

func (e *Engine) build(g ir.Graph) (*executable, error) {
	x := &executable{mirrors: map[ir.Storage]*variables.Mirror{}}
	if err := ir.Try(func() { x.schedule = lower.Lower(g.Outputs, g.Updates, e.info.Queued) }); err != nil {
		return nil, err
	}
	requests := make([]autotune.Request, len(x.schedule.Tasks))
	for i, task := range x.schedule.Tasks {
		requests[i] = autotune.Request{Task: task.Calls, Site: task.Site, TF32: e.config.Precision != device.F32}
	}
	var err error
	if x.plans, x.choices, err = e.tuner.Pick(requests); err != nil {
		return nil, err
	}
	x.layOut(e.info.Queued)
	if err := x.mirror(e); err != nil {
		return nil, errors.Join(err, x.free())
	}
	return x, nil
}

func (x *executable) kernel(s lower.Step) driver.Kernel { return x.plans[s.Task].Kernels[s.Call] }

// A queued device overlaps steps unless they share memory, so blocks that are
// small beside the largest are not reused at once.
const (
	lingerSteps = 4
	lingerBytes = 4 << 20
	lingerShare = 8
)

func (x *executable) layOut(queued bool) {
	x.blocks, x.workspaces = map[*lower.Buffer]*arena.Block{}, map[kernelID]*arena.Block{}
	var inputs, temporaries []*arena.Block
	for _, b := range x.schedule.Inputs {
		if b != nil {
			x.blocks[b] = &arena.Block{Size: b.Type.Bytes()}
			inputs = append(inputs, x.blocks[b])
		}
	}
	largest := 0
	use := func(b *arena.Block, size, step int) *arena.Block {
		if b == nil {
			b = &arena.Block{Size: size, First: step}
			temporaries, largest = append(temporaries, b), max(largest, size)
		}
		b.Last = step
		return b
	}
	touch := func(refs []lower.Ref, reserve, step int) {
		for _, ref := range refs {
			if b := ref.Buffer; b != nil && b.Variable == nil && !b.IsInput {
				size := b.Type.Bytes()
				if b.Type.DType == ir.Opaque {
					size = reserve
				}
				x.blocks[b] = use(x.blocks[b], size, step)
			}
		}
	}
	for i, s := range x.schedule.Steps {
		touch(s.In, 0, i)
		touch(s.Out, x.plans[s.Task].Reserve, i)
		if id, size := (kernelID{s.Task, s.Call}), x.kernel(s).Workspace(); size > 0 {
			x.workspaces[id] = use(x.workspaces[id], size, i)
		}
	}
	touch(x.schedule.Outputs, 0, len(x.schedule.Steps))
	for _, b := range temporaries {
		if queued && b.Size <= max(lingerBytes, largest/lingerShare) {
			b.Last += lingerSteps
		}
	}
	x.sizes = laneSizes{arena.Place(inputs, driver.Alignment), arena.Place(temporaries, driver.Alignment)}
}

// mirror puts the schedule's variables on the device.
func (x *executable) mirror(e *Engine) error {
	for _, s := range x.schedule.Steps {
		for side, refs := range [][]lower.Ref{s.In, s.Out} {
			for _, ref := range refs {
				if ref.Buffer == nil || ref.Buffer.Variable == nil {
					continue
				}
				v := variables.For(ref.Buffer.Variable)
				m, known := x.mirrors[ref.Buffer.Variable]
				if !known {
					var err error
					if m, err = v.Mirror(e.device); err != nil {
						return fmt.Errorf("placing a variable of type %v: %w", v.Type(), err)
					}
					x.mirrors[ref.Buffer.Variable] = m
				}
				switch {
				case e.derived.has(v):
				case side == 1:
					x.written = append(x.written, m)
				case !known:
					x.read = append(x.read, m)
				}
			}
		}
	}
	return nil
}

// variables returns those that the schedule reads.
func (x *executable) variables() []*variables.Variable {
	variables := make([]*variables.Variable, len(x.read))
	for i, m := range x.read {
		variables[i] = m.Variable
	}
	return variables
}

func (x *executable) region(ref lower.Ref, l *lane) driver.Region {
	b := ref.Buffer
	switch {
	case b == nil:
		return driver.Region{}
	case b.Variable != nil:
		return driver.Region{Buffer: x.mirrors[b.Variable].Buffer, Offset: ref.Offset, Size: ref.Type.Bytes()}
	case b.IsInput:
		return driver.Region{Buffer: l.inputs, Offset: x.blocks[b].Offset + ref.Offset, Size: ref.Type.Bytes()}
	case b.Type.DType == ir.Opaque:
		return driver.Region{Buffer: l.arena, Offset: x.blocks[b].Offset, Size: x.blocks[b].Size}
	default:
		return driver.Region{Buffer: l.arena, Offset: x.blocks[b].Offset + ref.Offset, Size: ref.Type.Bytes()}
	}
}

// steps returns the schedule over a lane's memory.
func (x *executable) steps(l *lane) []driver.Step {
	regions := func(refs []lower.Ref) []driver.Region {
		out := make([]driver.Region, len(refs))
		for i, ref := range refs {
			out[i] = x.region(ref, l)
		}
		return out
	}
	steps := make([]driver.Step, len(x.schedule.Steps))
	for i, s := range x.schedule.Steps {
		steps[i] = driver.Step{Kernel: x.kernel(s), In: regions(s.In), Out: regions(s.Out)}
		if b := x.workspaces[kernelID{s.Task, s.Call}]; b != nil {
			steps[i].Workspace = driver.Region{Buffer: l.arena, Offset: b.Offset, Size: b.Size}
		}
	}
	return steps
}

// refresh brings the variables that the schedule reads up to date on the device.
func (x *executable) refresh() error {
	for _, m := range x.read {
		if err := m.Refresh(); err != nil {
			return err
		}
	}
	return nil
}

// free releases what x holds. Nothing may be linked from it any more.
func (x *executable) free() (err error) {
	for _, plan := range x.plans {
		plan.Close()
	}
	for _, m := range x.mirrors {
		err = errors.Join(err, m.Release())
	}
	return err
}
