package cuda

import (
	"errors"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
)

// program is one CUDA graph.
type program struct {
	device *Device
	graph  cu.Executable
	lender builder // of the kernel that advances loops
	stop   []byte  // pinned; nil unless a loop is unbounded
}

// errNoConditionals says that the GPU cannot run a program's loops by itself.
var errNoConditionals = errors.New("no conditional graph nodes")

// Link implements [driver.Device].
func (d *Device) Link(steps []driver.Step) (driver.Program, error) {
	p, err := d.linkGraph(steps)
	if !errors.Is(err, errNoConditionals) {
		return p, err
	}
	d.meter.Count("programs with host loops", 1)
	return driver.HostLoops{Kernels: d.linkGraph, Copy: d.copyRegion}.Link(steps)
}

func (d *Device) linkGraph(steps []driver.Step) (driver.Program, error) {
	p := &program{device: d, lender: builder{Device: d}}
	err := d.capturing(func(s cu.Stream) (err error) {
		p.graph, err = (&recorder{stream: &stream{device: d, handle: s}, program: p}).graph(steps)
		return err
	})
	if err != nil {
		p.release()
		return nil, err
	}
	d.meter.Count("graphs built", 1)
	d.meter.Count("graphs alive", 1)
	if p.stop != nil {
		return endless{p}, nil
	}
	return p, nil
}

func (d *Device) copyRegion(dst, src driver.Region) error {
	to, err := d.locate(dst)
	if err != nil {
		return err
	}
	from, err := d.locate(src)
	if err != nil {
		return err
	}
	return d.do(func() error { return d.queue.Copy(to, from, src.Size) })
}

// locate returns a region's address, which is zero for an absent one.
func (d *Device) locate(r driver.Region) (cu.Ptr, error) {
	if r.Buffer == nil {
		return 0, nil
	}
	b, ok := r.Buffer.(*buffer)
	if !ok || b.device != d {
		return 0, errors.New("a buffer belongs to another device")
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
		p.device.meter.Count("graphs alive", -1)
		p.graph = 0
		p.release()
	}
}

func (p *program) release() {
	p.lender.release()
	if p.stop != nil {
		_ = p.device.do(func() error { return cu.FreePinned(p.stop) })
	}
}
