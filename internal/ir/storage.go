package ir

import (
	"sync/atomic"

	"github.com/volute-ml/volute/internal/hostmem"
)

// Storage holds a tensor that outlives a run: a parameter, a statistic or an
// optimizer's state, which the runtime keeps, or a [Literal].
type Storage interface {
	Type() Type
	// ID comes from [NewStorageID].
	ID() uint64
	// Load returns the present value, which the caller must not change.
	Load() (Array, error)
}

var storageIDs atomic.Uint64

// NewStorageID returns a number that is unique in the process.
func NewStorageID() uint64 { return storageIDs.Add(1) }

// Variable yields what its storage held before the run's updates.
type Variable struct{ Storage Storage }

// Name implements [Op].
func (Variable) Name() string { return "Variable" }

// Infer implements [Op].
func (op Variable) Infer(in []Type) ([]Type, error) {
	return []Type{op.Storage.Type()}, arity(in, 0, 0)
}

// Read returns a node that reads s.
func Read(s Storage) *Value { return Apply(Variable{s})[0] }

// StorageOf returns what n reads, or nil if n is no [Variable].
func StorageOf(n *Node) Storage {
	op, _ := n.Op.(Variable)
	return op.Storage
}

// Literal is storage that never changes.
type Literal struct {
	id    uint64
	array Array
	block *hostmem.Block // keeps the array, if that lies outside the heap
}

// Constant returns a as a value. It takes over a.
func Constant(a Array) *Value {
	switch a.Shape.Size() {
	case 0:
		return Zeros(a.Type)
	case 1:
		return Apply(ScalarOf(a))[0].Broadcast(a.Shape...)
	default:
		return Read(&Literal{id: NewStorageID(), array: a, block: hostmem.BlockOf(a.Data)})
	}
}

// LiteralOf returns the literal that n reads, or nil.
func LiteralOf(n *Node) *Literal {
	literal, _ := StorageOf(n).(*Literal)
	return literal
}

// Array returns the elements, which the caller must not change, nor keep longer than l.
func (l *Literal) Array() Array { return l.array }

// Type implements [Storage].
func (l *Literal) Type() Type { return l.array.Type }

// ID implements [Storage].
func (l *Literal) ID() uint64 { return l.id }

// Load implements [Storage].
func (l *Literal) Load() (Array, error) { return l.array, nil }
