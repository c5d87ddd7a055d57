package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/cudnn"
	"github.com/volute-ml/volute/device/driver"
)

// streamedCandidates lists the kernel of conv_streamed.cu in the shapes that look fastest. They are named
// by their rank, so that a choice also holds for similar sizes.
func (d *Device) streamedCandidates(c convolution) []driver.Candidate {
	const ranks = 2
	if !d.offersStreamed(c) {
		return nil
	}
	shapes := c.streamedShapes(d.gpu)
	return d.candidatesOfStreamed(shapes[:min(len(shapes), ranks)])
}

func (d *Device) candidatesOfStreamed(shapes []streamed) (candidates []driver.Candidate) {
	for rank, t := range shapes {
		candidates = append(candidates, d.single(fmt.Sprint("streamed/", rank), 0, func(b *builder) *kernel { return b.streamedConv(t) }))
	}
	return candidates
}

func (d *Device) suitsStreamed(c convolution) bool {
	if !hasWGMMA(d.gpu) || !d.suitsTensorCores(c) || c.In%chunkElements != 0 || c.Out%chunkElements != 0 {
		return false
	}
	if c.Direction == cudnn.FilterGrad || c.spreads() || c.guests.Before != nil || c.guests.hasTwin() {
		return false
	}
	return c.axisByPixels(1).suitsCopyEngine() && c.axisByPixels(2).suitsCopyEngine()
}

// offersStreamed reports whether c also fills enough of a step and of a tile, and has a tile for each multiprocessor.
func (d *Device) offersStreamed(c convolution) bool {
	const fewestIn, fewestOut = 32, 48
	in, out := c.widths()
	if !d.suitsStreamed(c) || in < fewestIn || out < fewestOut {
		return false
	}
	return c.allPixels() >= fewestStreamed && c.allPixels()*out >= d.gpu.SMs*fewestStreamed*wgmmaRows
}

// residentRivals lists the resident kernel, but not where it is known to lose to this one.
func (d *Device) residentRivals(c convolution) []driver.Candidate {
	if in, _ := c.widths(); in > streamedDepth && d.offersStreamed(c) {
		return nil
	}
	return d.residentCandidates(c, c.residentShapes)
}

func (a patchAxis) slide() cu.Slide {
	return cu.Slide{First: a.first, Stride: a.stride, Count: a.outputs}
}

func (a patchAxis) suitsCopyEngine() bool {
	return a.slide().Fits(a.inputs) && (a.taps-1)*a.spacing < cu.MaxSlideSpan
}

// maps returns the kernel's Maps.
func (t streamed) maps(input, filter cu.Ptr) ([3]cu.TensorMap, error) {
	in, _ := t.widths()
	rows, columns := t.axisByPixels(1), t.axisByPixels(2)
	ofPixels := func(count int) (cu.TensorMap, error) {
		if t.isPointwise() {
			return cu.Tensor{At: input, Extents: []int{in, t.allPixels()}}.Boxes(streamedDepth, count)
		}
		images := cu.Tensor{At: input, Extents: []int{in, columns.inputs, rows.inputs, t.Batch}}
		return images.Windows(columns.slide(), rows.slide(), streamedDepth, count)
	}
	weights, weightsErr := cu.Tensor{At: filter, Extents: []int{t.In, t.Taps(), t.Out}}.Boxes(streamedDepth, 1, wgmmaRows)
	pixels, pixelsErr := ofPixels(t.pixels)
	samples, samplesErr := ofPixels(chunkElements)
	return [3]cu.TensorMap{weights, pixels, samples}, errors.Join(weightsErr, pixelsErr, samplesErr)
}

// problem returns the kernel's Problem.
func (t streamed) problem() []byte {
	axis := func(a patchAxis) []byte {
		return slices.Concat(narrowIndex.Divisors(a.outputs), narrowIndex.Numbers(a.taps, a.spacing, a.stride, a.first))
	}
	// The kernel ahead has left the end of the input in the cache. A larger result is worth more to the one behind.
	in, out := t.widths()
	backwards := 0
	if in >= out {
		backwards = 1
	}
	return slices.Concat(axis(t.axisByPixels(1)), axis(t.axisByPixels(2)), narrowIndex.Divisors(t.groups()),
		narrowIndex.Numbers(t.parts, t.tiles(), t.allPixels(), in, out, t.steps(), backwards))
}

func (t streamed) source() source {
	turned := t.Direction == cudnn.DataGrad
	early, batch := t.batches()
	traded, supplier := t.trade()
	s := t.hostSource("conv_streamed", map[string]any{
		"T": t.DType, "I": narrowIndex.I, "OUT_LANES": lineChunks, "SHARED_BYTES": t.sharedBytes(),
		"WIDTH": t.width, "TEAMS": t.teams(), "PIXELS": t.pixels, "STAGES": t.stages, "KEPT": t.kept,
		"EARLY": early, "BATCH": batch, "REGISTERS": traded, "SUPPLIER_REGISTERS": supplier,
		"WINDOWED": !t.isPointwise(), "TURNED": turned, "RESIDUAL": t.Residual, "RELU": t.ReLU, "STORED": t.guests.leaveResult(),
	}, "mma.cuh", "wgmma.cuh", "mbarrier.cuh", "team.cuh", "results.cuh")
	s.text += wgmma{dtype: t.DType, columns: t.columns(), transposedA: turned}.code() + kernelText("conv_streamed.cu")
	return s
}

func (b *builder) streamedConv(t streamed) *kernel {
	f := b.function(t.source())
	launch := grid{t.groups() * t.parts, t.threads(), t.sharedBytes()}
	return b.hosting(t.convolution, t.parts*t.shifts, &kernel{record: func(s *stream, m operands) error {
		at := t.tensors(m)
		maps, err := t.maps(m.in[0], at.Filter)
		if err != nil {
			return err
		}
		_, after := t.guests.arguments(m)
		return s.start(f, launch, maps, m.out[0], at.Bias, at.Residual, t.problem(), after, m.workspace)
	}})
}
