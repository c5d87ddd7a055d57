package variables

import (
	"slices"
	"sync/atomic"
)

// A layer may have settings that go with its weights and are traced into programs,
// as an int8 calibration is. Changing those is a revision of the weights.

var revisions atomic.Uint64

// Revisions counts the calls of [Variable.Revise] in the process.
func Revisions() uint64 { return revisions.Load() }

// Revise outdates the programs that use v. The caller holds a [Claim] to write.
func (v *Variable) Revise() { v.revision.Store(revisions.Add(1)) }

// RevisedSince reports whether a program with this claim is outdated, given what
// [Revisions] returned before it was traced.
func (c Claim) RevisedSince(count uint64) bool {
	if count == Revisions() {
		return false
	}
	return slices.ContainsFunc(c.entries, func(e entry) bool { return e.variable.revision.Load() > count })
}
