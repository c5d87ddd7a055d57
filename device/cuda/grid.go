package cuda

import (
	"math"
	"math/bits"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/internal/fusion"
	"github.com/volute-ml/volute/internal/ir"
)

// This file holds what the kernels of most op families share.

// grid is a launch in one dimension.
type grid struct{ blocks, threads, shared int }

const warp, blockThreads = 32, 256

// threadsFor returns a grid with a thread for each of n items.
func threadsFor(n int) grid { return grid{blocks: ceilDiv(n, blockThreads), threads: blockThreads} }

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

func (i indexer) number(n int) []byte { return fusion.Number(i.dtype, n) }

// numbers returns an array of I.
func (i indexer) numbers(ns ...int) []byte {
	var data []byte
	for _, n := range ns {
		data = append(data, i.number(n)...)
	}
	return data
}

// divisors returns an array of Divisor<I>.
func (i indexer) divisors(ns ...int) []byte {
	var data []byte
	for _, n := range ns {
		data = append(data, fusion.Divisor(i.dtype, n)...)
	}
	return data
}

// vectorWidth returns the most elements, within 16 bytes, that divide a row.
func vectorWidth(d ir.DType, row int) int {
	multiples := row | 16/d.Size()
	return multiples & -multiples
}

func ceilPow2(n int) int { return 1 << bits.Len(uint(n-1)) }
