package engine

import "errors"

// ErrOutdated says that a program did not run, since settings that were traced into it
// have changed along with its weights.
var ErrOutdated = errors.New("a checkpoint has changed how the model computes; prepare it again")

// Generation belongs in the key of a program that can be outdated.
func (e *Engine) Generation() uint64 { return e.generation.Load() }

// Retire ends a generation in which a program was outdated, unless it has ended, and
// frees the programs that are not in use.
func (e *Engine) Retire(generation uint64) {
	if !e.generation.CompareAndSwap(generation, generation+1) || e.enter() != nil {
		return
	}
	defer e.users.Done()
	e.programs.SetMaxIdle(0)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.programs.SetMaxIdle(e.config.MaxSignatures + e.spare)
}
