package engine

import (
	"cmp"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/compiler/arena"
	"github.com/volute-ml/volute/internal/compiler/lower"
	"github.com/volute-ml/volute/internal/ir"
)

// layout says where in a lane a schedule's inputs and temporaries lie.
type layout struct {
	blocks     map[*lower.Buffer]*arena.Block
	workspaces map[workspaceID]*arena.Block
	sizes      laneSizes
}

// workspaceID names a kernel or a loop.
type workspaceID struct {
	task, call int
	loop       *lower.Loop
}

func workspaceOf(s lower.Step) workspaceID { return workspaceID{s.Task, s.Call, s.Loop} }

// A queued device overlaps steps unless they share memory, so small blocks are not reused at
// once. Nor are those that are small beside the largest, unless the next step waits anyway.
const (
	lingerSteps = 4
	lingerBytes = 4 << 20
	lingerShare = 8
)

func layOut(x *executable, queued bool) layout {
	l := lifetimes{executable: x, awaited: map[int]bool{}}
	l.blocks = map[*lower.Buffer]*arena.Block{}
	l.workspaces = map[workspaceID]*arena.Block{}
	for _, b := range x.schedule.Inputs { // in order, as a transfer lists them
		if b != nil {
			offset := driver.Aligned(l.sizes.inputs)
			l.blocks[b] = &arena.Block{Offset: offset, Size: b.Type.Bytes()}
			l.sizes.inputs = offset + b.Type.Bytes()
		}
	}
	if !queued { // a GPU has no cache for each core
		l.overwritable = x.schedule.Overwritable()
	}
	l.follow(x.schedule.Steps)
	l.touch(x.schedule.Outputs, 0)

	for _, b := range l.temporaries {
		if queued && (b.Size <= lingerBytes || b.Size <= l.largest/lingerShare && !l.awaited[b.Last]) {
			b.Last += lingerSteps
		}
	}
	l.sizes.arena = arena.Place(l.temporaries, driver.Alignment)
	return l.layout
}

// lifetimes finds the first and last use of each temporary.
type lifetimes struct {
	layout
	executable   *executable
	now          int
	temporaries  []*arena.Block
	largest      int
	awaited      map[int]bool // the times of the steps whose results the next one reads
	overwritable map[*lower.Buffer]*lower.Buffer
}

func (l *lifetimes) follow(steps []lower.Step) {
	for _, s := range steps {
		if s.Loop == nil {
			l.run(s, l.executable.plans[s.Task].Reserve, l.executable.kernel(s).Workspace())
			continue
		}
		// What outlasts an iteration is in use both before the body and after it.
		l.run(s, 0, driver.LoopWorkspace)
		l.follow(s.Loop.Body)
		l.run(s, 0, driver.LoopWorkspace)
	}
}

func (l *lifetimes) run(s lower.Step, reserve, workspace int) {
	for _, ref := range s.In {
		if b := l.blocks[ref.Buffer]; b != nil && !ref.Buffer.IsInput && b.First == l.now-1 {
			l.awaited[b.First] = true
		}
	}
	l.touch(s.In, 0)
	l.touch(s.Out, reserve)
	if id := workspaceOf(s); workspace > 0 {
		l.workspaces[id] = l.use(l.workspaces[id], workspace)
	}
	l.now++
}

func (l *lifetimes) touch(refs []lower.Ref, reserve int) {
	for _, ref := range refs {
		b := ref.Buffer
		if b == nil || b.Variable != nil || b.IsInput {
			continue
		}
		size := b.Type.Bytes()
		if b.Type.DType == ir.Opaque {
			size = reserve
		}
		l.blocks[b] = l.use(cmp.Or(l.blocks[b], l.blocks[l.overwritable[b]]), size)
	}
}

// use makes a block last until now. For nil it starts one.
func (l *lifetimes) use(b *arena.Block, size int) *arena.Block {
	if b == nil {
		b = &arena.Block{Size: size, First: l.now}
		l.temporaries = append(l.temporaries, b)
		l.largest = max(l.largest, size)
	}
	b.Last = l.now
	return b
}

// placer turns a schedule into steps over some memory.
type placer struct {
	*executable
	inputs, arena driver.Region
	given         map[*lower.Buffer]driver.Region // in place of inputs, for a subprogram
}

// in returns a placer over a lane's memory.
func (x *executable) in(l *lane) placer {
	return placer{executable: x, inputs: driver.Region{Buffer: l.inputs}, arena: driver.Region{Buffer: l.arena}}
}

func (p placer) region(ref lower.Ref) driver.Region {
	b := ref.Buffer
	switch {
	case b == nil:
		return driver.Region{}
	case b.Variable != nil:
		return within(driver.Region{Buffer: p.mirrors[b.Variable].Buffer}, ref.Offset, ref.Type.Bytes())
	case b.IsInput && p.given != nil:
		return within(p.given[b], ref.Offset, ref.Type.Bytes())
	case b.IsInput:
		return within(p.inputs, p.blocks[b].Offset+ref.Offset, ref.Type.Bytes())
	case b.Type.DType == ir.Opaque:
		return within(p.arena, p.blocks[b].Offset, p.blocks[b].Size)
	default:
		return within(p.arena, p.blocks[b].Offset+ref.Offset, ref.Type.Bytes())
	}
}

func within(r driver.Region, offset, size int) driver.Region {
	return driver.Region{Buffer: r.Buffer, Offset: r.Offset + offset, Size: size}
}

func (p placer) regions(refs []lower.Ref) []driver.Region {
	regions := make([]driver.Region, len(refs))
	for i, ref := range refs {
		regions[i] = p.region(ref)
	}
	return regions
}

func (p placer) steps(steps []lower.Step) []driver.Step {
	placed := make([]driver.Step, len(steps))
	for i, s := range steps {
		step := driver.Step{In: p.regions(s.In), Out: p.regions(s.Out)}
		if s.Loop != nil {
			step.Loop = p.loop(s.Loop)
		} else {
			step.Kernel = p.kernel(s)
		}
		if b := p.workspaces[workspaceOf(s)]; b != nil {
			step.Workspace = within(p.arena, b.Offset, b.Size)
		}
		placed[i] = step
	}
	return placed
}

func (p placer) loop(l *lower.Loop) *driver.Loop {
	loop := &driver.Loop{Body: p.steps(l.Body), Times: l.Times, While: p.region(l.While)}
	for _, s := range l.States {
		loop.States = append(loop.States, driver.State{Current: p.region(s.Current), Next: p.region(s.Next)})
	}
	loop.Inputs = p.sequences(l.Inputs, l.Times)
	loop.Outputs = p.sequences(l.Outputs, l.Times)
	loop.Groups = driver.Groups{
		Count:   l.Groups.Count,
		Inputs:  p.sequences(l.Groups.Inputs, l.Groups.Count),
		Outputs: p.sequences(l.Groups.Outputs, l.Groups.Count),
	}
	return loop
}

func (p placer) sequences(all []lower.Sequence, times int) (placed []driver.Sequence) {
	for _, s := range all {
		placed = append(placed, p.sequence(s, times))
	}
	return placed
}

func (p placer) sequence(s lower.Sequence, times int) driver.Sequence {
	whole := p.region(s.Whole)
	placed := driver.Sequence{Slot: p.region(s.Slot), First: whole, Stride: whole.Size / times}
	placed.First.Size = placed.Slot.Size
	if s.IsDivided {
		placed.GroupStride = placed.Slot.Size
	}
	if s.Reverse {
		placed.First = placed.At(times - 1)
		placed.Stride = -placed.Stride
	}
	return placed
}
