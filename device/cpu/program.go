package cpu

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cpu/internal/fused"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/device/driver"
)

// kernel is the code for one call. Programs that run at once may share it, so
// whatever a run changes belongs in the workspace or is made by bind.
type kernel struct {
	workspace int // bytes
	// bind returns the function that runs the call on a step's memory, without
	// allocating. It must not touch that memory itself.
	bind func(m *memory) (run func(), err error)
	// steady says that it takes its weights for stable, which they are only while its loop runs.
	steady bool
}

func (k *kernel) Workspace() int { return k.workspace }

// memory is a step's regions as bytes. Absent operands are nil.
type memory struct {
	in, out [][]byte
	work    []byte

	step    driver.Step
	program *program
}

type program struct {
	device    *device
	steps     []func()
	written   []*buffer
	isWritten map[*buffer]bool
	buffers   []*buffer
	copies    []*packedCopy
	parts     []driver.Program // that its kernels run
	closed    bool

	caller    workers.Caller
	registers fused.Scratch
}

func (d *device) Link(steps []driver.Step) (driver.Program, error) {
	return driver.HostLoops{Kernels: d.linkKernels, Copy: copyRegion}.Link(d.withQuickerLoops(steps))
}

func copyRegion(dst, src driver.Region) error {
	from := src.Buffer.(*buffer)
	data, err := from.hold(src.Offset, src.Size)
	if err != nil {
		return err
	}
	defer from.release()
	return dst.Buffer.Write(dst.Offset, data)
}

func (d *device) linkKernels(steps []driver.Step) (driver.Program, error) {
	p, err := d.linkProgram(steps)
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (d *device) linkProgram(steps []driver.Step) (*program, error) {
	p := &program{device: d, isWritten: map[*buffer]bool{}}
	for i, step := range steps {
		if err := p.link(step); err != nil {
			p.Close()
			return nil, fmt.Errorf("linking step %d: %w", i, err)
		}
	}
	return p, nil
}

func (p *program) link(step driver.Step) error {
	k, ok := step.Kernel.(*kernel)
	if !ok {
		return fmt.Errorf("the kernel, a %T, belongs to another device", step.Kernel)
	}
	all, err := p.hold(slices.Concat(step.In, step.Out, []driver.Region{step.Workspace}))
	if err != nil {
		return err
	}
	last := len(all) - 1
	m := &memory{in: all[:len(step.In)], out: all[len(step.In):last], work: all[last], step: step, program: p}
	if len(m.work) < k.workspace {
		return fmt.Errorf("the workspace has %d bytes, want %d", len(m.work), k.workspace)
	}
	return guard(func() error {
		run, err := k.bind(m)
		p.steps = append(p.steps, run)
		for _, r := range step.Out {
			if b, ok := r.Buffer.(*buffer); ok && !p.isWritten[b] {
				p.isWritten[b] = true
				p.written = append(p.written, b)
			}
		}
		return err
	})
}

// hold returns the regions' bytes, which stay valid until the program closes.
func (p *program) hold(regions []driver.Region) ([][]byte, error) {
	all := make([][]byte, len(regions))
	for i, r := range regions {
		if r.Buffer == nil {
			continue
		}
		b, ok := r.Buffer.(*buffer)
		if !ok {
			return nil, fmt.Errorf("a buffer, a %T, belongs to another device", r.Buffer)
		}
		var err error
		if all[i], err = b.hold(r.Offset, r.Size); err != nil {
			return nil, err
		}
		p.buffers = append(p.buffers, b)
	}
	return all, nil
}

func (p *program) Run() error {
	if p.closed {
		return errors.New("the program is closed")
	}
	p.device.pool.Enter(&p.caller)
	defer p.device.pool.Leave(&p.caller)
	defer p.announceWrites()
	return guard(func() error {
		for _, run := range p.steps {
			run()
		}
		return nil
	})
}

// announceWrites outdates the packed copies of what a run wrote. Doing so after each step
// would wait for that step's stores to reach the cache.
func (p *program) announceWrites() {
	for _, b := range p.written {
		b.version.Add(1)
	}
}

func (p *program) Close() {
	for _, part := range p.parts {
		part.Close()
	}
	for _, c := range p.copies {
		c.release()
	}
	for _, b := range p.buffers {
		b.release()
	}
	*p = program{closed: true}
}

// guard turns a kernel's panic into an error.
func guard(f func() error) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("a CPU kernel failed: %v", r)
		}
	}()
	return f()
}
