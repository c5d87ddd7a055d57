package rnn

import (
	"unsafe"

	"github.com/volute-ml/volute/device/cpu/internal/workers"
	"github.com/volute-ml/volute/internal/ir"
)

// This file runs the scans that stop. Any row may keep the others going, so all are one block.

// condition is the state that says of each row whether to go on.
const condition = 0

// isOneBlock reports whether the scan loses little by having all its rows in one block.
func (s *Scan) isOneBlock() bool {
	if len(s.products) > 0 {
		return s.extents.Size() == s.extents[s.batchAxis]
	}
	return s.extents.Size()*s.widest() <= cachedElements
}

// newStoppingSweep is newSweep for a scan that stops.
func (k *scanKernel[T]) newStoppingSweep(turns int) func() {
	block := &k.blocks[0]
	each := len(block.programs[0].phases) - 1
	conditions := ir.Port{Part: k.box, Strides: k.homes[condition].rows}
	offsets := make([]int, conditions.Part.Size())
	for row := range offsets {
		offsets[row] = conditions.At(row)
	}
	goesOn := func(c *cursor) bool {
		for _, offset := range offsets {
			if *(*bool)(unsafe.Add(c.addresses[condition], offset)) {
				return true
			}
		}
		return false
	}

	var lockstep *workers.Lockstep
	lockstep = k.host.Pool.NewLockstep(1, k.layout.Shares, func(worker, share, turn int) {
		c := &k.cursors[share]
		c.part.worker = worker
		c.part.share = share
		if beginsStep := turn >= firstStepTurn && (turn-firstStepTurn)%each == 0; beginsStep && !goesOn(c) {
			lockstep.End()
			return
		}
		k.takeTurn(block, c, 0, turn, turns)
	})
	return func() {
		lockstep.Run(turns-1, k.team)
		c := &k.cursors[0]
		c.part.worker = 0
		k.takeTurn(block, c, 0, turns-1, turns)
		*(*bool)(unsafe.Pointer(&k.mem.Out[condition][0])) = goesOn(c)
	}
}
