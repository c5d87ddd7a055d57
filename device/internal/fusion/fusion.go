// Package fusion turns an [ir.Fused] op into CUDA C and the launches that run
// it. It needs no GPU and no library.
//
// Only the structure of a loop is compiled in. Extents, strides, offsets and
// most constants are arguments, so loops of different sizes share their code,
// within a launch and from one shape to the next.
package fusion

import (
	"encoding/binary"
	"fmt"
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
	MaxArguments int // the bytes that one launch may be passed
}

// Program runs a fused op.
type Program struct {
	// Stages run in order, and the launches of one stage in any. A second stage
	// folds the partial results of reductions that were split among blocks.
	Stages    [][]Launch
	Workspace int
}

// Launch is a kernel with one argument. Its source needs the prelude and the
// index, scalar and fold headers.
type Launch struct {
	Source                  string
	Blocks, Threads, Shared int
	arguments               arguments
}

// Argument returns the kernel's argument, given the addresses of the op's
// operands, its results and the workspace, in that order.
func (l Launch) Argument(addresses []uint64) []byte {
	data := slices.Clone(l.arguments.data)
	for _, p := range l.arguments.pointers {
		binary.LittleEndian.PutUint64(data[p.at:], addresses[p.slot]+uint64(p.offset))
	}
	return data
}

// array is a tensor at a byte offset from one of a launch's addresses.
type array struct {
	slot, offset int
	dtype        ir.DType
}

// loop is an ir.Loop with the arrays that its accesses refer to.
type loop struct {
	ir.Loop
	in, out []array
}

// Compile plans an op on operands of the given types.
func Compile(op ir.Fused, in []ir.Type, target Target) Program {
	arrays := make([]array, len(in)+len(op.Out))
	for i, t := range slices.Concat(in, op.Out) {
		arrays[i] = array{slot: i, dtype: t.DType}
	}
	var loops []loop
	for _, l := range op.Loops {
		loops = append(loops, prepare(loop{l, arrays[:len(in)], arrays[len(in):]})...)
	}

	var p Program
	partial := func(d ir.DType, elements int) array {
		a := array{slot: len(arrays), offset: p.Workspace, dtype: d}
		p.Workspace += roundUp(elements*d.Size(), driver.Alignment)
		return a
	}
	for len(loops) > 0 {
		threads := blockSize(loops)
		var parts []part
		var next []loop
		for _, l := range loops {
			m := mapLoop(l, threads, target.SMs, len(p.Stages) == 0)
			if l.Reduced != nil && m.splits > 1 {
				next = append(next, m.split(partial))
			}
			parts = append(parts, emit(m))
		}
		p.Stages = append(p.Stages, pack(parts, threads, target.MaxArguments))
		loops = next
	}
	return p
}

// part is one loop's share of a launch.
type part struct {
	code           string // a struct Args and a function run
	arguments      arguments
	blocks, shared int
	light          bool // it needs few registers
}

// maxKinds bounds the different loops in a kernel, since compiling one takes a
// single core.
const maxKinds = 12

// pack puts parts into as few launches as the limits allow.
func pack(parts []part, threads, maxArguments int) []Launch {
	slices.SortStableFunc(parts, func(a, b part) int { return strings.Compare(a.code, b.code) })
	var launches []Launch
	for len(parts) > 0 {
		n, kinds, bytes := 0, 0, 8
		for ; n < len(parts); n++ {
			if n == 0 || parts[n].code != parts[n-1].code {
				kinds++
			}
			if bytes += 4 + len(parts[n].arguments.data); n > 0 && (kinds > maxKinds || bytes > maxArguments) {
				break
			}
		}
		launches = append(launches, combine(parts[:n], threads))
		parts = parts[n:]
	}
	return launches
}

// combine gives each part a range of blocks. Parts with equal code are
// neighbours.
func combine(parts []part, threads int) Launch {
	l := Launch{Threads: threads}
	for _, p := range parts {
		l.arguments.data = binary.LittleEndian.AppendUint32(l.arguments.data, uint32(l.Blocks))
		l.Blocks += p.blocks
		l.Shared = max(l.Shared, p.shared)
	}
	var kinds, fields, calls strings.Builder
	first := 0
	for i, p := range parts {
		l.arguments.embed(p.arguments)
		if i+1 == len(parts) || parts[i+1].code != p.code {
			fmt.Fprintf(&kinds, "namespace loop%d {\n%s}\n\n", first, p.code)
			fmt.Fprintf(&fields, "  loop%d::Args args%[1]d[%d];\n", first, i+1-first)
			fmt.Fprintf(&calls, "  if (loop <= %d) return loop%d::run(p.args%[2]d[loop - %[2]d], block);\n", i, first)
			first = i + 1
		}
	}
	// A small loop that wants many registers must not starve the main one of
	// threads; it spills instead.
	bounds := "THREADS"
	if main := slices.MaxFunc(parts, func(a, b part) int { return a.blocks - b.blocks }); main.light && parts[0].code != parts[len(parts)-1].code {
		bounds = fmt.Sprint("THREADS, ", busyThreads/threads)
	}
	l.Source = fmt.Sprintf(`#line 1 "generated"
#define THREADS %d

%sstruct Params {
  u32 first_block[%d];
%s};

KERNEL __launch_bounds__(%s) %s(const GRID_CONSTANT Params p) {
  int loop = last_at_most(p.first_block, blockIdx.x);
  u32 block = blockIdx.x - p.first_block[loop];
  await_inputs();
%s}
`, threads, &kinds, len(parts), &fields, bounds, Entry, &calls)
	return l
}

func roundUp(n, multiple int) int { return ceilDiv(n, multiple) * multiple }

func ceilDiv(n, d int) int { return (n + d - 1) / d }
