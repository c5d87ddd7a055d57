//go:build gorgoniacu

package gorgoniacu

/*
#include <stddef.h>
#include <stdint.h>

extern int cuFuncGetParamInfo(void *function, size_t index, size_t *offset, size_t *size);

// parameter_size returns 0 past the last parameter.
static size_t parameter_size(uintptr_t function, size_t index) {
	size_t offset, size;
	return cuFuncGetParamInfo((void *)function, index, &offset, &size) ? 0 : size;
}
*/
import "C"

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"gorgonia.org/cu"
	"gorgonia.org/gorgonia"
	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/device/cuda"
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/ir"
)

// Kernel describes a launch. The function's parameters are a pointer to each
// input, a pointer to each result, and then Arguments; tensors are dense and
// row-major. It must write all of its results and nothing else, and they must
// follow from the inputs alone: a launch may be moved, shared or left out.
type Kernel struct {
	Name     string // for errors and profiles
	Function cu.Function
	// In Grid and Block, 0 counts as 1.
	Grid, Block [3]int
	SharedBytes int
	// Arguments holds sized numbers, or arrays or structs of them.
	Arguments []any
	// Results is by default one, like the first input.
	Results []Result
}

// Result is the type of a kernel's result.
type Result struct {
	Dtype tensor.Dtype
	Shape tensor.Shape
}

// Launch adds a kernel to its inputs' graph, and returns its results. It becomes
// part of the step's CUDA graph. It has no gradient unless ops.WithGradient gives
// it one. The function's module must stay loaded while the graph is in use.
func (d *Device) Launch(k Kernel, inputs ...*gorgonia.Node) []*gorgonia.Node {
	name := cmp.Or(k.Name, "Kernel")
	code := cuda.External{
		Context: handle(d.context), Function: handle(k.Function),
		Grid: k.Grid, Block: k.Block, Shared: k.SharedBytes, Arguments: slices.Clone(k.Arguments),
	}
	return nodes.Op{Name: name, Results: len(k.Results), Build: func(in []*ir.Value) []*ir.Value {
		op := ir.External{Label: name, Code: code}
		for _, r := range k.Results {
			t, err := typeOf(r.Dtype, r.Shape)
			if err != nil {
				panic(err)
			}
			op.Results = append(op.Results, t)
		}
		if len(op.Results) == 0 {
			op.Results = ir.Types(in[:1])
		}
		if err := d.within(func() error { return k.check(len(in) + len(op.Results)) }); err != nil {
			panic(err)
		}
		return ir.Apply(op, in...)
	}}.On(inputs...)
}

// check compares what the function takes with what it would be given. The driver
// would read past the end of too short a list.
func (k Kernel) check(tensors int) error {
	if handle(k.Function) == 0 {
		return errors.New("the function is nil")
	}
	if slices.Min(slices.Concat(k.Grid[:], k.Block[:], []int{k.SharedBytes})) < 0 {
		return errors.New("the grid, the block or the shared memory is negative")
	}
	const pointerSize = 8
	given := slices.Repeat([]int{pointerSize}, tensors)
	for i, argument := range k.Arguments {
		indirect := []reflect.Kind{reflect.Pointer, reflect.Slice}
		if argument == nil || binary.Size(argument) < 0 || slices.Contains(indirect, reflect.TypeOf(argument).Kind()) {
			return fmt.Errorf("argument %d is a %T; want a sized type such as int32", i, argument)
		}
		given = append(given, int(reflect.TypeOf(argument).Size()))
	}
	var taken []int
	for {
		size := int(C.parameter_size(C.uintptr_t(handle(k.Function)), C.size_t(len(taken))))
		if size == 0 {
			break
		}
		taken = append(taken, size)
	}
	if !slices.Equal(given, taken) {
		return fmt.Errorf("the function's parameters have %v bytes, but the inputs, results and arguments %v", taken, given)
	}
	return nil
}
