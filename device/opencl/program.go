package opencl

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/opencl/internal/cl"
)

// program is commands whose arguments are all set.
type program struct {
	device   *Device
	commands []command
	kernels  []cl.Kernel
	table    cl.Memory // arguments that kernels read from memory, or zero
	closed   bool
}

// command is a launch or, without a kernel, a copy.
type command struct {
	kernel   cl.Kernel
	items    cl.Range
	dst, src address
	size     int
	// flush sends the commands before it on their way. Some drivers would otherwise batch
	// them with it, and the watchdog times a batch as one.
	flush bool
}

// Link implements [driver.Device].
func (d *Device) Link(steps []driver.Step) (driver.Program, error) {
	if d.closed.Load() {
		return nil, errClosed
	}
	return driver.HostLoops{Kernels: d.linkKernels, Copy: d.copyRegion}.Link(unrolled(steps))
}

// copying is the kernel of a step that copies its operand.
func copying(size int) *kernel {
	return &kernel{record: func(r *recorder, m operands) { r.copy(m.out[0], m.in[0], size) }}
}

// unrolled writes out the iterations of short loops, which then copy no elements.
func unrolled(steps []driver.Step) []driver.Step {
	var flat []driver.Step
	for _, s := range driver.Inlined(steps) {
		if s.Loop == nil || !s.Loop.Unrollable() {
			flat = append(flat, s)
			continue
		}
		for i := range s.Loop.Times {
			flat = append(flat, unrolled(s.Loop.Iteration(i))...)
		}
		if s.Loop.Times%2 == 0 {
			continue
		}
		for _, state := range s.Loop.States {
			flat = append(flat, driver.Step{
				Kernel: copying(state.Next.Size),
				In:     []driver.Region{state.Next},
				Out:    []driver.Region{state.Current},
			})
		}
	}
	return flat
}

func (d *Device) copyRegion(dst, src driver.Region) error {
	to, err := d.locate(dst)
	if err != nil {
		return err
	}
	from, err := d.locate(src)
	if err != nil || src.Size == 0 {
		return err
	}
	return d.queue.Copy(to.memory, to.offset, from.memory, from.offset, src.Size)
}

func (d *Device) linkKernels(steps []driver.Step) (driver.Program, error) {
	r := &recorder{program: &program{device: d}}
	for _, s := range steps {
		r.step(s)
	}
	r.passTable()
	if r.err != nil {
		r.Close()
		return nil, r.err
	}
	return r.program, nil
}

func (p *program) Run() error {
	d := p.device
	if p.closed || d.closed.Load() {
		return errors.New("the program is closed")
	}
	for i := range p.commands {
		if err := p.commands[i].start(d.queue); err != nil {
			return err
		}
	}
	return d.queue.Flush()
}

func (c *command) start(q cl.Queue) error {
	if c.flush {
		if err := q.Flush(); err != nil {
			return err
		}
	}
	if c.kernel == 0 {
		return q.Copy(c.dst.memory, c.dst.offset, c.src.memory, c.src.offset, c.size)
	}
	return q.Launch(c.kernel, &c.items)
}

func (p *program) Close() {
	if p.closed {
		return
	}
	p.closed = true
	for _, k := range p.kernels {
		k.Release()
	}
	if p.table != 0 {
		p.table.Release()
	}
}

// recorder makes a program. After an error it does nothing.
type recorder struct {
	*program
	err     error
	unsent  int // work since the last flush
	tabled  []byte
	readers []cl.Kernel // of the table, which is their first argument
}

// tabled is an argument that a kernel reads from memory, given a buffer and an offset. It
// must come first.
type tabled []byte

func (r *recorder) step(s driver.Step) {
	locate := func(regions ...driver.Region) []address {
		addresses := make([]address, len(regions))
		for i, region := range regions {
			var err error
			addresses[i], err = r.device.locate(region)
			r.err = cmp.Or(r.err, err)
		}
		return addresses
	}
	m := operands{in: locate(s.In...), out: locate(s.Out...), workspace: locate(s.Workspace)[0]}
	if k, ok := s.Kernel.(*kernel); ok {
		k.record(r, m)
	} else {
		r.err = cmp.Or(r.err, errors.New("a kernel belongs to another device"))
	}
}

func (r *recorder) copy(dst, src address, size int) {
	if size > 0 {
		r.commands = append(r.commands, command{dst: dst, src: src, size: size})
	}
}

// start records a launch. An argument is bytes, a cl.Memory, [tabled], or an address,
// which the kernel declares with TENSOR.
func (r *recorder) start(l launch, args ...any) { r.startTurn(r.bind(l, args...), 0) }

// bound is a launch with its arguments.
type bound struct {
	kernel  cl.Kernel
	threads int
	pieces  []piece
}

func (r *recorder) bind(l launch, args ...any) bound {
	if r.err != nil {
		return bound{}
	}
	k, err := r.instance(l, args)
	if err != nil {
		r.err = fmt.Errorf("the kernel %q on %s: %w", l.entry, r.device.chip.Name, err)
		return bound{}
	}
	return bound{kernel: k, threads: l.threads, pieces: r.device.cut(l.shares)}
}

// startTurn records one of any number of launches, which the kernel tells apart by its
// second global index.
func (r *recorder) startTurn(b bound, turn int) {
	first := 0
	for _, p := range b.pieces {
		count := p.groups * b.threads
		c := command{kernel: b.kernel, items: cl.Range{
			First: [2]uintptr{uintptr(first), uintptr(turn)},
			Count: [2]uintptr{uintptr(count), 1},
			Group: [2]uintptr{uintptr(b.threads), 1},
		}}
		if r.unsent+p.work > r.device.launchWork() {
			c.flush = true
			r.unsent = 0
		}
		r.commands = append(r.commands, c)
		r.unsent += p.work
		first += count
	}
}

func (r *recorder) instance(l launch, args []any) (cl.Kernel, error) {
	compiled, err := l.module.program()
	if err != nil {
		return 0, err
	}
	k, err := compiled.Kernel(l.entry)
	if err != nil {
		return 0, err
	}
	r.kernels = append(r.kernels, k)
	index := 0
	for _, arg := range args {
		switch arg := arg.(type) {
		case []byte:
			err = k.Set(index, arg)
		case cl.Memory:
			err = k.SetMemory(index, arg)
		case address:
			err = cmp.Or(k.SetMemory(index, arg.memory), k.Set(index+1, offsetBytes(arg.offset)))
			index++
		case tabled:
			err = k.Set(index+1, offsetBytes(len(r.tabled)))
			r.tabled = append(r.tabled, arg...)
			r.readers = append(r.readers, k)
			index++
		default:
			err = fmt.Errorf("cannot pass a %T", arg)
		}
		if err != nil {
			return 0, err
		}
		index++
	}
	return k, nil
}

func offsetBytes(offset int) []byte { return binary.LittleEndian.AppendUint64(nil, uint64(offset)) }

func (r *recorder) passTable() {
	if r.err != nil || len(r.readers) == 0 {
		return
	}
	if r.table, r.err = r.device.queue.Constant(r.tabled); r.err != nil {
		return
	}
	for _, k := range r.readers {
		r.err = cmp.Or(r.err, k.SetMemory(0, r.table))
	}
}
