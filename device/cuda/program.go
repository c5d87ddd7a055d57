package cuda

import (
	"errors"
	"fmt"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
)

// program is one CUDA graph.
type program struct {
	device *Device
	graph  cu.Executable
}

// step is a [driver.Step] in this device's terms.
type step struct {
	kernel *kernel
	operands
	reads, writes []extent
}

// Link implements [driver.Device].
func (d *Device) Link(steps []driver.Step) (driver.Program, error) {
	resolved := make([]step, len(steps))
	for i, s := range steps {
		var err error
		if resolved[i], err = d.resolve(s); err != nil {
			return nil, fmt.Errorf("step %d: %w", i, err)
		}
	}
	p := &program{device: d}
	d.recording.Lock()
	defer d.recording.Unlock()
	err := d.do(func() (err error) {
		p.graph, err = d.capture.Capture(func() error { return record(&stream{device: d, handle: d.capture}, resolved) })
		return err
	})
	if err != nil {
		return nil, err
	}
	d.meter.count("graphs built", 1)
	d.meter.count("graphs alive", 1)
	return p, nil
}

// record captures steps, each after those that it conflicts with.
func record(s *stream, steps []step) error {
	for _, t := range steps {
		s.written = append(s.written, t.writes...)
	}
	ends := make([]mark, len(steps))
	for i, before := range dependencies(steps) {
		marks := make([]mark, len(before))
		for k, j := range before {
			marks[k] = ends[j]
		}
		s.after(marks...)
		if err := steps[i].kernel.record(s, steps[i].operands); err != nil {
			return err
		}
		ends[i] = s.mark()
	}
	s.after(ends...) // a capture must end with every branch joined
	return s.err
}

func (d *Device) resolve(s driver.Step) (step, error) {
	k, ok := s.Kernel.(*kernel)
	if !ok {
		return step{}, errors.New("its kernel belongs to another device")
	}
	if s.Workspace.Size < k.workspace {
		return step{}, fmt.Errorf("its workspace has %d bytes of the %d needed", s.Workspace.Size, k.workspace)
	}
	var err error
	locate := func(extents *[]extent, regions ...driver.Region) []cu.Ptr {
		pointers := make([]cu.Ptr, len(regions))
		for i, r := range regions {
			var fault error
			pointers[i], fault = d.address(r)
			err = errors.Join(err, fault)
			if r.Size > 0 {
				*extents = append(*extents, extent{pointers[i], pointers[i].Add(r.Size)})
			}
		}
		return pointers
	}
	t := step{kernel: k}
	t.in, t.out = locate(&t.reads, s.In...), locate(&t.writes, s.Out...)
	t.workspace = locate(&t.writes, s.Workspace)[0]
	return t, err
}

func (d *Device) address(r driver.Region) (cu.Ptr, error) {
	if r.Buffer == nil {
		return 0, nil
	}
	b, ok := r.Buffer.(*buffer)
	if !ok || b.device != d {
		return 0, errors.New("a buffer belongs to another device")
	}
	if r.Offset%driver.Alignment != 0 {
		return 0, fmt.Errorf("offset %d is not a multiple of %d", r.Offset, driver.Alignment)
	}
	return b.at(r.Offset, r.Size)
}

func (p *program) Run() error {
	if p.graph == 0 {
		return errors.New("the program is closed")
	}
	return p.device.do(func() error { return p.graph.Launch(p.device.queue) })
}

func (p *program) Close() {
	if p.graph != 0 {
		p.device.afterQueue(p.graph.Destroy)
		p.device.meter.count("graphs alive", -1)
		p.graph = 0
	}
}
