package fused

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/internal/ir"
)

// Scratch holds the registers, constants and calls of kernels that run one after another.
// Sharing the first two keeps them in the cache, and the calls lie in the order in which
// they are read. The zero value is ready for use.
type Scratch struct {
	blocks    [][]byte // by worker
	constants map[ir.Scalar]unsafe.Pointer
	calls     []call
}

const cacheLine = 64

func (s *Scratch) block(worker, size int) unsafe.Pointer {
	const usual = 32 << 10
	for len(s.blocks) <= worker {
		s.blocks = append(s.blocks, nil)
	}
	if len(s.blocks[worker]) < size {
		block := make([]byte, max(2*size, usual)+cacheLine)
		s.blocks[worker] = block[-uintptr(vec.At(block))%cacheLine:]
	}
	return vec.At(s.blocks[worker])
}

func (s *Scratch) constant(value ir.Scalar) unsafe.Pointer {
	if s.constants == nil {
		s.constants = map[ir.Scalar]unsafe.Pointer{}
	}
	if s.constants[value] == nil {
		s.constants[value] = vec.At(value.Array().Data)
	}
	return s.constants[value]
}

// call is a step whose addresses never change, as in a loop of one tile. A graph of many
// small ops spends its time reading these, so they are small and point to no tables.
type call struct {
	apply        vec.Map
	dst, a, b, c unsafe.Pointer
	count        int32
	scalars      uint8
}

func callOf(run func()) call {
	return call{apply: func(_, _, _, _ unsafe.Pointer, _ int, _ vec.Scalars) { run() }}
}

func perform(calls []call) {
	for i := range calls {
		c := &calls[i]
		c.apply(c.dst, c.a, c.b, c.c, int(c.count), vec.Scalars(c.scalars))
	}
}

// keep returns a copy of calls that lies after those of the kernel before.
func (s *Scratch) keep(calls []call) []call {
	if len(s.calls)+len(calls) > cap(s.calls) {
		s.calls = make([]call, 0, 2*cap(s.calls)+len(calls))
	}
	s.calls = append(s.calls, calls...)
	return s.calls[len(s.calls)-len(calls):]
}
