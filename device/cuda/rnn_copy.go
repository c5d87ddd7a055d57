package cuda

import (
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// box views a tensor as [blocks, rows, parts, columns], where padding adds rows
// and columns.
type box struct{ blocks, rows, parts, columns int }

func lines(count, columns int) box { return box{count, 1, 1, columns} }

func (b box) size() int { return b.blocks * b.rows * b.parts * b.columns }

// copyArgs mirrors Copy in reshape.cu.
type copyArgs struct {
	to, from, lengths                                      cu.Ptr
	blocks                                                 int64
	toRows, fromRows, parts, toWords, fromWords, wordBytes int32
	batch                                                  int32
	one                                                    uint32
}

// newCopy pads or crops a tensor. Without a source it writes identity matrices.
func newCopy(dtype ir.DType, to cu.Ptr, toBox box, from cu.Ptr, fromBox box) copyArgs {
	toLine, fromLine := toBox.columns*dtype.Size(), fromBox.columns*dtype.Size()
	word := dtype.Size()
	for _, wider := range []int{4, 16} {
		if from != 0 && (toLine|fromLine|int(to)|int(from))%wider == 0 {
			word = wider
		}
	}
	var one [1]uint32
	copy(ir.AsBytes(one[:]), ir.ArrayOf(ir.TypeOf(dtype), 1).Data)
	return copyArgs{
		to: to, from: from, blocks: int64(toBox.blocks), toRows: int32(toBox.rows), fromRows: int32(fromBox.rows),
		parts: int32(toBox.parts), toWords: int32(toLine / word), fromWords: int32(fromLine / word), wordBytes: int32(word),
		one: one[0],
	}
}

// copiesPerLaunch keeps a launch's arguments small.
const copiesPerLaunch = 24

// copier makes many copies in few launches.
type copier struct{ function }

func (b *builder) copier() copier {
	return copier{b.function(source{"reshape", kernelText("rnn/reshape.cu"), map[string]any{"COPIES": copiesPerLaunch}})}
}

func (c copier) record(s *stream, copies []copyArgs) error {
	const warps, maxBlocks = 8, 512
	for some := range slices.Chunk(copies, copiesPerLaunch) {
		var args [copiesPerLaunch]copyArgs
		blocks := 1
		for i, a := range some {
			args[i] = a
			blocks = max(blocks, intmath.CeilDiv(int(a.blocks)*int(a.toRows*a.parts), warps))
		}
		launch := cu.Launch{Grid: cu.Dim{X: min(blocks, maxBlocks), Y: len(some)}, Block: cu.Dim{X: 32 * warps}}
		if err := s.launch(c.function, launch, args); err != nil {
			return err
		}
	}
	return nil
}
