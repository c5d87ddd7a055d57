package cpu

import (
	"github.com/volute-ml/volute/device/driver"
)

// inGroups returns the kernel that gives each core some of a loop's groups. The body's kernels
// run on one core each, and their data never leaves it.
func (d *device) inGroups(l *driver.Loop) *kernel {
	return &kernel{bind: func(m *memory) (func(), error) {
		groups := make([]driver.Program, l.Groups.Count)
		for i := range groups {
			var err error
			if groups[i], err = d.linkGroup(l, i); err != nil {
				return nil, err
			}
			m.program.parts = append(m.program.parts, groups[i])
		}
		run := func(_, i int) {
			if err := groups[i].Run(); err != nil {
				panic(err)
			}
		}
		return func() { d.pool.For(len(groups), len(groups), run) }, nil
	}}
}

// linkGroup links a program that runs within another, which holds the memory that they share.
// So it touches no counter that another core would want too.
func (d *device) linkGroup(l *driver.Loop, group int) (driver.Program, error) {
	var own driver.Buffer
	if group > 0 {
		var err error
		if own, err = d.Alloc(l.GroupBytes()); err != nil {
			return nil, err
		}
		defer own.Free() // the program's kernels hold it
	}
	host := driver.HostLoops{
		Kernels: func(steps []driver.Step) (driver.Program, error) {
			p, err := d.linkProgram(steps)
			return innerProgram{p}, err
		},
		Copy: func(dst, src driver.Region) error {
			copy(bytesAt(dst), bytesAt(src))
			return nil
		},
	}
	return host.Link(withUnrolledLoops(l.Group(group, own, copying)))
}

func bytesAt(r driver.Region) []byte { return r.Buffer.(*buffer).data[r.Offset:][:r.Size] }

// innerProgram is a program that runs on a core which the pool counts as taken already.
type innerProgram struct{ *program }

func (p innerProgram) Run() error {
	for _, run := range p.steps {
		run()
	}
	return nil
}
