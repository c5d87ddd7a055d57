package variables

import (
	"cmp"
	"slices"
)

// Claim is the variables that a program reads and writes. While it is held,
// nothing else changes the former or looks at the latter, so a run sees one
// training step whole or not at all.
type Claim struct{ entries []entry }

type entry struct {
	variable *Variable
	write    bool
}

// NewClaim returns a claim on variables, which may repeat.
func NewClaim(read, written []*Variable) Claim {
	writes := map[*Variable]bool{}
	for i, v := range slices.Concat(read, written) {
		if !v.constant {
			writes[v] = i >= len(read)
		}
	}
	var c Claim
	for v, write := range writes {
		c.entries = append(c.entries, entry{v, write})
	}
	// One order for all claims rules out deadlock.
	slices.SortFunc(c.entries, func(a, b entry) int { return cmp.Compare(a.variable.id, b.variable.id) })
	return c
}

// Hold waits for the claim's turn, and returns what to give to [Claim.Drop].
func (c Claim) Hold() (exclusive bool) {
	// A lent variable is copied in at every run, which no other run may see.
	exclusive = slices.ContainsFunc(c.entries, func(e entry) bool { return e.variable.lent.Load() })
	for _, e := range c.entries {
		if !e.write && !exclusive {
			e.variable.access.RLock()
			continue
		}
		e.variable.access.Lock()
		if e.variable.lent.Load() {
			e.variable.version.Add(1)
		}
	}
	return exclusive
}

// Drop ends a [Claim.Hold].
func (c Claim) Drop(exclusive bool) {
	for _, e := range c.entries {
		if e.write || exclusive {
			e.variable.access.Unlock()
		} else {
			e.variable.access.RUnlock()
		}
	}
}
