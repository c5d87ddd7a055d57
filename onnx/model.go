package onnx

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"sync"

	"gorgonia.org/tensor"

	"github.com/volute-ml/volute/internal/gorgonia/tensors"
	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/flow"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// UnsupportedError lists all the operators of a model that Volute does not
// have, in its field Operators.
type UnsupportedError = flow.UnsupportedError

// Model is a loaded model. It does not change, and belongs to no device.
type Model struct {
	source *source
	cut    flow.Cut
	flow   *flow.Model
}

// source is a file that several models may be cut from.
type source struct {
	mu sync.Mutex
	flow.Source
}

// A Cut picks part of a model. What lies outside it is not looked at, so it may
// hold operators that are not supported.
type Cut struct{ apply func(*flow.Cut) error }

// From makes the named values inputs, in place of whatever computes them. Of
// the model's own inputs, only those that are still needed remain.
func From(names ...string) Cut {
	return Cut{func(c *flow.Cut) error {
		c.Inputs = slices.Concat(c.Inputs, names)
		return nil
	}}
}

// Until makes the named values the outputs.
func Until(names ...string) Cut {
	return Cut{func(c *flow.Cut) error {
		c.Outputs = slices.Clone(names)
		return nil
	}}
}

// With replaces an input by a copy of value, such as a sample rate that selects
// a branch.
func With(name string, value tensor.Tensor) Cut {
	return Cut{func(c *flow.Cut) error {
		a, err := tensors.Array(value)
		if err != nil {
			return fmt.Errorf("input %q: %w", name, err)
		}
		fixed := map[string]ir.Array{}
		maps.Copy(fixed, c.Fixed)
		fixed[name], c.Fixed = tensors.Clone(a), fixed
		return nil
	}}
}

// Load reads a model from a file, and its external data from the same folder.
func Load(path string, cuts ...Cut) (*Model, error) {
	s, err := openPath(path)
	if err != nil {
		return nil, err
	}
	m, err := s.model(flow.Cut{}, cuts)
	return m, inFile(path, err)
}

// LoadFS is [Load] for a file system, such as an embed.FS.
func LoadFS(fsys fs.FS, name string, cuts ...Cut) (*Model, error) {
	folder, err := fs.Sub(fsys, path.Dir(name))
	if err != nil {
		return nil, err
	}
	f, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	s, err := readSource(f, folder)
	if err != nil {
		return nil, inFile(name, err)
	}
	m, err := s.model(flow.Cut{}, cuts)
	return m, inFile(name, err)
}

// Parse is [Load] for a model without external data. It does not keep data.
func Parse(data []byte, cuts ...Cut) (*Model, error) {
	s := new(source)
	var err error
	if s.File, err = s.Tensors.CopyModel(data); err != nil {
		return nil, err
	}
	return s.model(flow.Cut{}, cuts)
}

func inFile(name string, err error) error {
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func openPath(path string) (*source, error) {
	folder, err := format.Folder(path)
	if err != nil {
		return nil, inFile(path, err)
	}
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	s, err := readSource(f, folder)
	return s, inFile(path, err)
}

// readSource closes f.
func readSource(f fs.File, folder fs.FS) (*source, error) {
	defer f.Close()
	s := new(source)
	s.Tensors.Folder = folder
	var err error
	s.File, err = s.Tensors.ReadModel(f)
	return s, err
}

func (s *source) model(cut flow.Cut, cuts []Cut) (*Model, error) {
	for _, c := range cuts {
		if c.apply == nil {
			continue
		}
		if err := c.apply(&cut); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	resolved, err := s.Resolve(cut)
	if err != nil {
		return nil, err
	}
	return &Model{s, cut, resolved}, nil
}

// Cut returns part of the model, which shares its weights.
func (m *Model) Cut(cuts ...Cut) (*Model, error) { return m.source.model(m.cut, cuts) }

// Inputs returns the inputs that must be given, in the file's order.
func (m *Model) Inputs() []Value { return describe(m.flow.Inputs) }

// Outputs returns the outputs, in the file's order.
func (m *Model) Outputs() []Value { return describe(m.flow.Outputs) }

// Metadata returns the file's notes, such as a vocabulary or a sample rate.
func (m *Model) Metadata() map[string]string { return metadata(m.source.File) }

func metadata(file *pb.Model) map[string]string {
	notes := map[string]string{}
	for _, entry := range file.Metadata {
		notes[entry.Key] = entry.Value
	}
	return notes
}
