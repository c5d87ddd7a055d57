// Package plain holds the kernels that CUDA and OpenCL compile from one source, and says how
// to launch them. It needs no GPU.
//
// The sources are C in the words of a thin layer, which each device has as kernels/plain.*:
//
//	ADDRESS(type, x)         a kernel's parameter for an address
//	AT(type, x)              a pointer to it
//	FLAG, DIVISOR            the types of a parameter that is true or false, and of what peel takes
//	WIDEN(x), NARROW(x)      from the stored type T to the type W that it computes in, and back
//	ORDERED_BITS(x)          a float's bits at the top of a u64, with none for -0
//	PACK(type), ZEROS(type)  V aligned neighbours, which LOAD(type, p) and STORE(type, p, x) move
//	THREAD, BLOCK, MEMBER    a thread's number in the launch, its block's, and its own in the block
//	SHARED, ALIGNED(bytes)   declare a block's memory, and a struct's alignment
//	IN_SHARED, IN_TENSOR     say where a pointer points
//	UNROLLED                 comes before a short loop
//	REPEAT(k, n) … END       runs a block for each k below a constant
//
// They may also use INLINE, KERNEL, INF, peel, await_inputs and __syncthreads.
package plain

import (
	"embed"
	"fmt"
	"io/fs"
	"strings"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

//go:embed kernels
var sources embed.FS

// text joins files from the kernels folder.
func text(names ...string) string {
	var joined strings.Builder
	for _, name := range names {
		data, _ := sources.ReadFile("kernels/" + name) // the tests compile every name
		fmt.Fprintf(&joined, "#line 1 %q\n%s", name, data)
	}
	return joined.String()
}

// AllText returns every source, for a device's fingerprint.
func AllText() string {
	var names []string
	files, _ := fs.ReadDir(sources, "kernels")
	for _, f := range files {
		names = append(names, f.Name())
	}
	return text(names...)
}

// Target describes a GPU.
type Target struct {
	Units     int // multiprocessors
	Threads   int // in a usual block
	Sorters   int // threads in a block that sorts: a power of two
	MaxVector int // elements in a PACK: a power of two
}

// Program runs one call.
type Program struct {
	// Source follows the macros and then the device's layer. An ir.DType stands for its C type.
	Source string
	Macros map[string]any
	// Threads is the size of every launch's blocks.
	Threads   int
	Launches  []Launch // in order
	Workspace int
}

// Launch is one of a program's kernels, over some blocks.
type Launch struct {
	Entry  string
	Blocks int
	// Accesses is about how often one thread reads or writes memory.
	Accesses int
	// arguments are bytes, or stand for addresses.
	arguments []any
}

// An operand or a result that a call lacks is null.
type (
	operand   int
	result    int
	workspace struct{}
)

// Arguments returns those of a launch, given a step's addresses. Each is a []byte or an
// address, whose zero value must be null.
func Arguments[Address any](l Launch, in, out []Address, space Address) []any {
	at := func(addresses []Address, i int) (address Address) {
		if i < len(addresses) {
			address = addresses[i]
		}
		return address
	}
	arguments := make([]any, len(l.arguments))
	for i, argument := range l.arguments {
		switch a := argument.(type) {
		case operand:
			argument = at(in, int(a))
		case result:
			argument = at(out, int(a))
		case workspace:
			argument = space
		}
		arguments[i] = argument
	}
	return arguments
}

// Program plans a call of [ir.Gather], [ir.Pool], [ir.PoolGrad] or [ir.ArgSort].
func (t Target) Program(call driver.Call) Program {
	switch op := call.Op.(type) {
	case ir.Pool:
		return t.pool(op, call)
	case ir.PoolGrad:
		return t.poolGrad(op, call)
	case ir.ArgSort:
		return t.ArgSort(op, call.In[0])
	default:
		return t.gather(call)
	}
}

// each returns a launch with a thread for each of n things.
func (t Target) each(entry string, n, accesses int, arguments ...any) Launch {
	return Launch{Entry: entry, Blocks: intmath.CeilDiv(n, t.Threads), Accesses: accesses, arguments: arguments}
}

func (t Target) vectorWidth(d ir.DType, row int) int {
	return min(csource.VectorWidth(d, row), t.MaxVector)
}
