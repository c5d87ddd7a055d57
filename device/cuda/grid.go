package cuda

import (
	"math"
	"math/bits"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/internal/intmath"
)

// This file holds what the kernels of most op families share.

// grid is a launch in one dimension.
type grid struct{ blocks, threads, shared int }

const warp, blockThreads = 32, 256

// threadsFor returns a grid with a thread for each of n items.
func threadsFor(n int) grid {
	return grid{blocks: intmath.CeilDiv(n, blockThreads), threads: blockThreads}
}

// start records a kernel that begins with await_inputs.
func (s *stream) start(f function, g grid, args ...any) error {
	if g.blocks > math.MaxInt32 {
		return declined("%d blocks are more than one launch holds", g.blocks)
	}
	return s.startAs(f, cu.Launch{Grid: cu.Dim{X: g.blocks}, Block: cu.Dim{X: g.threads}, Shared: g.shared}, args...)
}

// startAs is start for any launch.
func (s *stream) startAs(f function, l cu.Launch, args ...any) error {
	l.Early = s.device.startsEarly()
	return s.launch(f, l, args...)
}

func ceilPow2(n int) int { return 1 << bits.Len(uint(n-1)) }
