package flow

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/volute-ml/volute/internal/ir"
	"github.com/volute-ml/volute/onnx/internal/format"
	"github.com/volute-ml/volute/onnx/internal/operator"
	"github.com/volute-ml/volute/onnx/internal/pb"
)

// The limits on a model, once its functions are inlined.
const (
	MaxNodes = 200_000
	MaxSlots = 1 << 21
	MaxDepth = 64 // of subgraphs and function calls within each other
)

// UnsupportedError lists the operators of a model that Volute does not have.
type UnsupportedError struct {
	Operators []string // sorted, with their domain if it is not ONNX's own
}

func (e *UnsupportedError) Error() string {
	return "unsupported operators: " + strings.Join(e.Operators, ", ")
}

// Source is a parsed file. The models that are cut from it share their weights.
// It is not safe for concurrent use.
type Source struct {
	File    *pb.Model
	Tensors format.Reader

	constants map[*byte]*constant // by their first byte
}

// Cut picks part of the main graph by the names of its values.
type Cut struct {
	Inputs  []string // are fed by the caller, in place of whatever made them
	Outputs []string // replace the graph's own, unless there are none
	// Fixed gives some of the inputs a constant value.
	Fixed map[string]ir.Array
}

// resolver holds the state of one [Source.Resolve].
type resolver struct {
	*Source
	model *Model
	// whole says that nothing is cut away, so even what no output needs must be
	// sound.
	whole         bool
	functions     map[[3]string]*pb.Function
	nodes, graphs int
	unsupported   map[string]bool
	faults        []error
	origins       *origins
	separated     map[separated]slot
}

// separated is a parameter that shares an initializer with others.
type separated struct {
	initializer slot
	name        string
}

// Resolve checks the file and prepares it for running.
func (s *Source) Resolve(cut Cut) (*Model, error) {
	r := &resolver{
		Source: s, model: &Model{source: s}, whole: len(cut.Inputs)+len(cut.Outputs)+len(cut.Fixed) == 0,
		functions: map[[3]string]*pb.Function{}, unsupported: map[string]bool{},
		origins: originsOf(s.File), separated: map[separated]slot{},
	}
	for _, f := range s.File.Functions {
		r.functions[[3]string{f.Domain, f.Name, f.Overload}] = f
	}
	if err := ir.Try(func() { r.resolveMain(cut) }); err != nil {
		r.faults = append(r.faults, err)
	}
	if len(r.unsupported) > 0 {
		r.faults = slices.Insert(r.faults, 0, error(&UnsupportedError{slices.Sorted(maps.Keys(r.unsupported))}))
	}
	if err := errors.Join(r.faults...); err != nil {
		return nil, err
	}
	return r.model, nil
}

// fault records a mistake after which the rest of the model can still be read.
func (r *resolver) fault(err error) {
	const reported = 10
	if len(r.faults) < reported {
		r.faults = append(r.faults, err)
	}
}

func (r *resolver) resolveMain(cut Cut) {
	g, m := r.File.Graph, r.model
	top := r.newScope(nil, r.newGraph(), g)
	top.opset = opsetOf(r.File.Opsets, 0)
	for _, in := range g.Inputs {
		switch {
		case slices.Contains(cut.Inputs, in.Name):
		case top.initializers[in.Name] != nil:
			m.Defaults = append(m.Defaults, in)
		default:
			m.Inputs = append(m.Inputs, in)
		}
	}
	m.Inputs, m.Outputs = append(m.Inputs, top.describe(g, cut.Inputs)...), g.Outputs
	if len(cut.Outputs) > 0 {
		m.Outputs = top.describe(g, cut.Outputs)
	}
	if len(m.Outputs) == 0 {
		ir.Failf("the graph has no outputs")
	}
	top.fix(cut.Fixed)
	m.main = top.resolveGraph(m.Inputs, m.Outputs)
	if !r.whole {
		r.dropUnusedInputs(cut.Inputs)
	}
	for _, info := range slices.Concat(m.Inputs, m.Outputs) {
		if err := checkInterface(info); err != nil {
			r.fault(fmt.Errorf("%q: %w", info.Name, err))
		}
	}
}

// fix turns inputs into constants.
func (s *scope) fix(values map[string]ir.Array) {
	m := s.model
	for _, name := range slices.Sorted(maps.Keys(values)) {
		named := func(info *pb.ValueInfo) bool { return info.Name == name }
		all := slices.Concat(m.Inputs, m.Defaults)
		at := slices.IndexFunc(all, named)
		if at < 0 {
			ir.Failf("the graph has no input named %q", name)
		}
		if want := Declared(all[at], -1); !Allows(want, values[name].Type) {
			ir.Failf("input %q is %v, want %v", name, values[name].Type, want)
		}
		m.Inputs, m.Defaults = slices.DeleteFunc(m.Inputs, named), slices.DeleteFunc(m.Defaults, named)
		s.slots[name] = s.newSlot(definition{name: name, constant: s.constant(values[name])})
	}
}

// Allows reports whether t fits a [Declared] type, whose dynamic extents are -1.
func Allows(declared, t ir.Type) bool {
	fits := declared.Shape == nil || slices.EqualFunc(declared.Shape, t.Shape, func(want, have int) bool { return want == -1 || want == have })
	return fits && (!declared.Present() || declared.DType == t.DType)
}

// dropUnusedInputs drops the inputs that a cut has left without a use, but for
// those that it asked for.
func (r *resolver) dropUnusedInputs(asked []string) {
	m := r.model
	for i := len(m.Inputs) - 1; i >= 0; i-- {
		if !m.main.uses(m.main.inputs[i]) && !slices.Contains(asked, m.Inputs[i].Name) {
			m.Inputs, m.main.inputs = slices.Delete(m.Inputs, i, i+1), slices.Delete(m.main.inputs, i, i+1)
		}
	}
}

func checkInterface(info *pb.ValueInfo) error {
	t := info.GetType().GetTensor()
	if t == nil && info.Type != nil {
		return errors.New("only tensors are supported as a model's inputs and outputs, not sequences, maps or optionals")
	}
	if t.GetElement() == pb.ElementType_UNDEFINED {
		return nil
	}
	_, err := format.DType(t.Element)
	return err
}

// describe returns what the file says of values that a cut names.
func (s *scope) describe(g *pb.Graph, names []string) []*pb.ValueInfo {
	known := slices.Concat(g.Inputs, g.Outputs, g.Values)
	infos := make([]*pb.ValueInfo, len(names))
	for i, name := range names {
		if at := slices.IndexFunc(known, func(info *pb.ValueInfo) bool { return info.Name == name }); at >= 0 {
			infos[i] = known[at]
		} else if infos[i] = (&pb.ValueInfo{Name: name}); s.producers[name] == nil && s.initializers[name] == nil {
			ir.Failf("the graph has no value named %q", name)
		}
	}
	return infos
}

// IsStandard reports whether a domain is ONNX's own.
func IsStandard(domain string) bool { return domain == "" || domain == "ai.onnx" }

func opsetOf(opsets []*pb.Opset, otherwise int) int {
	for _, o := range opsets {
		if IsStandard(o.Domain) {
			if o.Version < 1 || o.Version > operator.NewestOpset {
				ir.Failf("opset %d is not supported, only %d to %d", o.Version, operator.OldestOpset, operator.NewestOpset)
			}
			return int(o.Version)
		}
	}
	return otherwise
}

func (r *resolver) newGraph() *graph {
	r.graphs++
	return &graph{id: r.graphs}
}

func (r *resolver) newSlot(d definition) slot {
	if len(r.model.values) == MaxSlots {
		ir.Failf("the model is past the limit of %d values", MaxSlots)
	}
	r.model.values = append(r.model.values, d)
	return slot(len(r.model.values) - 1)
}

func (s *Source) constant(a ir.Array) *constant {
	if !a.Present() {
		return new(constant)
	}
	if a.Shape.Size() <= 1 {
		value := ir.Constant(a)
		ir.Stamp("a constant", value) // or concurrent traces would each give it their site
		return &constant{a, value}
	}
	if s.constants == nil {
		s.constants = map[*byte]*constant{}
	}
	if s.constants[&a.Data[0]] == nil {
		s.constants[&a.Data[0]] = &constant{a, ir.Constant(a)}
	}
	return s.constants[&a.Data[0]]
}

// Declared returns the type that the file gives a value, with unknown as the
// extent of a dynamic axis. The element type is zero if it gives none.
func Declared(info *pb.ValueInfo, unknown int) ir.Type {
	t := info.GetType().GetTensor()
	d, _ := format.DType(t.GetElement())
	typ := ir.Type{DType: d}
	if t.GetShape() != nil {
		typ.Shape = ir.Shape{}
	}
	for _, dim := range t.GetShape().GetDims() {
		if dim.Extent == nil || *dim.Extent < 0 {
			typ.Shape = append(typ.Shape, unknown)
		} else {
			typ.Shape = append(typ.Shape, int(*dim.Extent))
		}
	}
	return typ
}
