package opencl

import (
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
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

// launch is a kernel of a module over some work-groups.
type launch struct {
	module          *module
	entry           string
	groups, threads int
	// work is about the multiply-adds of one group, or 0 for a kernel that must start whole.
	// One with work finds its group through GROUP in the prelude.
	work int
}

// each returns a launch with a work-item for each of n things.
func (d *Device) each(m *module, entry string, n, work int) launch {
	return launch{module: m, entry: entry, groups: ceilDiv(n, d.threads), threads: d.threads, work: work * d.threads}
}

// layout divides a workspace into aligned parts.
type layout struct{ size int }

// take returns the offset of a new part.
func (l *layout) take(bytes int) int {
	offset := l.size
	l.size += roundUp(bytes, driver.Alignment)
	return offset
}

// indexer passes sizes to a kernel that counts in the type I.
type indexer struct{ dtype ir.DType }

// indexerFor returns one that reaches every element of the tensors.
func indexerFor(tensors ...ir.Type) indexer {
	largest := 0
	for _, t := range tensors {
		largest = max(largest, t.Shape.Size())
	}
	return indexer{fusion.IndexType(largest)}
}

// numbers returns an array of I.
func (i indexer) numbers(ns ...int) []byte {
	var data []byte
	for _, n := range ns {
		data = append(data, fusion.Number(i.dtype, n)...)
	}
	return data
}

// divisors returns an array of Divisor.
func (i indexer) divisors(ns ...int) []byte {
	var data []byte
	for _, n := range ns {
		data = append(data, fusion.Divisor(i.dtype, max(n, 1))...)
	}
	return data
}

// vectorWidth returns the most elements, up to four, that divide all the extents.
func vectorWidth(extents ...int) int {
	width := 4
	for slices.ContainsFunc(extents, func(n int) bool { return n%width != 0 }) {
		width /= 2
	}
	return width
}
