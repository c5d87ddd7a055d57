package cuda

import (
	"fmt"

	"github.com/volute-ml/volute/device/cuda/internal/cu"
	"github.com/volute-ml/volute/device/cuda/internal/nvrtc"
	"github.com/volute-ml/volute/device/cuda/internal/rnn"
	"github.com/volute-ml/volute/internal/ir"
)

// This file says what a card can do with the driver and the compiler that it has.

// The versions of CUDA that brought what our kernels use.
const (
	asyncStoresSince = 12010 // between the blocks of a cluster
	earlyStartsSince = 12030 // within a graph
)

// startsEarly reports whether graphs can overlap a kernel's start with the end
// of the one before it.
func (d *Device) startsEarly() bool { return d.gpu.Major >= 9 && d.cuda >= earlyStartsSince }

// multiplies reports whether the libraries have products and convolutions of a type.
func (d *Device) multiplies(t ir.DType) bool { return t != ir.BFloat16 || d.gpu.Major >= 8 }

func (d *Device) chip() rnn.Chip {
	chip := rnn.Chip{Major: d.gpu.Major, SMs: d.gpu.SMs, MaxShared: d.gpu.MaxShared, StartsEarly: d.startsEarly()}
	if d.cuda >= asyncStoresSince {
		chip.MaxCluster = d.gpu.MaxCluster
	}
	return chip
}

// shortcomings tells people what a newer driver and compiler would speed up.
func (d *Device) shortcomings() (notes []string) {
	note := func(since int, what string) {
		if d.cuda < since {
			notes = append(notes, fmt.Sprintf("%s before CUDA %s", what, cudaName(since)))
		}
	}
	if d.gpu.Major >= 9 {
		note(asyncStoresSince, "no recurrent kernels in clusters")
		note(earlyStartsSince, "no early starts")
	}
	note(cu.ConditionalsSince, "the host drives loops")
	return notes
}

// probe loads an empty kernel. That shows that the driver takes the compiler's
// code, and lets us ask about clusters, whose limit it tells only for a kernel.
func (d *Device) probe() error {
	const entry = "probe"
	image, err := d.compiler.Compile(entry, `extern "C" __global__ void probe() {}`)
	if err != nil {
		return err
	}
	module, err := cu.LoadModule(image)
	if err != nil {
		return fmt.Errorf("its driver did not load a kernel from NVRTC %s, which may be too new for it: %w", cudaName(nvrtc.Version()), err)
	}
	d.cleanups = append(d.cleanups, func() { _ = module.Unload() })
	d.gpu.MaxCluster = module.LargestCluster(entry, d.gpu)
	return nil
}
