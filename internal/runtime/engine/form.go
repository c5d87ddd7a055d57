package engine

import (
	"sync/atomic"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/volute-ml/volute/internal/compiler/pass"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/ir/padding"
)

// Form is how the inputs of one signature run.
type Form struct {
	// Key names the graph, which other signatures may share.
	Key    string
	Padded bool
	// Inputs holds the types of the graph's inputs: the model's, padded, and then arguments.
	Inputs []ir.Type
	// Outputs holds the types of the exact outputs.
	Outputs []ir.Type

	arguments []ir.Array
	checks    []pass.InputCheck
	revisions uint64
	standIn   *standIn // nil unless one was found when the form was made

	lastCall, streak atomic.Int64
}

// Check refuses inputs that hold an index out of range.
func (f *Form) Check(inputs []ir.Array) error { return checkIndices(f.checks, inputs) }

// Fill puts one of the graph's inputs in dst, given the model's.
func (f *Form) Fill(dst []byte, input int, inputs []ir.Array) {
	padding.Embed(ir.Array{Type: f.Inputs[input], Data: dst}, f.input(input, inputs))
}

// input returns one of the graph's inputs without its padding, given the model's. A nil form has no arguments.
func (f *Form) input(input int, inputs []ir.Array) ir.Array {
	if input < len(inputs) {
		return inputs[input]
	}
	return f.arguments[input-len(inputs)]
}

func (f *Form) argumentBytes() (total int) {
	for _, a := range f.arguments {
		total += len(a.Data)
	}
	if f.standIn != nil {
		total += f.standIn.argumentBytes()
	}
	return total
}

// A signature is frequent after a streak of so many calls, each at most frequentGap calls
// after the last. It then gets a program of its own.
const (
	frequentStreak = 64
	frequentGap    = 16
)

// isFrequent counts a call on a program of the form. A CPU compiles quickly and pays for all
// padding, and training is long, so there the calls may be any way apart.
func (f *Form) isFrequent(p *Program) bool {
	calls := p.engine.counters.calls.Load()
	patient := p.assigns && !p.engine.info.Queued
	if calls-f.lastCall.Swap(calls) > frequentGap && !patient {
		f.streak.Store(0)
	}
	if f.streak.Add(1) <= frequentStreak {
		return false
	}
	f.streak.Store(0) // or it would be compiled at each call, once the cache is too small
	return true
}

// Forms remembers a value for each recent signature: for thousands whose arguments are a few
// numbers, and for a few whose arguments are tables. It is safe for concurrent use.
type Forms[V any] struct{ small, large *lru.Cache[string, V] }

const (
	smallForms     = 8192
	largeForms     = 32
	smallFormBytes = 4 << 10
)

// NewForms returns an empty cache.
func NewForms[V any]() Forms[V] {
	return Forms[V]{small: must(lru.New[string, V](smallForms)), large: must(lru.New[string, V](largeForms))}
}

// Get returns a signature's value.
func (c Forms[V]) Get(signature string) (V, bool) {
	if value, found := c.small.Get(signature); found {
		return value, true
	}
	return c.large.Get(signature)
}

// Add keeps a value that holds a form.
func (c Forms[V]) Add(signature string, f *Form, value V) {
	if f.argumentBytes() <= smallFormBytes {
		c.small.Add(signature, value)
	} else {
		c.large.Add(signature, value)
	}
}
