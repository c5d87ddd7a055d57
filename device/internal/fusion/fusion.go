// Package fusion turns an [ir.Fused] op into CUDA C or OpenCL C, and the launches
// that run it. It needs no GPU and no library. The generators of scans share its
// dialects through [RowCode].
//
// Only the structure of a fused loop is compiled in. Extents, strides, offsets and
// most constants are arguments, so loops of different sizes share their code,
// within a launch and from one shape to the next.
package fusion

import (
	"cmp"
	"encoding/binary"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// Entry names the kernel in every source.
const Entry = "fused"

// Target describes the GPU.
type Target struct {
	SMs          int
	Cluster      int // the most blocks that may share a row: 0 or a power of two
	MaxArguments int // the bytes that one launch may be passed
	// OpenCL is nil for CUDA.
	OpenCL *Limits
}

// Limits are what an OpenCL device allows one launch.
type Limits struct {
	Threads int // in a block: a power of two, at least 64
	Shared  int // bytes
	Buffers int
	// Work is about the most instructions for one block. A longer reduction is split.
	Work int
	// LoneBarriers keeps loops with barriers from sharing a launch with other kinds. PoCL,
	// which runs work-items as loops, miscompiles some barriers that might not be reached.
	LoneBarriers bool
}

func (t Target) dialect() dialect {
	if t.OpenCL != nil {
		return openCL{}
	}
	return cuda{}
}

func (t Target) limits() Limits {
	if t.OpenCL != nil {
		return *t.OpenCL
	}
	return Limits{Threads: math.MaxInt, Shared: math.MaxInt, Buffers: math.MaxInt, Work: math.MaxInt}
}

// Program runs a fused op.
type Program struct {
	// Stages run in order, and the launches of one stage in any. A second stage
	// folds the partial results of reductions that were split among blocks.
	Stages    [][]Launch
	Workspace int
	// Gathered holds the operands that must first be copied to the workspace, with their
	// offsets there, because a loop reads more of them than a launch can be passed.
	Gathered map[int]int
}

// Launch is a kernel. In CUDA it takes its [Launch.Argument], and its source needs the
// prelude and the index, scalar and fold headers. In OpenCL it takes a buffer that holds
// the argument, the offset there, and its Buffers; addresses are offsets within those.
type Launch struct {
	Source                  string
	Blocks, Threads, Shared int
	// HasRows says that the source needs the share header too. Its blocks then form clusters of
	// a size, which may be 1.
	HasRows bool
	Cluster int
	// Buffers lists places among the addresses.
	Buffers []int
	// Shares divides the blocks among the loops, in order.
	Shares    []Share
	arguments arguments
}

// Share is blocks that have about the same work each.
type Share struct{ Blocks, Work int }

// Argument returns the kernel's argument, given the addresses of the op's
// operands, its results and the workspace, in that order.
func (l Launch) Argument(addresses []uint64) []byte { return l.arguments.value(addresses) }

// array is a tensor at a byte offset from one of a launch's addresses.
type array struct {
	slot, offset int
	dtype        ir.DType
}

// arraysOf gives each operand and then each result a slot.
func arraysOf(in, out []ir.Type) []array {
	arrays := make([]array, len(in)+len(out))
	for i, t := range slices.Concat(in, out) {
		arrays[i] = array{slot: i, dtype: t.DType}
	}
	return arrays
}

// loop is an ir.Loop with the arrays that its accesses refer to.
type loop struct {
	ir.Loop
	in, out []array
}

// Compile plans an op on operands of the given types.
func Compile(op ir.Fused, in []ir.Type, target Target) Program {
	arrays := arraysOf(in, op.Out)
	p := Program{Gathered: map[int]int{}}
	partial := func(d ir.DType, elements int) array {
		a := array{slot: len(arrays), offset: p.Workspace, dtype: d}
		p.Workspace += driver.Aligned(elements * d.Size())
		return a
	}
	limits := target.limits()
	for _, operand := range crowdedOperands(op, limits.Buffers) {
		arrays[operand] = partial(in[operand].DType, in[operand].Shape.Size())
		p.Gathered[operand] = arrays[operand].offset
	}
	var loops []loop
	for _, l := range op.Loops {
		loops = append(loops, prepare(loop{l, arrays[:len(in)], arrays[len(in):]})...)
	}
	for len(loops) > 0 {
		threads := min(blockSize(loops), limits.Threads)
		parts := map[blockKind][]part{}
		var next []loop
		for _, l := range loops {
			m := mapLoop(l, threads, target, len(p.Stages) == 0)
			if l.Reduced != nil && m.splits > 1 {
				next = append(next, m.split(partial))
			}
			block := blockKind{threads: m.threads, cluster: m.cluster}
			parts[block] = append(parts[block], emit(m, target.dialect()))
		}
		var launches []Launch
		for _, block := range slices.SortedFunc(maps.Keys(parts), blockKind.compare) {
			launches = append(launches, pack(parts[block], block, target)...)
		}
		p.Stages = append(p.Stages, launches)
		loops = next
	}
	return p
}

// blockKind tells apart loops that cannot share a launch. Those over rows take too many
// registers for the others.
type blockKind struct {
	threads int
	cluster int // 0 but for rows
}

func (b blockKind) compare(c blockKind) int { return cmp.Or(c.cluster-b.cluster, c.threads-b.threads) }

// crowdedOperands returns the operands of the loops that need more buffers than a limit.
func crowdedOperands(op ir.Fused, limit int) []int {
	crowded := map[int]bool{}
	for _, l := range op.Loops {
		read := map[int]bool{}
		for _, in := range l.Body {
			if in.Fn == ir.Load {
				read[in.Access.Operand] = true
			}
		}
		if len(read)+len(l.Stores) > limit {
			maps.Copy(crowded, read)
		}
	}
	return slices.Sorted(maps.Keys(crowded))
}

// part is one loop's share of a launch.
type part struct {
	code           string // a struct Args and a function run
	arguments      arguments
	blocks, shared int
	work           int  // the instructions of one block
	light          bool // it needs few registers
}

// maxKinds bounds the different loops in a kernel, since compiling one takes a
// single core.
const maxKinds = 12

// pack puts parts into as few launches as the limits allow.
func pack(parts []part, block blockKind, target Target) []Launch {
	slices.SortStableFunc(parts, func(a, b part) int { return strings.Compare(a.code, b.code) })
	var launches []Launch
	for len(parts) > 0 {
		n, kinds, buffers, bytes := 0, 0, 0, 8
		for ; n < len(parts); n++ {
			if n == 0 || parts[n].code != parts[n-1].code {
				kinds++
			}
			if kinds > 1 && target.limits().LoneBarriers && parts[0].shared+parts[n].shared > 0 {
				break
			}
			bytes += 4 + len(parts[n].arguments.data)
			buffers += len(parts[n].arguments.slots)
			if n > 0 && (kinds > maxKinds || bytes > target.MaxArguments || buffers > target.limits().Buffers) {
				break
			}
		}
		launches = append(launches, combine(parts[:n], block, target.dialect()))
		parts = parts[n:]
	}
	return launches
}

// combine gives each part a range of blocks. Parts with equal code are
// neighbours.
func combine(parts []part, block blockKind, d dialect) Launch {
	l := Launch{Threads: block.threads, HasRows: block.cluster > 0, Cluster: block.cluster}
	for _, p := range parts {
		l.arguments.data = binary.LittleEndian.AppendUint32(l.arguments.data, uint32(l.Blocks))
		l.Blocks += p.blocks
		l.Shares = append(l.Shares, Share{Blocks: p.blocks, Work: p.work})
		l.Shared = max(l.Shared, p.shared)
	}
	var kinds []kind
	for i, p := range parts {
		l.arguments.embed(p.arguments)
		l.Buffers = append(l.Buffers, p.arguments.slots...)
		if i == 0 || p.code != parts[i-1].code {
			kinds = append(kinds, kind{first: i})
		}
		last := &kinds[len(kinds)-1]
		last.parts = parts[last.first : i+1]
	}
	main := slices.MaxFunc(parts, func(a, b part) int { return a.blocks - b.blocks })
	l.Source = d.kernel(l, kinds, main.light)
	return l
}

// kind is the parts of a launch that have one code.
type kind struct {
	first int // the place of the first in the launch
	parts []part
}

func (k kind) last() int { return k.first + len(k.parts) - 1 }
