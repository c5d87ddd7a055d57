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
	"github.com/volute-ml/volute/internal/gorgonia/nodes"
	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
)

// Save writes parameters to a file, which PyTorch loads as a state_dict.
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

func byName(parameters []*graph.Parameter) (map[string]*graph.Parameter, error) {
	named := map[string]*graph.Parameter{}
	for _, p := range parameters {
		if p == nil {
			return nil, errors.New("a parameter is nil")
		}
		if err := (*nodes.Parameter)(p).Err(); err != nil {
			return nil, err
		}
		if other := named[p.Name()]; other != nil && other != p {
			return nil, fmt.Errorf("two parameters are named %q", p.Name())
		}
		named[p.Name()] = p
	}
	return named, nil
}

// Capture returns a copy of the parameters' values.
func Capture(parameters []*graph.Parameter) (*File, error) {
	named, err := byName(parameters)
	if err != nil {
		return nil, err
	}
	f := &File{Tensors: map[string]*tensor.Dense{}, Metadata: map[string]string{}}
	for name, p := range named {
		if f.Tensors[name], err = p.Value(); err != nil {
			return nil, err
		}
	}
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
// float, or of integer, to another. Unless the two sides match exactly, it changes
// nothing and returns a [MismatchError]. [Reserved] tensors are passed over, unless
// a parameter has such a name.
func (f *File) Restore(parameters []*graph.Parameter) error {
	named, err := byName(parameters)
	if err != nil {
		return err
	}
	values, err := f.match(named)
	if err != nil {
		return err
	}
	for name, p := range named {
		if err := (*nodes.Parameter)(p).Store(values[name]); err != nil {
			return err
		}
	}
	return nil
}

func (f *File) match(named map[string]*graph.Parameter) (map[string]ir.Array, error) {
	mismatch, values, wantsReserved := &MismatchError{}, map[string]ir.Array{}, false
	for _, name := range slices.Sorted(maps.Keys(named)) {
		want := (*nodes.Parameter)(named[name]).Type()
		wantsReserved = wantsReserved || strings.HasPrefix(name, Reserved)
		var err error
		if t, present := f.Tensors[name]; !present {
			mismatch.Missing = append(mismatch.Missing, fmt.Sprint(plain(name), " ", want))
		} else if values[name], err = convert(t, want); err != nil {
			mismatch.Unfit = append(mismatch.Unfit, fmt.Sprint(plain(name), ": ", err))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(f.Tensors)) {
		if named[name] == nil && (wantsReserved || !strings.HasPrefix(name, Reserved)) {
			a, _ := tensors.Array(f.Tensors[name])
			mismatch.Unexpected = append(mismatch.Unexpected, fmt.Sprint(plain(name), " ", a.Type))
		}
	}
	if len(mismatch.Missing)+len(mismatch.Unexpected)+len(mismatch.Unfit) > 0 {
		return nil, mismatch
	}
	return values, nil
}

func convert(t *tensor.Dense, want ir.Type) (ir.Array, error) {
	a, err := tensors.Array(t)
	switch {
	case err != nil || a.Equal(want):
		return a, err
	case !a.Shape.Equal(want.Shape) || a.DType.IsFloat() != want.DType.IsFloat():
		return a, fmt.Errorf("the file has %v and the model %v", a.Type, want)
	}
	out := ir.NewArray(want)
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
