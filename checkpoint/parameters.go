package checkpoint

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/graph"
	"github.com/volute-ml/volute/internal/files/printable"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/internal/runtime/variables"
)

// Save writes what [Capture] returns to a file, which PyTorch loads as a state_dict.
func Save(path string, parameters []*graph.Parameter) error {
	f, err := Capture(parameters)
	if err != nil {
		return err
	}
	return f.Write(path)
}

// Load gives parameters the values in a file, as [File.Restore] does.
func Load(path string, parameters []*graph.Parameter) error {
	f, err := Read(path)
	if err != nil {
		return err
	}
	if err := f.Restore(parameters); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func byName(parameters []*graph.Parameter) (map[string]*variables.Parameter, error) {
	named := map[string]*variables.Parameter{}
	for _, parameter := range parameters {
		p := (*variables.Parameter)(parameter)
		if p == nil {
			return nil, errors.New("a parameter is nil")
		}
		if err := p.Err(); err != nil {
			return nil, err
		}
		if other := named[p.Name()]; other != nil && other != p {
			return nil, fmt.Errorf("two parameters are named %q", p.Name())
		}
		named[p.Name()] = p
	}
	return named, nil
}

// Capture returns a copy of the parameters' values at one moment. Beside a running
// trainer those are the values after one step, and the trainer waits only for the copy.
func Capture(parameters []*graph.Parameter) (*File, error) {
	named, err := byName(parameters)
	if err != nil {
		return nil, err
	}
	values, err := variables.Snapshot(slices.Collect(maps.Values(named)))
	if err != nil {
		return nil, err
	}
	f := &File{Tensors: map[string]*tensor.Dense{}, Metadata: map[string]string{}}
	for p, value := range values {
		f.Tensors[p.Name()] = tensors.Tensor(value.Array)
		if value.Annex != "" {
			f.Metadata[annexPrefix+p.Name()] = value.Annex
		}
	}
	f.markCarried(named)
	return f, nil
}

// MismatchError lists how a file differs from a model, in order of name.
type MismatchError struct {
	Missing    []string // parameters that the file lacks, with their types
	Unexpected []string // tensors that no parameter has, likewise
	Unfit      []string // tensors of the wrong shape or kind, and why
}

func (e *MismatchError) Error() string {
	text := "the file does not fit the model, so nothing was loaded:"
	for i, lines := range [][]string{e.Missing, e.Unexpected, e.Unfit} {
		for _, line := range lines {
			text += "\n\t" + [...]string{"not in the file: ", "not in the model: ", ""}[i] + line
		}
	}
	return text
}

// Restore gives each parameter the tensor of its name, converting one type of
// float, or of integer, to another. All change at one moment, so a call that runs
// meanwhile sees the old values or the new.
//
// A name may have the "module." and "_orig_mod." that PyTorch's wrappers add.
//
// Unless the two sides match, it changes nothing and returns a [MismatchError].
// [Reserved] tensors are passed over, unless a parameter has such a name. An
// nn.Memory need not match: where the file has none of its shape, it starts at zero.
func (f *File) Restore(parameters []*graph.Parameter) error {
	named, err := byName(parameters)
	if err != nil {
		return err
	}
	values, err := f.unwrapped(named).match(named)
	if err != nil {
		return err
	}
	if err := variables.Restore(values); err != nil || hasReserved(named) {
		return err
	}
	for p := range values {
		p.Loads().Add(1)
	}
	return nil
}

// hasReserved reports whether some parameters are those of a trainer's state.
func hasReserved(named map[string]*variables.Parameter) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(named)), isReserved)
}

func (f *File) match(named map[string]*variables.Parameter) (map[*variables.Parameter]variables.Content, error) {
	mismatch := &MismatchError{Unexpected: f.unexpected(named)}
	values := map[*variables.Parameter]variables.Content{}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		p := named[name]
		t, present := f.Tensors[name]
		if p.Traits().Carried && !hasShape(t, p.Type().Shape) {
			values[p] = variables.Content{Array: ir.NewArray(p.Type())}
			continue
		}
		if newer := p.Traits().Newer; !present && newer != nil && f.Metadata[versionKey] != "" {
			if newer.Instead == "" {
				continue
			}
			t, present = f.Tensors[newer.Instead]
		}
		if !present {
			mismatch.Missing = append(mismatch.Missing, fmt.Sprint(printable.Text(name), " ", p.Type()))
			continue
		}
		a, err := convert(t, p.Type())
		if err != nil {
			mismatch.Unfit = append(mismatch.Unfit, fmt.Sprint(printable.Text(name), ": ", err))
		}
		values[p] = variables.Content{Array: a, Annex: f.Metadata[annexPrefix+name]}
	}
	if len(mismatch.Missing)+len(mismatch.Unexpected)+len(mismatch.Unfit) > 0 {
		return nil, mismatch
	}
	return values, nil
}

func hasShape(t *tensor.Dense, shape ir.Shape) bool {
	return t != nil && shape.Equal(ir.Shape(t.Shape()))
}

// unexpected describes the tensors that a parameter should have taken, and none has.
func (f *File) unexpected(named map[string]*variables.Parameter) (lines []string) {
	wantsReserved := hasReserved(named)
	carried := f.carried()
	for _, name := range slices.Sorted(maps.Keys(f.Tensors)) {
		optional := slices.Contains(carried, name) || isReserved(name) && !wantsReserved
		if named[name] == nil && !optional {
			a, _ := tensors.Array(f.Tensors[name])
			lines = append(lines, fmt.Sprint(printable.Text(name), " ", a.Type))
		}
	}
	return lines
}

func isReserved(name string) bool { return strings.HasPrefix(name, Reserved) }

func convert(t *tensor.Dense, want ir.Type) (ir.Array, error) {
	a, err := tensors.Array(t)
	switch {
	case err != nil || a.Equal(want):
		return a, err
	case !a.Shape.Equal(want.Shape) || a.DType.IsFloat() != want.DType.IsFloat():
		return a, fmt.Errorf("the file has %v and the model %v", a.Type, want)
	}
	out, err := ir.Allocate(want)
	if err != nil {
		return a, err
	}
	for i := range want.Shape.Size() {
		var fits bool
		if x := a.Float(i); want.DType.IsFloat() {
			out.SetFloat(i, x)
			fits = math.IsInf(out.Float(i), 0) == math.IsInf(x, 0)
		} else {
			out.SetInt(i, a.Int(i))
			fits = out.Float(i) == x
		}
		if !fits {
			return a, fmt.Errorf("the file has the value %v, which %v cannot hold", a.Float(i), want.DType)
		}
	}
	return out, nil
}
