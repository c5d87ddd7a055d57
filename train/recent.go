package train

import (
	"slices"
	"unsafe"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// inFlight is more steps than are started from one that fails until that is found.
const inFlight = 2*stepsPerLook + 1

// recent holds the batches of the last steps, to replay one that turns out to have failed.
//
// It only points to them, unless the caller gives the same memory again and so may be
// overwriting it. Then it copies them, as it does at first, until that would have shown.
type recent struct {
	slots  [inFlight]heldBatch
	given  int
	reused bool
}

type heldBatch struct {
	step   int        // from 1, or 0 for none
	given  []ir.Array // over the caller's memory
	copies []ir.Array // if copied
	copied bool
}

// hold notes the batch of a step. Once its shapes have been met, it allocates nothing.
func (r *recent) hold(step int, batch []tensor.Tensor) {
	slot := &r.slots[step%inFlight]
	slot.step = 0
	given, err := tensors.Arrays(slot.given[:0], batch)
	if err != nil { // the step has taken them, so this cannot be
		return
	}
	slot.given = given
	for i := range r.slots {
		earlier := &r.slots[i]
		if earlier != slot && slices.ContainsFunc(given, earlier.sharesMemory) {
			r.reused = true
			if !earlier.copied {
				earlier.step = 0
			}
		}
	}
	r.given++
	slot.step = step
	slot.copied = r.reused || r.given <= inFlight
	if !slot.copied {
		slot.copies = nil
		return
	}
	slot.copies = copyArrays(slot.copies, given)
}

func (h *heldBatch) sharesMemory(a ir.Array) bool {
	return len(a.Data) > 0 && slices.ContainsFunc(h.given, func(b ir.Array) bool {
		return unsafe.SliceData(a.Data) == unsafe.SliceData(b.Data)
	})
}

// copyArrays copies arrays into the memory of others, as far as that goes.
func copyArrays(to, from []ir.Array) []ir.Array {
	to = slices.Grow(to[:0], len(from))[:len(from)]
	for i, a := range from {
		to[i].DType = a.DType
		to[i].Shape = append(to[i].Shape[:0], a.Shape...)
		if cap(to[i].Data) < len(a.Data) {
			const word = 8 // which aligns any element
			to[i].Data = ir.AsBytes(make([]uint64, len(a.Data)/word+1))
		}
		to[i].Data = append(to[i].Data[:0], a.Data...)
	}
	return to
}

// batch returns that of a step, if it is still held.
func (r *recent) batch(step int) ([]ir.Array, bool) {
	slot := &r.slots[step%inFlight]
	if slot.copied {
		return slot.copies, slot.step == step
	}
	return slot.given, slot.step == step
}
