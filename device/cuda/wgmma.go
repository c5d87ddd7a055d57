package cuda

import (
	"fmt"
	"strings"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/ir"
)

// The sizes of Hopper's products.
const (
	warpgroupThreads = 128
	wgmmaRows        = 64
	wgmmaDepth       = 16
	chunkBytes       = 16 // a row of a factor's block
	chunkElements    = 8
	lineChunks       = 8 // span the banks
)

// hasWGMMA reports whether a GPU has those products. Later ones do not.
func hasWGMMA(gpu cu.GPU) bool { return gpu.Major == 9 }

// wgmma is one form of the product in wgmma.cuh.
type wgmma struct {
	dtype                    ir.DType
	columns                  int
	transposedA, transposedB bool
}

// code returns it as a function, whose assembly must name each register.
func (w wgmma) code() string {
	count := wgmmaRows * w.columns / warpgroupThreads
	registers := make([]string, count)
	sums := make([]string, count)
	for i := range count {
		registers[i] = fmt.Sprint("%", i)
		sums[i] = fmt.Sprintf(`"+f"(d[%d])`, i)
	}
	instruction := fmt.Sprintf("wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%[2]s", w.columns, csource.Type(w.dtype))
	return generated(fmt.Sprintf(`INLINE void wgmma(float (&d)[%d], u64 a, u64 b) {
  asm volatile("%s {%s}, %%%[1]d, %%%[4]d, 1, 1, 1, %%%[5]d, %%%[6]d;"
               : %[7]s : "l"(a), "l"(b), "n"(int(%[8]t)), "n"(int(%[9]t)) : "memory");
}
`, count, instruction, strings.Join(registers, ","), count+1, count+2, count+3, strings.Join(sums, ", "), w.transposedA, w.transposedB))
}
