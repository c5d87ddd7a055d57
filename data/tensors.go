package data

import (
	"errors"
	"fmt"
	"slices"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/intmath"
	"github.com/volute-ml/volute/internal/ir"
)

// Rows returns a [Loader.Collate] for examples that lie along the first axis of
// some tensors. A batch has their rows, tensor by tensor.
func Rows(sources ...tensor.Tensor) func(indices []int) (Batch, error) {
	arrays, err := tensors.Arrays(nil, sources)
	for i, a := range arrays {
		if err == nil && (a.Rank() == 0 || a.Shape[0] != arrays[0].Shape[0]) {
			err = fmt.Errorf("tensor %d has shape %v, but all need a first axis of one length, and tensor 0 has %v", i, a.Shape, arrays[0].Shape)
		}
	}
	return func(indices []int) (Batch, error) {
		if err != nil {
			return nil, err
		}
		batch := make(Batch, len(arrays))
		for i, a := range arrays {
			rows, err := ir.Allocate(ir.Type{DType: a.DType, Shape: a.Shape.With(0, len(indices))})
			if err != nil {
				return nil, err
			}
			size := a.Shape[1:].Size() * a.DType.Size()
			for to, from := range indices {
				if from < 0 || from >= a.Shape[0] {
					return nil, fmt.Errorf("there is no example %d among %d", from, a.Shape[0])
				}
				copy(rows.Data[to*size:], a.Data[from*size:][:size])
			}
			batch[i] = tensors.Tensor(rows)
		}
		return batch, nil
	}
}

// Element is a type that a padded tensor may hold.
type Element interface {
	uint8 | int32 | int64 | int | float32 | float64
}

// Padding says how [Pad] lays sequences out.
type Padding[T Element] struct {
	// Fill is the value past a sequence's end. For labels it is ops.Ignore.
	Fill T
	// Width rounds the number of steps up to a multiple of itself. A coarse width means
	// fewer shapes to trace and compile.
	Width int
	// Features, unless 0, is how many elements of a sequence make one step.
	Features int
	// BatchFirst gives [batch, steps, …], as sound and convolutions want it.
	BatchFirst bool
}

// Pad returns sequences as one tensor [steps, batch], or [steps, batch, features],
// and their lengths as int32 [batch], as recurrent layers take them.
func Pad[T Element](sequences [][]T, p Padding[T]) (padded, lengths *tensor.Dense, err error) {
	if len(sequences) == 0 {
		return nil, nil, errors.New("there are no sequences to pad")
	}
	features := max(p.Features, 1)
	steps := 1
	counts := make([]int32, len(sequences))
	for row, s := range sequences {
		if len(s)%features != 0 {
			return nil, nil, fmt.Errorf("sequence %d has %d elements, not a whole number of steps of %d", row, len(s), features)
		}
		counts[row] = int32(len(s) / features)
		steps = max(steps, len(s)/features)
	}
	steps = intmath.RoundUp(steps, max(p.Width, 1))
	elements := slices.Repeat([]T{p.Fill}, steps*len(sequences)*features)
	shape := []int{steps, len(sequences)}
	if p.BatchFirst {
		slices.Reverse(shape)
	}
	for row, s := range sequences {
		if p.BatchFirst {
			copy(elements[row*steps*features:], s)
			continue
		}
		for step := range int(counts[row]) {
			copy(elements[(step*len(sequences)+row)*features:], s[step*features:][:features])
		}
	}
	if p.Features > 0 {
		shape = append(shape, features)
	}
	return tensor.New(tensor.WithShape(shape...), tensor.WithBacking(elements)),
		tensor.New(tensor.WithShape(len(counts)), tensor.WithBacking(counts)), nil
}

// Unpad returns the sequences in a tensor [steps, batch], given their int32 lengths.
func Unpad[T Element](padded, lengths tensor.Tensor) ([][]T, error) {
	elements, err := graph.Values[T](padded)
	if err != nil {
		return nil, err
	}
	counts, err := graph.Values[int32](lengths)
	if err != nil {
		return nil, fmt.Errorf("the lengths: %w", err)
	}
	shape := padded.Shape()
	if len(shape) != 2 || shape[1] != len(counts) {
		return nil, fmt.Errorf("the tensor has shape %v, want [steps, %d] for so many lengths", shape, len(counts))
	}
	sequences := make([][]T, len(counts))
	for row, count := range counts {
		if count < 0 || int(count) > shape[0] {
			return nil, fmt.Errorf("row %d has length %d, but there are %d steps", row, count, shape[0])
		}
		for step := range int(count) {
			sequences[row] = append(sequences[row], elements[step*len(counts)+row])
		}
	}
	return sequences, nil
}
