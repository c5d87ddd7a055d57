package cuda

import (
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/device/internal/csource"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// splitTiling shapes the kernel of conv_split.cu.
type splitTiling struct{ m, n, split int }

const splitStep = 64 // the terms of a sum that a block takes at a time

// splitCandidates lists, for each shape of tile, the splits that come nearest
// to a block on every multiprocessor.
func (d *Device) splitCandidates(c convolution) []driver.Candidate {
	const maxSplit, maxWaves = 16, 4
	if !d.suitsTensorCores(c) || c.Direction != cudnn.Forward || c.In%8 != 0 {
		return nil
	}
	if after := c.guests.After; c.guests.Before != nil || len(after.Sums()) > 0 || after.IsSampled() {
		return nil
	}
	pixels, steps := c.y.Shape.Size()/c.Out, intmath.CeilDiv(c.Taps()*c.In, splitStep)
	var tilings []splitTiling
	for _, t := range []splitTiling{{64, 32, 1}, {32, 32, 1}, {64, 64, 1}, {32, 64, 1}} {
		tiles := intmath.CeilDiv(pixels, t.m) * intmath.CeilDiv(c.Out, t.n)
		if tiles > maxWaves*d.gpu.SMs || t.m > 32 && pixels <= 32 || t.n > 32 && c.Out <= 32 {
			continue
		}
		canSplit := func() bool { return t.split < min(maxSplit, d.gpu.MaxCluster) && 2*t.split <= steps }
		for canSplit() && 2*t.split*tiles <= d.gpu.SMs {
			t.split *= 2
		}
		tilings = append(tilings, t)
		if canSplit() && t.split*tiles < d.gpu.SMs {
			tilings = append(tilings, splitTiling{t.m, t.n, 2 * t.split})
		}
	}
	candidates := make([]driver.Candidate, len(tilings))
	for i, t := range tilings {
		candidates[i] = d.single(fmt.Sprintf("split/%dx%dx%d", t.m, t.n, t.split), 0, func(b *builder) *kernel { return b.splitConv(c, t) })
	}
	return candidates
}

func (b *builder) splitConv(c convolution, t splitTiling) *kernel {
	w, ix := c.In3D(), csource.Indexer{I: ir.Int32}
	pixels, steps := c.y.Shape.Size()/c.Out, intmath.CeilDiv(intmath.CeilDiv(c.Taps()*c.In, splitStep), t.split)
	l := cu.Launch{Grid: cu.Dim{X: intmath.CeilDiv(pixels, t.m) * t.split, Y: intmath.CeilDiv(c.Out, t.n)}, Block: cu.Dim{X: mmaThreads}}
	if t.split > 1 {
		l.Cluster.X = t.split
	}
	// The blocks of this kernel and the next should fit side by side.
	room := b.gpu.MaxShared / max(2, min(intmath.CeilDiv(2*l.Grid.Size(), b.gpu.SMs), 4))
	stageBytes, partsBytes := (t.m+t.n)*2*splitStep, t.m*(t.n+8)*4
	stages := min(steps, max((room-partsBytes)/stageBytes, 3))
	l.Shared = stages*stageBytes + partsBytes

	defines := c.mmaDefines()
	defines["TILE_M"], defines["TILE_N"], defines["SPLIT"], defines["STAGES"] = t.m, t.n, t.split, stages
	defines["V"] = csource.VectorWidth(ir.Float32, c.Out)
	extents := slices.Concat(ix.Divisors(w.Output()[1], w.Output()[2]), ix.Numbers(w.Input[1], w.Input[2], pixels, c.Out))
	f := b.function(c.hostSource("conv_split", defines, "mma.cuh", "conv_split.cu"))
	return &kernel{record: func(s *stream, m operands) error {
		at := c.tensors(m)
		constant := s.isConstant(at.Filter, c.filter.Bytes())
		_, after := c.guests.arguments(m)
		return s.startAs(f, l, at.X, at.Filter, at.Y, at.Bias, at.Residual, c.ReLU, extents, constant, after)
	}}
}
