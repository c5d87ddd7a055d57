package opencl

import (
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/intmath"
)

// kernel implements [driver.Kernel] as a recipe for commands.
type kernel struct {
	workspace int
	// record is called once for each step that is linked.
	record func(r *recorder, m operands)
}

func (k *kernel) Workspace() int { return k.workspace }

// operands are a step's addresses.
type operands struct {
	in, out   []address
	workspace address
}

// builder lends a plan its modules.
type builder struct {
	*Device
	borrowed []string
}

// candidate returns a candidate of one kernel.
func (d *Device) candidate(name string, build func(*builder) *kernel) driver.Candidate {
	return driver.Candidate{Name: name, Build: func() (driver.Plan, error) {
		if d.closed.Load() {
			return driver.Plan{}, errClosed
		}
		b := &builder{Device: d}
		return driver.Plan{Kernels: []driver.Kernel{build(b)}, Release: b.release}, nil
	}}
}

func (b *builder) release() {
	for _, code := range b.borrowed {
		b.modules.Release(code)
	}
}

// launch is a kernel of a module over some work-groups. It may be [Device.cut], so the kernel
// finds its group through GROUP in the prelude.
type launch struct {
	module  *module
	entry   string
	threads int
	shares  []fusion.Share
}

// groups returns a launch of n work-groups, with so much work each.
func (m *module) groups(entry string, n, threads, work int) launch {
	return launch{module: m, entry: entry, threads: threads, shares: []fusion.Share{{Blocks: n, Work: work}}}
}

// items returns a launch with a work-item for each of n things, with so much work each.
func (m *module) items(entry string, n, threads, work int) launch {
	return m.groups(entry, intmath.CeilDiv(n, threads), threads, work*threads)
}

// layout divides a workspace into aligned parts.
type layout struct{ size int }

// take returns the offset of a new part.
func (l *layout) take(bytes int) int {
	offset := l.size
	l.size += driver.Aligned(bytes)
	return offset
}
