package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/driver"
)

// kernel implements [driver.Kernel] as a recipe for part of a CUDA graph.
type kernel struct {
	workspace int
	// alone keeps all other steps off the GPU meanwhile, for a kernel whose
	// blocks wait for one another.
	alone bool
	// record is called once for each step that is linked, under capture.
	record func(s *stream, m operands) error
	// halves, unless nil, together do the same.
	halves *halves
}

func (k *kernel) Workspace() int { return k.workspace }

// plan returns the plan of a task with one call.
func (k *kernel) plan() driver.Plan { return driver.Plan{Kernels: []driver.Kernel{k}} }

// operands are a step's addresses; those of absent operands are zero.
type operands struct {
	in, out   []cu.Ptr
	workspace cu.Ptr
}

// builder lends a plan what it needs, and takes it back when the plan closes.
type builder struct {
	*Device
	releases []func()
}

// candidate returns a candidate whose build runs with the context current and
// need not set Release.
func (d *Device) candidate(name string, notes driver.Notes, build func(*builder) (driver.Plan, error)) driver.Candidate {
	return driver.Candidate{Name: name, Notes: notes, Build: func() (plan driver.Plan, err error) {
		b := &builder{Device: d}
		err = d.do(func() (err error) {
			plan, err = build(b)
			return err
		})
		if err != nil {
			b.release()
			return driver.Plan{}, err
		}
		plan.Release = b.release
		return plan, nil
	}}
}

func trusted(c driver.Candidate) driver.Candidate {
	c.Trusted = true
	return c
}

// onRelease has f called, with the context current, when the plan closes or
// its build fails.
func (b *builder) onRelease(f func()) { b.releases = append(b.releases, f) }

func (b *builder) release() {
	_ = b.do(func() error {
		for _, f := range slices.Backward(b.releases) {
			f()
		}
		return nil
	})
	b.releases = nil
}

// declined returns the error of a candidate that cannot run its task.
func declined(format string, args ...any) error {
	return fmt.Errorf("%w: %s", driver.ErrDeclined, fmt.Sprintf(format, args...))
}

// buildFailed marks an error from preparing a candidate, unless it is nil or says
// already why the candidate is out.
func buildFailed(err error) error {
	if err == nil || errors.Is(err, driver.ErrDeclined) || errors.Is(err, driver.ErrOutOfMemory) {
		return err
	}
	return fmt.Errorf("%w: %w", driver.ErrBuildFailed, err)
}

// layout divides a workspace into aligned parts.
type layout struct{ size int }

// take returns the offset of a new part.
func (l *layout) take(bytes int) int {
	offset := l.size
	l.size += driver.Aligned(bytes)
	return offset
}

// single returns a candidate of one kernel of ours whose build cannot fail.
func (d *Device) single(name string, notes driver.Notes, build func(*builder) *kernel) driver.Candidate {
	return compiling(d.candidate(name, notes, func(b *builder) (driver.Plan, error) { return build(b).plan(), nil }))
}

// compiling marks a candidate whose build only asks for sources.
func compiling(c driver.Candidate) driver.Candidate {
	c.Compiles = true
	return c
}

// fallible returns a candidate of one kernel.
func (d *Device) fallible(name string, notes driver.Notes, build func(*builder) (*kernel, error)) driver.Candidate {
	return d.candidate(name, notes, func(b *builder) (driver.Plan, error) {
		k, err := build(b)
		return k.plan(), err
	})
}

// use is a kernel with its operands, as part of another kernel.
type use struct {
	kernel *kernel
	operands
}

// inOrder records kernels one after another.
func (s *stream) inOrder(uses ...use) error {
	for _, u := range uses {
		if err := u.kernel.record(s, u.operands); err != nil {
			return err
		}
	}
	return nil
}
