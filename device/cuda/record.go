package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
)

// recorder turns a program's steps into a graph.
type recorder struct {
	*stream
	program *program
	// bodies wait for the capture around them to end, since the libraries record on
	// one stream only.
	bodies []pendingBody
}

// pendingBody is the empty body of a conditional node, and what fills it.
type pendingBody struct {
	graph  cu.Graph
	record func() error
}

// step is a [driver.Step] in this device's terms.
type step struct {
	kernel *kernel
	operands
	reads, writes []extent
}

func (r *recorder) graph(steps []driver.Step) (cu.Executable, error) {
	resolved, err := r.resolveAll(steps)
	if err != nil {
		return 0, err
	}
	g, err := r.handle.CaptureGraph(func() error { return r.ordered(resolved) })
	if err != nil {
		return 0, err
	}
	defer g.Destroy() //nolint:errcheck // nothing is lost with it
	for i := 0; i < len(r.bodies) && err == nil; i++ {
		err = r.handle.CaptureInto(r.bodies[i].graph, r.bodies[i].record)
	}
	var x cu.Executable
	if err == nil {
		x, err = g.Instantiate()
	}
	if err != nil && len(r.bodies) > 0 {
		// A library may record nodes of a kind that a body cannot hold.
		err = fmt.Errorf("%w: %w", errNoConditionals, err)
	}
	return x, err
}

// maxOverlapped is the most steps that may overlap. Finding the order among them
// takes quadratic time.
const maxOverlapped = 1024

// steps records the steps of a loop.
func (r *recorder) steps(steps []driver.Step) error {
	resolved, err := r.resolveAll(steps)
	if err != nil {
		return err
	}
	return r.ordered(resolved)
}

// ordered records steps, each after those that it conflicts with, and joins them.
func (r *recorder) ordered(steps []step) error {
	for window := range slices.Chunk(steps, maxOverlapped) {
		start := r.mark()
		ends := make([]mark, len(window))
		awaited := make([]bool, len(window))
		for i, before := range dependencies(window) {
			var marks []mark
			for _, j := range before {
				marks = append(marks, ends[j])
				awaited[j] = true
			}
			if len(marks) == 0 {
				marks = append(marks, start)
			}
			r.after(marks...)
			r.written = append(r.written, window[i].writes...)
			if err := window[i].kernel.record(r.stream, window[i].operands); err != nil {
				return err
			}
			ends[i] = r.mark()
		}
		var last []mark
		for i, end := range ends {
			if !awaited[i] {
				last = append(last, end)
			}
		}
		r.after(last...)
	}
	return r.err
}

func (r *recorder) resolveAll(steps []driver.Step) ([]step, error) {
	steps = driver.Inlined(steps)
	resolved := make([]step, 0, len(steps))
	for i, s := range steps {
		t, err := r.resolve(s)
		if err != nil {
			return nil, fmt.Errorf("step %d: %w", i, err)
		}
		resolved = append(resolved, t.divided()...)
	}
	return resolved, nil
}

func (r *recorder) resolve(s driver.Step) (step, error) {
	k, ok := s.Kernel.(*kernel)
	if s.Loop != nil {
		k = r.loop(s.Loop)
	} else if !ok {
		return step{}, errors.New("its kernel belongs to another device")
	}
	if s.Workspace.Size < k.workspace {
		return step{}, fmt.Errorf("its workspace has %d bytes of the %d needed", s.Workspace.Size, k.workspace)
	}
	t := step{kernel: k}
	var err error
	locate := func(extents *[]extent, regions ...driver.Region) []cu.Ptr {
		pointers := make([]cu.Ptr, len(regions))
		for i, region := range regions {
			var fault error
			pointers[i], fault = r.device.locate(region)
			if fault == nil && region.Offset%driver.Alignment != 0 {
				fault = fmt.Errorf("offset %d is not a multiple of %d", region.Offset, driver.Alignment)
			}
			err = errors.Join(err, fault)
			*extents = append(*extents, extent{pointers[i], pointers[i].Add(region.Size)})
		}
		return pointers
	}
	t.in = locate(&t.reads, s.In...)
	t.out = locate(&t.writes, s.Out...)
	t.workspace = locate(&t.writes, s.Workspace)[0]
	if s.Loop != nil && err == nil {
		err = r.includeBody(&t, s.Loop)
	}
	return t, err
}

// loop returns a loop as a kernel.
func (r *recorder) loop(l *driver.Loop) *kernel {
	return &kernel{workspace: driver.LoopWorkspace, record: func(_ *stream, m operands) error {
		switch {
		case l.Unrollable():
			return r.unrolled(l)
		case r.device.cuda < cu.ConditionalsSince:
			return errNoConditionals
		}
		if err := r.conditional(l, m.workspace); err != nil {
			// A driver may have the calls and refuse them for this card.
			return fmt.Errorf("%w: %w", errNoConditionals, err)
		}
		return nil
	}}
}

// includeBody makes a loop's step conflict with all that its body does.
func (r *recorder) includeBody(t *step, l *driver.Loop) error {
	body, err := r.resolveAll(l.Body)
	for _, inner := range body {
		t.reads = append(t.reads, inner.reads...)
		t.writes = append(t.writes, inner.writes...)
		t.kernel.alone = t.kernel.alone || inner.kernel.alone
	}
	return err
}

// address returns a region's address. A failure fails the Link.
func (r *recorder) address(region driver.Region) cu.Ptr {
	p, err := r.device.locate(region)
	r.fail(err)
	return p
}
