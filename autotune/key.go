package autotune

import (
	"crypto/sha256"
	"fmt"
	"math/bits"
	"slices"

	"github.com/volute-ml/volute/device/driver"
	"github.com/volute-ml/volute/internal/ir"
)

// format changes when entries written before must no longer be found.
const format = 1

// key names a cache entry: it is a hash, in hexadecimal, of all that a choice
// depends on.
type key string

// keys returns the key of a request's very shapes, and the one that it shares
// with similar shapes. Under Deterministic they are the same, since a choice
// must not depend on which shape came first.
func (t *Tuner) keys(r Request) (exact, bucket key) {
	c := t.config
	hash := func(kind string, task driver.Task) key {
		text := fmt.Appendf(nil, "%d %s %q %d %d %q %q", format, kind, t.info.Fingerprint, c.forbidden(r), c.WorkspaceLimit, c.Deny, c.Force)
		for _, call := range task {
			text = fmt.Appendf(text, " %#v %v %v", call.Op, call.In, call.Stable)
		}
		sum := sha256.Sum256(text)
		return key(fmt.Sprintf("%x", sum[:16]))
	}
	if exact = hash("exact", r.Task); c.Deterministic {
		return exact, exact
	}
	similar := make(driver.Task, len(r.Task))
	for i, call := range r.Task {
		similar[i] = bucketed(call)
	}
	return exact, hash("bucket", similar)
}

// bucketed rounds the extents that vary with a model's input: batches, steps and
// image sizes. Widths and channels stay, since kernels are sensitive to them.
func bucketed(call driver.Call) driver.Call {
	call.In = slices.Clone(call.In)
	round := func(axes func(rank int) int, operands ...int) {
		for _, operand := range operands {
			shape := slices.Clone(call.In[operand].Shape)
			for axis := range min(axes(len(shape)), len(shape)) {
				shape[axis] = powerOfTwo(shape[axis])
			}
			call.In[operand].Shape = shape
		}
	}
	leading, all := func(rank int) int { return rank - 1 }, ir.Axes(len(call.In))
	switch op := call.Op.(type) {
	case ir.Conv:
		op.Window = bucketedWindow(op.Window)
		call.Op = op
		round(leading, 0, ir.ResidualOperand)
	case ir.ConvDataGrad:
		call.Op = ir.ConvDataGrad{Convolution: ir.Convolution{Window: bucketedWindow(op.Window), Groups: op.Groups}}
		round(leading, 0)
	case ir.ConvFilterGrad:
		call.Op = ir.ConvFilterGrad{Convolution: ir.Convolution{Window: bucketedWindow(op.Window), Groups: op.Groups}}
		round(leading, all...)
	case ir.RNN, ir.RNNGrad:
		round(leading, all...) // the op itself holds the widths
		round(func(int) int { return 1 }, ir.RNNLengths)
	case ir.MatMul:
		round(leading, all...)
		for i, t := range call.In {
			if r := t.Rank(); r > 0 {
				call.In[i].Shape[r-1] = similarWidth(t.Shape[r-1])
			}
		}
	default:
		round(func(rank int) int { return rank }, all...)
	}
	return call
}

func bucketedWindow(w ir.Window) ir.Window {
	for axis := range w.Rank {
		w.Input[axis] = powerOfTwo(w.Input[axis])
	}
	return w
}

// powerOfTwo rounds n up.
func powerOfTwo(n int) int {
	if n < 1 {
		return n
	}
	return 1 << bits.Len(uint(n-1))
}

// similarWidth buckets a matrix's width, which may be a sequence's length too.
// It tells apart widths whose rows start at differently aligned addresses.
func similarWidth(n int) int {
	const vector = 8
	if n <= 2*vector {
		return n
	}
	return powerOfTwo(n) + min(n&-n, vector)
}
