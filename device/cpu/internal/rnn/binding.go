package rnn

import (
	"cmp"

	"github.com/volute-ml/volute/device/cpu/internal/gemm"
	"github.com/volute-ml/volute/device/cpu/internal/isa"
	"github.com/volute-ml/volute/device/cpu/internal/nest"
	"github.com/volute-ml/volute/device/cpu/internal/vec"
	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/device/driver"
)

// Host is the processor that a kernel runs on.
type Host struct {
	Level isa.Level
	Pool  *workers.Pool
}

// Memory is the memory of one call. With the zero value, a kernel only measures
// what it needs.
type Memory struct {
	In, Out [][]byte
	Work    []byte
	// Packed returns the lasting copy of a stable operand, and the function that
	// calls pack if the copy is out of date.
	Packed func(operand int, layout any, size int, pack func([]byte)) ([]byte, func(), error)
}

// Kernel is a call bound to its memory.
type Kernel struct {
	Run                func()
	Workspace, Reserve int // bytes
}

// binding is a call on its way to becoming a kernel, whose products are of T.
type binding[T gemm.Float] struct {
	Split
	call driver.Call
	mem  Memory
	err  error // the first from mem.Packed
	work *arena

	host   Host
	engine gemm.Engine[T]
	vec    *vec.Kernels
	team   int // the most workers in any loop
}

func newBinding[T gemm.Float](host Host, split Split, call driver.Call, mem Memory) binding[T] {
	engine := gemm.New[T](host.Level)
	if split.BFloats {
		engine = engine.InBFloats()
	}
	return binding[T]{
		Split:  split,
		call:   call,
		mem:    mem,
		work:   &arena{data: mem.Work},
		host:   host,
		engine: engine,
		vec:    vec.For(host.Level),
		team:   host.Pool.Threads(),
	}
}

func (b *binding[T]) isMeasuring() bool { return b.mem.In == nil }

// inBFloats is a layout of rounded weights.
type inBFloats struct{ layout any }

// packed returns the memory for a packed operand, which is nil while measuring,
// and the function that brings it up to date.
func (b *binding[T]) packed(operand int, layout any, size int, pack func()) (data []byte, refresh func()) {
	if !b.call.IsStable(operand) {
		return take[byte](b.work, size), pack
	}
	if b.isMeasuring() {
		return nil, nil
	}
	if b.BFloats {
		layout = inBFloats{layout}
	}
	data, refresh, err := b.mem.Packed(operand, layout, size, func([]byte) { pack() })
	b.err = cmp.Or(b.err, err)
	return data, refresh
}

// newWorkers returns each worker's memory for the loops that have been compiled.
func (b *binding[T]) newWorkers(c *nest.Compiler) []*nest.Worker {
	all := make([]*nest.Worker, b.team)
	for i := range all {
		all[i] = c.NewWorker()
	}
	return all
}
